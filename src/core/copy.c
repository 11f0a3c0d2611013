/* The public copies, fences and waits. */
#include "core/block.h"
#include "core/recycle.h"
#include "core/transfer.h"
#include "os/clock.h"

#include <pinalloc/block.h>
#include <pinalloc/copy.h>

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
    size_t offset = (uintptr_t)host - (uintptr_t)block->base;
    if (bytes > pin_excess(block->requested, offset)) {
        pin_error_set("a copy of %zu bytes at offset %zu runs off its block of %zu bytes at %p",
                      bytes, offset, block->requested, (void *)block->base);
        pin_pool_unhold(block);
        return PIN_ERR_INVALID;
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
    PIN_TRY(pin_fence(block, stream));
    return pin_free(block);
}

static pin_status wait_for_fences(pin_span *block, int timeout_ms) {
    pin_pool *pool = block->pool;
    pin_span *unused = NULL;
    pin_graph_holds_collect(&pool->graph_holds, &unused);
    pin_pool_recycle(pool, unused);
    if ((atomic_load(&block->state) & PIN_STATE_IN_GRAPH) != 0) {
        return PIN_FAIL(PIN_ERR_BUSY,
                        "a graph uses the block at %p, and may be launched again at any time: "
                        "synchronise its stream instead",
                        (void *)block->base);
    }
    uint64_t newest = pin_fences_newest(&pool->fences);
    pin_backoff backoff =
        pin_backoff_start(timeout_ms < 0 ? PIN_FOREVER : (uint64_t)timeout_ms * PIN_MILLISECOND);
    for (;;) {
        unused = NULL;
        bool finished = pin_fences_poll_span(&pool->fences, block, newest, &unused);
        pin_pool_recycle(pool, unused);
        if (pin_span_is_lost(block)) {
            return PIN_FAIL(PIN_ERR_DEVICE, "cannot tell when work on the block at %p ends: %s",
                            (void *)block->base, pin_fences_failure(&pool->fences).text);
        }
        if (finished) {
            return PIN_OK;
        }
        if (!pin_backoff_pause(&backoff)) {
            return PIN_FAIL(PIN_ERR_TIMEOUT, "work on the block at %p has not finished after %d ms",
                            (void *)block->base, timeout_ms);
        }
    }
}

pin_status pin_wait(const void *inside_block, int timeout_ms) {
    if (timeout_ms < -1) {
        return PIN_FAIL(PIN_ERR_INVALID, "timeout_ms is %d: give 0 or more, or -1 for no end",
                        timeout_ms);
    }
    pin_span *block = NULL;
    PIN_TRY(pin_block_hold(inside_block, &block));
    pin_status status = wait_for_fences(block, timeout_ms);
    pin_pool_unhold(block);
    return status;
}
