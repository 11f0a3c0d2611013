#include "core/transfer.h"

#include "core/arena.h"
#include "core/recycle.h"
#include "core/reset.h"

static const pin_backend_ops *ops_of(const pin_transfer *transfer) {
    return transfer->block->pool->backend.ops;
}

/* Work that cannot be tracked may run at any time, so its block can never be handed out again. */
static pin_status give_up(const pin_transfer *transfer, pin_status status) {
    if (transfer->used) {
        pin_fences_lose(&transfer->block->pool->fences, transfer->block);
    }
    pin_pool_unhold(transfer->block);
    return status;
}

static pin_status prepare_to_track(pin_transfer *transfer) {
    pin_pool *pool = transfer->block->pool;
    const pin_backend_ops *ops = ops_of(transfer);
    if (ops->event_record == NULL) {
        return PIN_OK;
    }
    PIN_TRY(transfer->block->segment == pool->arena
                ? pin_arena_share(transfer->block, &transfer->lane)
                : pin_repin_after_reset(transfer->block, &transfer->lane));
    return transfer->lane.capturing
               ? pin_graph_hold_for_capture(&pool->graph_holds, ops, &transfer->lane,
                                            transfer->block)
               : pin_fence_prepare(&pool->fences, &transfer->lane, &transfer->fence);
}

pin_status pin_transfer_begin(pin_transfer *transfer, pin_span *block, pin_stream stream,
                              bool used) {
    *transfer = (pin_transfer){.block = block, .used = used};
    pin_pool *pool = block->pool;
    const pin_backend_ops *ops = ops_of(transfer);
    pin_status status = ops->enter(&pool->backend, stream, &transfer->lane);
    if (status != PIN_OK) {
        return give_up(transfer, status);
    }
    status = prepare_to_track(transfer);
    if (status != PIN_OK) {
        ops->leave(&transfer->lane);
        return give_up(transfer, status);
    }
    return PIN_OK;
}

pin_status pin_transfer_copy(pin_transfer *transfer, pin_direction direction, void *to,
                             const void *from, size_t bytes) {
    PIN_TRY(ops_of(transfer)->copy(&transfer->lane, direction, to, from, bytes));
    transfer->used = true;
    return PIN_OK;
}

pin_status pin_transfer_end(pin_transfer *transfer, pin_status status) {
    pin_pool *pool = transfer->block->pool;
    const pin_backend_ops *ops = ops_of(transfer);
    if (transfer->fence == NULL || !transfer->used) {
        if (transfer->fence != NULL) {
            pin_fence_cancel(&pool->fences, transfer->fence);
        }
        ops->leave(&transfer->lane);
        pin_pool_unhold(transfer->block);
        return status;
    }
    bool should_poll = false;
    pin_status fenced = pin_fence_record_on(&pool->fences, &transfer->lane, transfer->fence,
                                            transfer->block, &should_poll);
    ops->leave(&transfer->lane);
    if (fenced != PIN_OK) {
        return give_up(transfer, fenced);
    }
    if (should_poll && status == PIN_OK) {
        pin_pool_collect(pool, PIN_POLL_CHEAP);
    }
    return status;
}
