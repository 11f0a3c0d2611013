#include "core/shortage.h"

#include "core/accounting.h"

pin_status pin_explain_shortage(pin_pool *pool, pin_status status, pin_shortage shortage,
                                size_t bytes) {
    const char *cause = pin_last_error();
    if (shortage == PIN_SHORT_OF_BUDGET) {
        cause = "it does not fit within the pool's limit";
    } else if (shortage == PIN_SHORT_OF_TIME) {
        cause = "the pool is at its limit, and pending copies did not finish within `wait`";
    } else if (shortage == PIN_SHORT_OF_LOST_BLOCKS) {
        pin_error_set(
            "the pool is at its limit, and its pending blocks cannot be reused because %s",
            pin_fences_failure(&pool->fences).text);
    }
    pin_stats stats = pin_pool_count(pool);
    pthread_mutex_lock(&pool->lock);
    size_t largest_free = pin_heap_largest_free(&pool->heap);
    pthread_mutex_unlock(&pool->lock);
    return PIN_FAIL(
        status,
        "cannot allocate %s (%zu bytes) of pinned host memory: %s. The limit is %s; %s live, %s "
        "pending, %s cached; the largest free range is %s",
        pin_readable_bytes(bytes).text, bytes, cause, pin_readable_bytes(stats.limit_bytes).text,
        pin_readable_bytes(stats.live_bytes).text, pin_readable_bytes(stats.pending_bytes).text,
        pin_readable_bytes(stats.cached_bytes).text, pin_readable_bytes(largest_free).text);
}
