#include "core/miss.h"

#include "core/accounting.h"
#include "core/growth.h"
#include "core/recycle.h"
#include "core/segments.h"
#include "core/shortage.h"
#include "os/clock.h"
#include "os/pages.h"

/* What a pin costs, roughly: a fixed part, and 8 bytes a nanosecond. */
#define PIN_FIXED_TIME (300 * PIN_MICROSECOND)
#define PIN_BYTES_A_NANOSECOND 8
#define LONGEST_BACKLOG_WAIT (5 * PIN_MILLISECOND)
/* Up to this size, a second block in flight is worth its memory: it keeps the link busy. */
#define LARGEST_DOUBLE_BUFFER (512 * PIN_MIB)
#define MOST_PUT_OFF_BYTES (64 * PIN_MIB)

/* Each step below leaves `block` null if it found nothing and the next should be tried. */
typedef struct miss_state {
    pin_pool *pool;
    pin_cache *cache;
    pin_request request;
    pin_span *block;
    pin_shortage shortage;
} miss_state;

static pin_status take_locked(miss_state *miss, pin_search search) {
    return pin_heap_take(&miss->pool->heap, miss->request, search, &miss->block);
}

static pin_status reuse_quickly(miss_state *miss) {
    pin_pool *pool = miss->pool;
    /* A query costs more than a small block is worth; those are collected in bulk. */
    if (miss->request.size >= PIN_LARGE_BLOCK && pool->pending_bytes > 0) {
        pin_pool_collect(pool, PIN_POLL_CHEAP);
    }
    pthread_mutex_lock(&pool->lock);
    pin_status status = take_locked(miss, PIN_SEARCH_QUICK);
    pthread_mutex_unlock(&pool->lock);
    return status;
}

static pin_status reuse(miss_state *miss) {
    pin_pool *pool = miss->pool;
    pin_pool_collect(pool, PIN_POLL_EXACT);
    pthread_mutex_lock(&pool->lock);
    if (miss->cache != NULL) {
        pin_cache_empty_locked(miss->cache, &pool->heap);
    }
    pin_status status = take_locked(miss, PIN_SEARCH_FULL);
    pthread_mutex_unlock(&pool->lock);
    return status;
}

static uint64_t time_to_pin(size_t bytes) {
    return PIN_FIXED_TIME + bytes / PIN_BYTES_A_NANOSECOND;
}

/* The pending bytes that are on their way back, if there are enough to be worth waiting for. */
static size_t backlog_for(const miss_state *miss) {
    size_t size = miss->request.size;
    size_t enough = size <= LARGEST_DOUBLE_BUFFER ? size + size / 2 : size;
    size_t backlog = pin_pool_returning_bytes(miss->pool);
    if (backlog >= enough) {
        backlog = pin_min(backlog, pin_fences_moving_bytes(&miss->pool->fences));
    }
    return backlog >= enough ? backlog : 0;
}

/* Without this, a producer that outruns the link would grow the pool to its limit. */
static pin_status wait_if_cheaper_than_pinning(miss_state *miss) {
    size_t backlog = backlog_for(miss);
    if (backlog == 0) {
        return PIN_OK;
    }
    /* Patience grows with the backlog, so that hiccups cannot add a block each without end. */
    pin_backoff backoff = pin_backoff_start(pin_max(
        time_to_pin(miss->request.size), pin_min(time_to_pin(backlog), LONGEST_BACKLOG_WAIT)));
    while (miss->block == NULL && backlog_for(miss) > 0) {
        if (!pin_backoff_pause(&backoff)) {
            pin_fences_note_stuck(&miss->pool->fences);
            break;
        }
        PIN_TRY(reuse(miss));
    }
    return PIN_OK;
}

static bool can_share_a_segment(const miss_state *miss) {
    return miss->request.size <= PIN_HUGE_PAGE / 2;
}

static pin_status pin_and_take_locked(miss_state *miss, size_t size) {
    pin_pool *pool = miss->pool;
    bool shared = can_share_a_segment(miss);
    pool->growing_shared |= shared;
    pin_status status = pin_segments_add_locked(pool, size, miss->request.alignment);
    pool->growing_shared &= !shared;
    /* The lock has been held since the segment was added, so nobody else has taken it. */
    return status == PIN_OK ? take_locked(miss, PIN_SEARCH_ANYWHERE) : status;
}

static pin_growth plan_locked(const miss_state *miss) {
    const pin_pool *pool = miss->pool;
    /* Our own mappings are aligned as asked; the driver's only to a page. */
    size_t slack =
        pool->backend.can_lock ? 0 : pin_excess(miss->request.alignment, pin_page_size());
    return pin_growth_plan(&pool->heap, miss->request.size + slack, pool->limit);
}

/* Unpinning waits for every stream and stalls other threads meanwhile. So unless much is at stake,
 * it is put off while a stream is known to be stuck. Drops the lock. */
static bool is_good_time_to_release_locked(miss_state *miss, const pin_growth *growth) {
    pin_pool *pool = miss->pool;
    if (growth->replaced + growth->far_outgrown_bytes == 0) {
        return false;
    }
    if (pool->fences.count == 0 ||
        growth->far_outgrown_bytes > miss->request.size + MOST_PUT_OFF_BYTES) {
        return true;
    }
    pthread_mutex_unlock(&pool->lock);
    uint64_t newest = pin_fences_newest(&pool->fences);
    pin_backoff backoff = pin_backoff_start(time_to_pin(miss->request.size));
    bool quiet = false;
    do {
        pin_pool_collect(pool, PIN_POLL_EXACT);
        quiet = pin_fences_oldest(&pool->fences) > newest;
    } while (!quiet && pin_backoff_pause(&backoff));
    pthread_mutex_lock(&pool->lock);
    return quiet;
}

/* What would have to be released for `bytes` more to fit within the limit. */
static size_t overshoot_locked(const pin_pool *pool, size_t bytes) {
    return pin_excess(pool->pinned_bytes - pool->releasing_bytes + pool->growing_bytes + bytes,
                      pool->limit);
}

static bool can_make_room_locked(const pin_pool *pool, size_t bytes) {
    return !pool->options.manual_release && overshoot_locked(pool, bytes) <= pool->heap.idle_bytes;
}

static bool another_pin_will_serve_locked(const miss_state *miss) {
    return miss->pool->growing_shared && can_share_a_segment(miss);
}

/* If no block comes of it, the shortage says why: PIN_SHORT_OF_NOTHING means try again. */
static pin_status try_to_grow_locked(miss_state *miss) {
    pin_pool *pool = miss->pool;
    miss->shortage = PIN_SHORT_OF_NOTHING;
    pin_growth growth = plan_locked(miss);
    if (growth.least > pin_segments_room_locked(pool)) {
        pin_caches_drain_locked(pool);
    }
    PIN_TRY(take_locked(miss, PIN_SEARCH_FULL));
    if (miss->block != NULL || another_pin_will_serve_locked(miss)) {
        return PIN_OK;
    }

    if (can_make_room_locked(pool, growth.least)) {
        bool tidy = is_good_time_to_release_locked(miss, &growth);
        /* A block that came back meanwhile makes both the release and the pin needless. */
        PIN_TRY(take_locked(miss, PIN_SEARCH_FULL));
        if (miss->block != NULL) {
            return PIN_OK;
        }
        if (tidy) {
            pin_segments_release_locked(pool, growth.far_outgrown_bytes, 0, miss->request.size / 2);
            pin_segments_release_locked(pool, 1, growth.replaced, growth.replaced);
        }
        pin_segments_release_locked(pool, overshoot_locked(pool, growth.least), 0, SIZE_MAX);
        if (another_pin_will_serve_locked(miss)) {
            return PIN_OK;
        }
    }
    size_t room = pin_segments_room_locked(pool);
    if (growth.least <= room) {
        miss->shortage = PIN_SHORT_OF_PINS;
        return pin_and_take_locked(miss, pin_min(growth.preferred, room));
    }
    if (pool->growing_bytes + pool->releasing_bytes == 0 &&
        !can_make_room_locked(pool, growth.least)) {
        miss->shortage = PIN_SHORT_OF_BUDGET;
    }
    return take_locked(miss, PIN_SEARCH_ANYWHERE);
}

static pin_status grow_or_wait(miss_state *miss) {
    pin_pool *pool = miss->pool;
    pin_backoff pace = pin_backoff_start(PIN_FOREVER);
    for (;;) {
        /* Read before the attempt: if nothing was returning then, the attempt saw everything. */
        bool returning = pin_pool_returning_bytes(pool) > 0;
        pthread_mutex_lock(&pool->lock);
        pin_status status = try_to_grow_locked(miss);
        uint64_t patience = pool->options.wait;
        pthread_mutex_unlock(&pool->lock);
        if (status != PIN_OK || miss->block != NULL) {
            return status;
        }
        if (miss->shortage == PIN_SHORT_OF_BUDGET) {
            pin_stats stats = pin_pool_count(pool);
            if (!returning || stats.live_bytes + miss->request.size > stats.limit_bytes) {
                return PIN_ERR_OUT_OF_MEMORY;
            }
            if (pin_now() - pace.start >= patience) {
                miss->shortage = PIN_SHORT_OF_TIME;
                return PIN_ERR_OUT_OF_MEMORY;
            }
        }
        pin_backoff_pause(&pace);
        pin_pool_collect(pool, PIN_POLL_EXACT);
    }
}

pin_status pin_pool_miss(pin_pool *pool, pin_cache *cache, pin_request request, size_t bytes,
                         pin_span **block) {
    static pin_status (*const steps[])(miss_state *) = {reuse_quickly, reuse,
                                                        wait_if_cheaper_than_pinning, grow_or_wait};
    miss_state miss = {.pool = pool, .cache = cache, .request = request};
    pin_status status = PIN_OK;
    for (size_t i = 0; i < PIN_COUNT_OF(steps) && status == PIN_OK && miss.block == NULL; i++) {
        status = steps[i](&miss);
    }
    *block = miss.block;
    return status == PIN_OK ? status : pin_explain_shortage(pool, status, miss.shortage, bytes);
}
