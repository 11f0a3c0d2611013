/* The members of a pool. docs/architecture.md gives the order of the locks. */
#ifndef PIN_CORE_POOL_POOL_STATE_H
#define PIN_CORE_POOL_POOL_STATE_H

#include "core/fence/fences.h"
#include "core/fence/graph_refs.h"
#include "core/heap/depot.h"
#include "core/heap/heap.h"
#include "core/pool/budget.h"
#include "core/pool/options.h"
#include "core/pool/placement.h"
#include "os/futex.h"
#include "os/mutex.h"
#include "os/workers.h"

/* Live blocks, counted by each thread. One that frees more than it allocates goes below zero, so
 * only the sum over all threads has a meaning. */
typedef struct pin_live_counts {
    _Atomic int64_t bytes;
    _Atomic int64_t requested;
    _Atomic uint64_t allocations;
} pin_live_counts;

struct pin_pool {
    /* Constant after creation. */
    pin_backend backend;
    pin_workers *workers;
    uint64_t usable_memory; /* what `fraction` is a share of */
    size_t usable_cores;
    size_t level3_cache_bytes;
    pin_placement placement;
    pin_segment *expandable; /* the expandable segment, or NULL */
    bool has_reserve;
    bool has_fallback;
    bool inherited;   /* this is a forked child's copy; set before the child has a second thread */
    bool has_barrier; /* pin_barrier_all_threads() works */

    pin_link registry_link; /* under pin_registry_lock */
    atomic_size_t threads;
    atomic_bool sync_free;
    atomic_bool device_padding;
    atomic_bool copy_kernel; /* the option is on, and the backend has one */
    atomic_size_t open_files;
    atomic_size_t open_tickets;
    atomic_size_t staging_bytes; /* of staging rings, in use or pending */

    pin_mutex lock; /* guards down to `caches` */
    pin_options options;
    pin_budget budget;
    size_t shared_pins; /* pins in progress that will have room for other threads' small blocks */
    size_t forced_releases; /* releases that the limit forced since the last trim */
    size_t expandable_bytes;
    size_t bytes_on_node;
    size_t peak_used_bytes;
    uint64_t allocations_at_reset;
    pin_out_of_memory_callback callback;
    void *callback_argument;
    uint64_t pin_calls;
    uint64_t unpin_calls;
    bool has_scavenger;
    pthread_t scavenger;
    pin_heap heap;
    pin_depot depot;
    pin_link adopted; /* the segments of registered ranges and rings */
    pin_link caches;

    /* Counts for threads that have no cache; each cache counts for its own thread. */
    pin_live_counts live;
    /* Added after a free and subtracted after recycling, so a race may take it below zero briefly.
     */
    _Atomic int64_t pending_bytes;
    _Atomic int64_t lost_bytes;    /* the part of pending_bytes that will never return */
    _Atomic uint64_t backlog_wait; /* how long a miss waits behind a large backlog; see miss.c */
    atomic_size_t waiters;         /* threads that wait for room or for another thread's pin */
    pin_futex waiters_futex;
    pin_futex scavenger_stopping;
    _Atomic uint64_t misses;
    _Atomic uint64_t waits;
    _Atomic uint64_t failures;
    pin_fences fences;
    pin_graph_refs graph_refs;
};

static inline pin_executor pin_pool_executor(pin_pool *pool) {
    return (pin_executor){pool->workers,
                          atomic_load_explicit(&pool->threads, memory_order_relaxed)};
}

#endif
