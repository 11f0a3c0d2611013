#include "nested/upload.h"

#include "core/address_map.h"
#include "core/block.h"
#include "core/copy_queue.h"
#include "core/pool_state.h"
#include "nested/pack.h"

#include <stdlib.h>

/* A smaller item leaves the link idle for longer than packing it would. */
#define LEAST_DIRECT_ITEM (128 * PIN_KIB)

typedef struct upload_state {
    pin_transfer transfer;
    pin_copy_queue queue;
    pin_holes holes;
    char *device;
} upload_state;

static pin_status send_piece(void *context, size_t start, size_t bytes) {
    upload_state *upload = context;
    const pin_span *block = upload->transfer.first.block;
    for (pin_part run; (run = pin_next_solid(&upload->holes, start, start + bytes)).bytes > 0;) {
        pin_copy copy = {upload->device + run.at, block->base + run.at, run.bytes};
        PIN_TRY(pin_copy_queue_add(&upload->queue, block, copy));
        bytes -= run.at + run.bytes - start;
        start = run.at + run.bytes;
    }
    return pin_copy_queue_flush(&upload->queue);
}

static bool can_send_in_place(const upload_state *upload, const char *data, size_t bytes) {
    const pin_backend_ops *ops = upload->transfer.backend->ops;
    const pin_span *block = pin_map_find(data);
    return block != NULL && pin_span_owner(block) != 0 && block->pool->backend.ops == ops &&
           !block->pool->inherited &&
           (block->segment->region.locked || ops->kind == PIN_BACKEND_HOST) &&
           bytes <= pin_excess(block->requested, (uintptr_t)data - (uintptr_t)block->base);
}

static pin_status send_in_place(upload_state *upload, const pin_plan *plan, const char *data,
                                pin_part hole) {
    pin_holes *holes = &upload->holes;
    if (holes->parts == NULL) {
        size_t most = pin_min(plan->item_count, plan->header->bytes / LEAST_DIRECT_ITEM);
        holes->parts = malloc(most * sizeof *holes->parts);
        if (holes->parts == NULL) {
            return PIN_FAIL_MALLOC("a list of pinned items");
        }
    }
    holes->parts[holes->count++] = hole;
    holes->bytes += hole.bytes;
    pin_span *block = NULL;
    PIN_TRY(pin_transfer_add(&upload->transfer, data, &block));
    return pin_copy_queue_add(&upload->queue, block,
                              (pin_copy){upload->device + hole.at, data, hole.bytes});
}

static pin_status send_pinned_items(upload_state *upload, const pin_plan *plan, size_t index,
                                    bool *sent_any) {
    const pin_field_plan *field = &plan->fields[index];
    size_t at = field->record->values.at;
    for (size_t i = 0; i < field->field.count; i++) {
        const pin_tensor *item = &field->field.items[i];
        size_t bytes = pin_item_run_bytes(field, item);
        if (bytes != PIN_NOT_ONE_RUN && bytes >= LEAST_DIRECT_ITEM &&
            can_send_in_place(upload, item->data, bytes)) {
            PIN_TRY(send_in_place(upload, plan, item->data, (pin_part){at, bytes}));
            *sent_any = true;
        }
        bool padded = field->field.layout == PIN_PADDED;
        at += field->unit_bytes * (padded ? 1 : pin_item_units(&field->field, item));
    }
    return PIN_OK;
}

static pin_status send_all(upload_state *upload, const pin_plan *plan, pin_batch *batch,
                           pin_crew crew) {
    if (upload->transfer.lane.capturing) {
        /* Nothing runs until the graph does, so pieces would only add nodes. */
        pin_pack(plan, batch->data, crew, NULL);
        return send_piece(upload, 0, plan->header->bytes);
    }
    /* These go first, and keep the link busy while the rest is packed. */
    for (size_t i = 0; i < plan->header->field_count; i++) {
        const pin_field_plan *field = &plan->fields[i];
        if ((field->field.flags & PIN_ITEMS_UNCHANGED) && field->used_bytes >= LEAST_DIRECT_ITEM) {
            PIN_TRY(send_pinned_items(upload, plan, i, &batch->fields[i].lacks_values));
        }
    }
    PIN_TRY(pin_copy_queue_flush(&upload->queue));
    return pin_pack(plan, batch->data, crew, &(pin_sink){send_piece, upload, upload->holes});
}

pin_status pin_pack_and_upload(const pin_plan *plan, pin_batch *batch, pin_crew crew, char *device,
                               pin_stream stream) {
    upload_state upload;
    upload.holes = (pin_holes){NULL, 0, 0};
    upload.device = device;
    pin_span *block = NULL;
    PIN_TRY(pin_block_hold(batch->data, &block));
    PIN_TRY(pin_transfer_begin(&upload.transfer, block, stream, false));
    pin_copy_queue_start(&upload.queue, &upload.transfer, PIN_TO_DEVICE);
    pin_status status = send_all(&upload, plan, batch, crew);
    free(upload.holes.parts);
    return pin_transfer_end(&upload.transfer, status);
}
