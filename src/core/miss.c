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
#define MOST_SMALLER_PINS 3
#define MOST_PUT_OFF_BYTES (64 * PIN_MIB)

/* Each step below leaves `block` null if it found nothing and the next should be tried. */
typedef struct miss_state {
    pin_pool *pool;
    pin_cache *cache;
    pin_request request;
    pin_span *block;
    bool reserved; /* where only budget is wanted */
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

static bool is_refusal(pin_status status) {
    return status != PIN_OK && status != PIN_ERR_DEVICE;
}

/* Between attempts the lock has been dropped, and the room may be gone: that ends them quietly. */
static pin_status pin_locked(miss_state *miss, size_t size, size_t least, bool pageable) {
    size = pin_min(size, pin_segments_room_locked(miss->pool));
    if (size < least) {
        miss->shortage = PIN_SHORT_OF_NOTHING;
        return PIN_OK;
    }
    PIN_TRY(pin_segments_add_locked(miss->pool, size, miss->request.alignment, pageable));
    /* The lock has been held since the segment was added, so nobody else has taken it. */
    PIN_TRY(take_locked(miss, PIN_SEARCH_FULL));
    return miss->block != NULL ? PIN_OK : take_locked(miss, PIN_SEARCH_ANYWHERE);
}

/* A refusal is answered with less, then by giving back what is idle, then with pageable memory. */
static pin_status pin_with_retries_locked(miss_state *miss, const pin_growth *growth) {
    pin_pool *pool = miss->pool;
    size_t least = growth->least;
    size_t size = growth->preferred;
    pin_status status = pin_locked(miss, size, least, false);
    for (int retry = 1; is_refusal(status) && size > least; retry++) {
        size = retry < MOST_SMALLER_PINS ? pin_max(pin_round_up(size / 4, pin_page_size()), least)
                                         : least;
        status = pin_locked(miss, size, least, false);
    }
    if (status == PIN_ERR_OUT_OF_MEMORY && !pool->options.manual_release) {
        pin_caches_drain_locked(pool);
        if (pin_segments_release_locked(pool, SIZE_MAX, 0, SIZE_MAX) > 0) {
            status = pin_locked(miss, least, least, false);
        }
    }
    if (is_refusal(status) && take_locked(miss, PIN_SEARCH_ANYWHERE) == PIN_OK &&
        miss->block != NULL) {
        return PIN_OK;
    }
    if (is_refusal(status) && pool->has_fallback) {
        status = pin_locked(miss, pin_max(least, PIN_SMALL_FALLBACK), least, true);
    }
    return is_refusal(status) ? PIN_ERR_OUT_OF_MEMORY : status;
}

static pin_status pin_and_take_locked(miss_state *miss, const pin_growth *growth) {
    pin_pool *pool = miss->pool;
    bool shared = can_share_a_segment(miss);
    miss->shortage = PIN_SHORT_OF_PINS;
    pool->growing_shared |= shared;
    pin_status status = pin_with_retries_locked(miss, growth);
    pool->growing_shared &= !shared;
    return status;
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

/* Another thread's pin or release, or a segment that has just gone idle, calls for another try. */
static pin_shortage shortage_at_limit_locked(const pin_pool *pool, size_t bytes) {
    return pool->growing_bytes + pool->releasing_bytes > 0 || can_make_room_locked(pool, bytes)
               ? PIN_SHORT_OF_NOTHING
               : PIN_SHORT_OF_BUDGET;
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
    if (growth.least <= pin_segments_room_locked(pool)) {
        return pin_and_take_locked(miss, &growth);
    }
    miss->shortage = shortage_at_limit_locked(pool, growth.least);
    return take_locked(miss, PIN_SEARCH_ANYWHERE);
}

static pin_status try_to_reserve_locked(miss_state *miss) {
    pin_pool *pool = miss->pool;
    size_t bytes = miss->request.size;
    if (bytes > pin_segments_room_locked(pool)) {
        pin_caches_drain_locked(pool);
    }
    if (can_make_room_locked(pool, bytes)) {
        pin_segments_release_locked(pool, overshoot_locked(pool, bytes), 0, SIZE_MAX);
    }
    miss->reserved = bytes <= pin_segments_room_locked(pool);
    pool->growing_bytes += miss->reserved ? bytes : 0;
    miss->shortage = shortage_at_limit_locked(pool, bytes);
    return PIN_OK;
}

/* At the limit: whether pending blocks could still bring relief. */
static pin_status judge_waiting(miss_state *miss, bool returning, bool patient) {
    pin_stats stats = pin_pool_count(miss->pool);
    if (stats.live_bytes + stats.adopted_bytes + miss->request.size > stats.limit_bytes) {
        return PIN_ERR_OUT_OF_MEMORY;
    }
    if (!returning && stats.lost_bytes > 0) {
        miss->shortage = PIN_SHORT_OF_LOST_BLOCKS;
        return PIN_ERR_DEVICE;
    }
    if (returning && !patient) {
        miss->shortage = PIN_SHORT_OF_TIME;
    }
    return returning && patient ? PIN_OK : PIN_ERR_OUT_OF_MEMORY;
}

static pin_status keep_trying(miss_state *miss, pin_status (*attempt_locked)(miss_state *)) {
    pin_pool *pool = miss->pool;
    pin_backoff pace = pin_backoff_start(PIN_FOREVER);
    for (;;) {
        /* Read before the attempt: if nothing was returning then, the attempt saw everything. */
        bool returning = pin_pool_returning_bytes(pool) > 0;
        pthread_mutex_lock(&pool->lock);
        pin_status status = attempt_locked(miss);
        uint64_t patience = pool->options.wait;
        pthread_mutex_unlock(&pool->lock);
        if (status != PIN_OK || miss->block != NULL || miss->reserved) {
            return status;
        }
        if (miss->shortage == PIN_SHORT_OF_BUDGET) {
            PIN_TRY(judge_waiting(miss, returning, pin_now() - pace.start < patience));
        }
        pin_backoff_pause(&pace);
        pin_pool_collect(pool, PIN_POLL_EXACT);
    }
}

static pin_status grow_or_wait(miss_state *miss) {
    return keep_trying(miss, try_to_grow_locked);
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

pin_status pin_pool_reserve_budget(pin_pool *pool, size_t bytes) {
    miss_state miss = {.pool = pool, .request = {.size = bytes}};
    pin_pool_collect(pool, PIN_POLL_EXACT);
    pin_status status = keep_trying(&miss, try_to_reserve_locked);
    return status == PIN_OK ? status : pin_explain_shortage(pool, status, miss.shortage, bytes);
}
