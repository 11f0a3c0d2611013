/* The public calls on a pool as a whole. */
#include "core/pool/pool.h"

#include "base/sized.h"
#include "core/pool/accounting.h"
#include "core/pool/expandable.h"
#include "core/pool/fork.h"
#include "core/pool/quantity.h"
#include "core/pool/recycle.h"
#include "core/pool/registry.h"
#include "core/pool/scavenger.h"
#include "core/pool/segments.h"
#include "core/pool/thread_cache.h"
#include "os/barrier.h"
#include "os/checkers.h"
#include "os/clock.h"
#include "os/machine.h"
#include "os/memory.h"
#include "os/module.h"
#include "os/trace.h"

#include <stdlib.h>
#include <string.h>

#define MAX_DEFAULT_THREADS 16

static void set_options_locked(pin_pool *pool, pin_options options) {
    PIN_ASSERT_LOCKED(&pool->lock);
    if (options.threads == PIN_AUTO) {
        options.threads = (int64_t)pin_min(pool->usable_cores, MAX_DEFAULT_THREADS);
    }
    pool->options = options;
    pool->threads = (size_t)options.threads;
    pool->sync_free = options.sync_free != 0;
    pool->device_padding = options.device_padding != 0;
    pool->copy_kernel = options.copy_kernel && pool->backend.ops->copy_kernel != NULL;
    pin_budget_set_limit(&pool->budget,
                         options.limit != PIN_AUTO
                             ? (uint64_t)options.limit
                             : pin_share_of(pool->usable_memory, (uint64_t)options.fraction));
}

/* Frees a pool that no other thread can reach. */
static void free_pool(pin_pool *pool) {
    pin_scavenger_stop(pool);
    pin_mutex_lock(&pool->lock);
    pin_segments_release_all_locked(pool);
    PIN_ASSERT(pool->budget.growing == 0 && pool->budget.releasing == 0);
    pin_mutex_unlock(&pool->lock);
    pin_heap_destroy(&pool->heap);
    pin_fences_destroy(&pool->fences);
    pin_workers_destroy(pool->workers);
    pin_mutex_destroy(&pool->graph_refs.lock);
    pin_mutex_destroy(&pool->lock);
    free(pool);
}

pin_status pin_pool_create(const char *options, pin_pool **out) {
    if (out == NULL) {
        return PIN_FAIL_NULL("out");
    }
    *out = NULL;
    pin_options parsed;
    pin_backend backend;
    PIN_TRY(pin_options_for_new_pool(options, &parsed));
    PIN_TRY(pin_backend_open((pin_backend_kind)parsed.backend, (int)parsed.device, &backend));
    parsed.backend = backend.ops->kind;
    if (parsed.device == PIN_AUTO) {
        parsed.device = backend.device;
    }

    pin_placement placement;
    pin_process_cpus(&placement.cpus);
    PIN_TRY(pin_place("", parsed.numa, backend.node, &placement));
    pin_checkers_look();
    pin_trace_look();
    pin_keep_module_loaded();

    pin_pool *pool = calloc(1, sizeof *pool);
    if (pool == NULL || (pool->workers = pin_workers_create(&placement.cpus)) == NULL) {
        free(pool);
        return PIN_FAIL_MALLOC("a pool");
    }
    pool->backend = backend;
    pool->usable_memory = pin_usable_memory();
    pool->usable_cores = pin_min(pin_usable_cores(), (size_t)CPU_COUNT(&placement.cpus));
    pool->level3_cache_bytes = pin_level3_cache_bytes();
    pool->placement = placement;
    pool->has_reserve = parsed.reserve > 0;
    pool->has_fallback = parsed.fallback != 0;
    pool->has_barrier = pin_barrier_is_available();
    pin_mutex_init(&pool->lock);
    pin_mutex_lock(&pool->lock);
    set_options_locked(pool, parsed);
    pin_mutex_unlock(&pool->lock);
    pin_mutex_init(&pool->graph_refs.lock);
    pin_heap_init(&pool->heap, pool);
    pin_list_init(&pool->adopted);
    pin_list_init(&pool->caches);
    pin_fences_init(&pool->fences, backend.ops);

    pin_status status = parsed.expandable ? pin_expandable_create(pool) : PIN_OK;
    if (status == PIN_OK && pool->has_reserve) {
        status = pin_reserve_fill(pool, (size_t)parsed.reserve);
    }
    if (status == PIN_OK && parsed.max_cached != PIN_OFF) {
        pin_mutex_lock(&pool->lock);
        status = pin_scavenger_start_locked(pool);
        pin_mutex_unlock(&pool->lock);
    }
    if (status != PIN_OK) {
        pin_saved_error cause;
        pin_error_save(&cause);
        free_pool(pool);
        return PIN_FAIL(status, "%s", cause.text);
    }
    pin_mutex_lock(&pin_registry_lock);
    pin_list_append(&pin_pools, &pool->registry_link);
    pin_mutex_unlock(&pin_registry_lock);
    *out = pool;
    return PIN_OK;
}

pin_status pin_pool_resolve(pin_pool **pool) {
    while (*pool == NULL && (*pool = pin_default_pool) == NULL) {
        if (atomic_exchange(&pin_default_pool_is_starting, 1) != 0) {
            pin_futex_wait(&pin_default_pool_is_starting, 1, PIN_SECOND / 2);
            continue;
        }
        /* After a failure the next thread tries, and so gets a message of its own. */
        *pool = pin_default_pool;
        pin_status status = *pool == NULL ? pin_pool_create(NULL, pool) : PIN_OK;
        pin_default_pool = *pool;
        pin_futex_set(&pin_default_pool_is_starting, 0);
        return status;
    }
    return PIN_OK;
}

pin_status pin_pool_configure(pin_pool *pool, const char *options) {
    PIN_TRY(pin_pool_resolve(&pool));
    PIN_TRY(pin_check_not_inherited(pool));
    pin_pool_collect(pool, PIN_POLL_EXACT);
    pin_mutex_lock(&pool->lock);
    pin_options changed = pool->options;
    pin_status status = pin_options_change(options, &changed);
    if (status == PIN_OK && changed.max_cached != PIN_OFF) {
        status = pin_scavenger_start_locked(pool);
    }
    if (status == PIN_OK) {
        set_options_locked(pool, changed);
        pin_caches_open_or_close_locked(pool);
        pin_segments_release_excess_locked(pool);
        pin_scavenge_locked(pool);
    }
    pin_mutex_unlock(&pool->lock);
    return status;
}

pin_status pin_pool_options(pin_pool *pool, char *text, size_t capacity) {
    if (text == NULL) {
        return PIN_FAIL_NULL("text");
    }
    memset(text, 0, pin_min(capacity, 1));
    PIN_TRY(pin_pool_resolve(&pool));
    pin_mutex_lock(&pool->lock);
    pin_options options = pool->options;
    pin_mutex_unlock(&pool->lock);
    size_t length = pin_options_format(&options, text, capacity);
    if (length >= capacity) {
        /* Truncated text could still parse, and would restore different options. */
        memset(text, 0, pin_min(capacity, 1));
        return PIN_FAIL(PIN_ERR_INVALID, "the options need %zu bytes, but capacity is %zu",
                        length + 1, capacity);
    }
    return PIN_OK;
}

static pin_status trim(pin_pool *pool, size_t keep_bytes, bool keep_reserve) {
    PIN_TRY(pin_pool_resolve(&pool));
    PIN_TRY(pin_check_not_inherited(pool));
    pin_pool_collect(pool, PIN_POLL_EXACT);
    pin_mutex_lock(&pool->lock);
    pin_caches_drain_locked(pool);
    pin_segments_trim_locked(pool, pin_sub_sat(pool->heap.free_bytes, keep_bytes), keep_reserve);
    pin_mutex_unlock(&pool->lock);
    return PIN_OK;
}

pin_status pin_pool_trim(pin_pool *pool, size_t keep_bytes) {
    return trim(pool, keep_bytes, false);
}

pin_status pin_pool_trim_to_reserve(pin_pool *pool) {
    return trim(pool, 0, true);
}

pin_status pin_pool_stats(pin_pool *pool, pin_stats *out) {
    if (out == NULL) {
        return PIN_FAIL_NULL("out");
    }
    PIN_TRY(pin_sized_clear(out, sizeof *out, "pin_stats"));
    PIN_TRY(pin_pool_resolve(&pool));
    if (!pool->inherited) {
        pin_pool_collect(pool, PIN_POLL_EXACT);
    }
    pin_stats stats = pin_pool_count(pool);
    pin_sized_write(out, &stats, sizeof stats);
    return PIN_OK;
}

pin_status pin_pool_reset_stats(pin_pool *pool) {
    PIN_TRY(pin_pool_resolve(&pool));
    pin_pool_reset_counts(pool);
    return PIN_OK;
}

pin_status pin_pool_on_out_of_memory(pin_pool *pool, pin_out_of_memory_callback callback,
                                     void *argument) {
    PIN_TRY(pin_pool_resolve(&pool));
    PIN_TRY(pin_check_not_inherited(pool));
    pin_mutex_lock(&pool->lock);
    pool->callback = callback;
    pool->callback_argument = argument;
    pin_mutex_unlock(&pool->lock);
    return PIN_OK;
}

static pin_status wait_until_unused(pin_pool *pool) {
    if (pool->open_tickets > 0) {
        return PIN_FAIL(PIN_ERR_BUSY,
                        "cannot destroy the pool: %zu of its tickets are not yet freed",
                        (size_t)pool->open_tickets);
    }
    pin_stats stats = pin_pool_count(pool);
    if (stats.live_bytes > 0) {
        return PIN_FAIL(PIN_ERR_BUSY, "cannot destroy the pool: %s are still allocated",
                        pin_readable_bytes(stats.requested_bytes).text);
    }
    if (pool->open_files > 0) {
        return PIN_FAIL(PIN_ERR_BUSY, "cannot destroy the pool: %zu of its files are still open",
                        (size_t)pool->open_files);
    }
    /* Check the list, not the byte count: a range stays listed while another thread pins or unpins
     * it. */
    pin_mutex_lock(&pool->lock);
    bool has_adopted = !pin_list_empty(&pool->adopted);
    pin_mutex_unlock(&pool->lock);
    if (has_adopted) {
        return PIN_FAIL(PIN_ERR_BUSY, "cannot destroy the pool: %s are still registered",
                        pin_readable_bytes(stats.adopted_bytes).text);
    }
    pin_backoff backoff = pin_backoff_start(PIN_FOREVER);
    for (;;) {
        pin_pool_collect(pool, PIN_POLL_EXACT);
        if (pool->pending_bytes == pool->lost_bytes) {
            return PIN_OK;
        }
        int64_t in_graphs = pool->graph_refs.bytes;
        if (in_graphs > 0 && pin_now() - backoff.start > PIN_GRAPH_GRACE_TIME) {
            return PIN_FAIL(PIN_ERR_BUSY, "cannot destroy the pool: graphs still hold %s",
                            pin_readable_bytes((uint64_t)in_graphs).text);
        }
        pin_backoff_pause(&backoff);
    }
}

pin_status pin_pool_destroy(pin_pool *pool) {
    if (pool == NULL || pool == pin_default_pool) {
        return PIN_FAIL(PIN_ERR_INVALID, "the default pool lasts as long as the process; "
                                         "pin_pool_trim(NULL, 0) releases its memory");
    }
    pin_mutex_lock(&pin_registry_lock);
    bool known = pin_registry_has_locked(pool);
    pin_mutex_unlock(&pin_registry_lock);
    if (!known) {
        return PIN_FAIL(PIN_ERR_INVALID, "%p is not a pool, or was already destroyed",
                        (void *)pool);
    }
    PIN_TRY(pin_check_not_inherited(pool));
    PIN_TRY(wait_until_unused(pool));

    pin_mutex_lock(&pin_registry_lock);
    pin_list_remove(&pool->registry_link);
    pin_mutex_lock(&pool->lock);
    pin_caches_orphan_locked(pool);
    pin_mutex_unlock(&pool->lock);
    pin_mutex_unlock(&pin_registry_lock);
    free_pool(pool);
    return PIN_OK;
}
