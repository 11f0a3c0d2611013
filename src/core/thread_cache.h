/* The warm path: each thread keeps a few freed blocks of each pool that it allocates from.
 *
 * Only the owner puts a span into a slot, and whoever takes one out does it by exchange. So the
 * owner needs no lock, and any thread can still drain the cache. The owner's counts of what the
 * slots hold are upper bounds, corrected as it finds them empty. */
#ifndef PIN_CORE_THREAD_CACHE_H
#define PIN_CORE_THREAD_CACHE_H

#include "core/heap.h"
#include "core/size_class.h"

#define PIN_CACHE_DEPTH 32
#define PIN_CACHE_SMALL_BYTES PIN_MIB
#define PIN_CACHE_LARGE_SLOTS 4
#define PIN_CACHE_LARGE_BYTES (4 * PIN_MIB)
#define PIN_CACHE_LARGEST_BLOCK (2 * PIN_MIB)

/* A thread that frees more than it allocates counts below zero; only the sum means anything. */
typedef struct pin_live_counts {
    _Atomic int64_t bytes;
    _Atomic int64_t requested;
} pin_live_counts;

typedef _Atomic(pin_span *) pin_slot;

typedef struct pin_cache {
    _Alignas(
        PIN_CACHE_LINE) _Atomic(const void *) pool; /* the cache itself once the pool is gone */
    struct pin_cache *next;                         /* of this thread */
    pin_live_counts live;
    size_t small_bytes;
    size_t large_bytes;
    size_t large_sizes[PIN_CACHE_LARGE_SLOTS];
    pin_slot large[PIN_CACHE_LARGE_SLOTS];
    size_t next_victim;
    atomic_uchar depths[PIN_CLASS_COUNT];
    pin_slot small[PIN_CLASS_COUNT][PIN_CACHE_DEPTH];
    pin_link link; /* in the pool's caches, under its lock */
} pin_cache;

extern _Thread_local pin_cache *pin_thread_caches;

/* Makes the calling thread's cache. NULL if it cannot have one, which only makes it slower. */
pin_cache *pin_cache_create(pin_pool *pool);

/* Keeps an unused span, or evicts others to the heap, or gives the span itself to the heap. */
void pin_cache_put_slow(pin_cache *cache, pin_span *span);

/* These move cached blocks to the heap. */
void pin_cache_drain_own_locked(pin_cache *cache, pin_heap *heap);
void pin_caches_drain_locked(pin_pool *pool);

/* For a pool on its way out, with the registry locked too. Each thread frees its own cache later.
 */
void pin_caches_orphan_locked(pin_pool *pool);

static inline pin_cache *pin_cache_find(const pin_pool *pool) {
    pin_cache *cache = pin_thread_caches;
    while (cache != NULL && atomic_load_explicit(&cache->pool, memory_order_relaxed) != pool) {
        cache = cache->next;
    }
    return cache;
}

/* No locked instruction: only the owner writes. The release lets a destroyer that sees no live
 * bytes know that this thread has finished with the pool. */
static inline void pin_cache_count(pin_cache *cache, int64_t bytes, int64_t requested) {
    pin_live_counts *live = &cache->live;
    requested += atomic_load_explicit(&live->requested, memory_order_relaxed);
    bytes += atomic_load_explicit(&live->bytes, memory_order_relaxed);
    atomic_store_explicit(&live->requested, requested, memory_order_relaxed);
    atomic_store_explicit(&live->bytes, bytes, memory_order_release);
}

/* The span may be misaligned for an over-aligned request; the caller checks. */
static inline pin_span *pin_cache_take(pin_cache *cache, size_t size) {
    if (size >= PIN_LARGE_BLOCK) {
        for (size_t slot = 0; slot < PIN_CACHE_LARGE_SLOTS; slot++) {
            if (cache->large_sizes[slot] == size) {
                cache->large_sizes[slot] = 0;
                cache->large_bytes -= size;
                return atomic_exchange_explicit(&cache->large[slot], NULL, memory_order_acquire);
            }
        }
        return NULL;
    }
    size_t bin = pin_class_of(size);
    unsigned char depth = atomic_load_explicit(&cache->depths[bin], memory_order_relaxed);
    if (depth == 0) {
        return NULL;
    }
    atomic_store_explicit(&cache->depths[bin], --depth, memory_order_relaxed);
    cache->small_bytes -= size;
    return atomic_exchange_explicit(&cache->small[bin][depth], NULL, memory_order_acquire);
}

/* False if there is no room. `size` is the span's: a load after the caller's locked instruction
 * would have to wait for it. */
static inline bool pin_cache_try_put(pin_cache *cache, pin_span *span, size_t size) {
    if (size >= PIN_LARGE_BLOCK) {
        if (size > PIN_CACHE_LARGEST_BLOCK || cache->large_bytes + size > PIN_CACHE_LARGE_BYTES) {
            return false;
        }
        for (size_t slot = 0; slot < PIN_CACHE_LARGE_SLOTS; slot++) {
            if (cache->large_sizes[slot] == 0) {
                cache->large_sizes[slot] = size;
                cache->large_bytes += size;
                atomic_store_explicit(&cache->large[slot], span, memory_order_release);
                return true;
            }
        }
        return false;
    }
    size_t bin = pin_class_of(size);
    unsigned char depth = atomic_load_explicit(&cache->depths[bin], memory_order_relaxed);
    if (depth == PIN_CACHE_DEPTH || cache->small_bytes + size > PIN_CACHE_SMALL_BYTES) {
        return false;
    }
    cache->small_bytes += size;
    atomic_store_explicit(&cache->small[bin][depth], span, memory_order_release);
    atomic_store_explicit(&cache->depths[bin], ++depth, memory_order_relaxed);
    return true;
}

#endif
