#include "core/thread_cache.h"

#include "core/locks.h"
#include "core/pool_state.h"

#include <stdlib.h>
#include <string.h>

_Thread_local pin_cache *pin_thread_caches;

/* Another library's destructor may allocate after ours has run, and nothing would free that cache.
 */
static _Thread_local bool exiting;

/* Under pin_registry_lock. */
static pthread_key_t exit_key;
static bool have_exit_key;

static void drain_slot(pin_slot *slot, pin_heap *heap) {
    pin_span *span = atomic_exchange_explicit(slot, NULL, memory_order_acquire);
    if (span != NULL) {
        pin_heap_give(heap, span);
    }
}

static void drain_small(pin_cache *cache, pin_heap *heap) {
    for (size_t bin = 0; bin < PIN_CLASS_COUNT; bin++) {
        size_t depth = atomic_load_explicit(&cache->depths[bin], memory_order_relaxed);
        while (depth-- > 0) {
            drain_slot(&cache->small[bin][depth], heap);
        }
    }
}

static void drain_own_small(pin_cache *cache, pin_heap *heap) {
    if (cache->small_bytes == 0) {
        return;
    }
    drain_small(cache, heap);
    for (size_t bin = 0; bin < PIN_CLASS_COUNT; bin++) {
        atomic_store_explicit(&cache->depths[bin], 0, memory_order_relaxed);
    }
    cache->small_bytes = 0;
}

static void drain_own_large(pin_cache *cache, size_t slot, pin_heap *heap) {
    drain_slot(&cache->large[slot], heap);
    cache->large_bytes -= cache->large_sizes[slot];
    cache->large_sizes[slot] = 0;
}

void pin_cache_drain_own_locked(pin_cache *cache, pin_heap *heap) {
    drain_own_small(cache, heap);
    for (size_t slot = 0; slot < PIN_CACHE_LARGE_SLOTS; slot++) {
        drain_own_large(cache, slot, heap);
    }
}

void pin_caches_drain_locked(pin_pool *pool) {
    PIN_FOR_EACH(link, &pool->caches) {
        pin_cache *cache = PIN_OWNER_OF(link, pin_cache, link);
        drain_small(cache, &pool->heap);
        for (size_t slot = 0; slot < PIN_CACHE_LARGE_SLOTS; slot++) {
            drain_slot(&cache->large[slot], &pool->heap);
        }
    }
}

static bool make_room_and_put(pin_cache *cache, pin_span *span, pin_heap *heap) {
    if (span->size > PIN_CACHE_LARGEST_BLOCK) {
        return false;
    }
    if (span->size >= PIN_LARGE_BLOCK) {
        do {
            drain_own_large(cache, cache->next_victim++ % PIN_CACHE_LARGE_SLOTS, heap);
        } while (!pin_cache_try_put(cache, span, span->size));
        return true;
    }
    /* Otherwise sizes that are no longer asked for would keep the room for good. */
    if (cache->small_bytes + span->size > PIN_CACHE_SMALL_BYTES) {
        drain_own_small(cache, heap);
    }
    return pin_cache_try_put(cache, span, span->size);
}

void pin_cache_put_slow(pin_cache *cache, pin_span *span) {
    pin_pool *pool = span->pool;
    pthread_mutex_lock(&pool->lock);
    if (cache == NULL || !make_room_and_put(cache, span, &pool->heap)) {
        pin_heap_give(&pool->heap, span);
    }
    pthread_mutex_unlock(&pool->lock);
}

static pin_pool *pool_of(const pin_cache *cache) {
    const void *pool = atomic_load(&cache->pool);
    return pool == cache ? NULL : (pin_pool *)pool;
}

static void leave_pools(void *unused) {
    (void)unused;
    exiting = true;
    pthread_mutex_lock(&pin_registry_lock);
    while (pin_thread_caches != NULL) {
        pin_cache *cache = pin_thread_caches;
        pin_thread_caches = cache->next;
        pin_pool *pool = pool_of(cache);
        if (pool != NULL) {
            pthread_mutex_lock(&pool->lock);
            pin_cache_drain_own_locked(cache, &pool->heap);
            pool->live.bytes += cache->live.bytes;
            pool->live.requested += cache->live.requested;
            pin_list_remove(&cache->link);
            pthread_mutex_unlock(&pool->lock);
        }
        free(cache);
    }
    pthread_mutex_unlock(&pin_registry_lock);
}

static bool hook_thread_exit(void) {
    pthread_mutex_lock(&pin_registry_lock);
    have_exit_key = have_exit_key || pthread_key_create(&exit_key, leave_pools) == 0;
    bool hooked = have_exit_key && pthread_setspecific(exit_key, &exit_key) == 0;
    pthread_mutex_unlock(&pin_registry_lock);
    return hooked;
}

static void free_own_orphans(void) {
    for (pin_cache **at = &pin_thread_caches; *at != NULL;) {
        pin_cache *cache = *at;
        if (pool_of(cache) == NULL) {
            *at = cache->next;
            free(cache);
        } else {
            at = &cache->next;
        }
    }
}

pin_cache *pin_cache_create(pin_pool *pool) {
    if (exiting || !hook_thread_exit()) {
        return NULL;
    }
    free_own_orphans();
    pin_cache *cache = aligned_alloc(_Alignof(pin_cache), sizeof *cache);
    if (cache == NULL) {
        return NULL;
    }
    memset(cache, 0, sizeof *cache);
    atomic_store(&cache->pool, pool);
    cache->next = pin_thread_caches;
    pin_thread_caches = cache;
    pthread_mutex_lock(&pool->lock);
    pin_list_append(&pool->caches, &cache->link);
    pthread_mutex_unlock(&pool->lock);
    return cache;
}

void pin_caches_orphan_locked(pin_pool *pool) {
    PIN_FOR_EACH(link, &pool->caches) {
        pin_cache *cache = PIN_OWNER_OF(link, pin_cache, link);
        atomic_store(&cache->pool, cache);
    }
    pin_list_init(&pool->caches);
    free_own_orphans();
}
