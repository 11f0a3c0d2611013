/* The public copies and fences. */
#include "core/block.h"
#include "core/recycle.h"
#include "core/transfer.h"

#include <pinalloc/block.h>
#include <pinalloc/copy.h>

static pin_status check_range(const pin_span *block, const char *host, size_t bytes,
                              pin_direction direction) {
    size_t offset = (uintptr_t)host - (uintptr_t)block->base;
    if (bytes > pin_excess(block->requested, offset)) {
        return PIN_FAIL(PIN_ERR_INVALID,
                        "a copy of %zu bytes at offset %zu runs off its block of %zu bytes at %p",
                        bytes, offset, block->requested, (void *)block->base);
    }
    if (direction == PIN_TO_HOST && block->segment->region.read_only) {
        return PIN_FAIL(PIN_ERR_INVALID, "cannot copy into the range at %p: it is read-only",
                        (void *)block->base);
    }
    return PIN_OK;
}

static pin_status copy(pin_direction direction, void *to, const void *from, size_t bytes,
                       pin_stream stream) {
    if (bytes == 0) {
        return PIN_OK;
    }
    const char *host = direction == PIN_TO_DEVICE ? from : to;
    if (to == NULL || from == NULL) {
        return PIN_FAIL(PIN_ERR_INVALID, "cannot copy %zu bytes: `%s` is NULL", bytes,
                        host == NULL ? "host" : "device");
    }
    pin_span *block = NULL;
    PIN_TRY(pin_block_hold(host, &block));
    pin_status status = check_range(block, host, bytes, direction);
    if (status != PIN_OK) {
        pin_pool_unhold(block);
        return status;
    }
    pin_transfer transfer;
    PIN_TRY(pin_transfer_begin(&transfer, block, stream, false));
    return pin_transfer_end(&transfer, pin_transfer_copy(&transfer, direction, to, from, bytes));
}

pin_status pin_copy_to_device(void *device, const void *host, size_t bytes, pin_stream stream) {
    return copy(PIN_TO_DEVICE, device, host, bytes, stream);
}

pin_status pin_copy_to_host(void *host, const void *device, size_t bytes, pin_stream stream) {
    return copy(PIN_TO_HOST, host, device, bytes, stream);
}

pin_status pin_fence(const void *inside_block, pin_stream stream) {
    pin_span *block = NULL;
    pin_transfer transfer;
    PIN_TRY(pin_block_hold(inside_block, &block));
    PIN_TRY(pin_transfer_begin(&transfer, block, stream, true));
    return pin_transfer_end(&transfer, PIN_OK);
}

pin_status pin_free_after(void *block, pin_stream stream) {
    if (block == NULL) {
        return PIN_OK;
    }
    pin_span *span = NULL;
    PIN_TRY(pin_block_find_freeable(block, &span));
    /* A forked child has queued nothing. */
    if (!span->pool->inherited) {
        PIN_TRY(pin_fence(block, stream));
    }
    return pin_free(block);
}
