/* The caller's own memory. An adopted range is a segment outside the heap, with one span. */
#include "backend/region.h"
#include "core/address_map.h"
#include "core/block.h"
#include "core/fork.h"
#include "core/locks.h"
#include "core/miss.h"
#include "core/recycle.h"
#include "core/registry.h"
#include "core/segments.h"
#include "core/tags.h"
#include "os/access.h"
#include "os/pages.h"
#include "os/trace.h"

#include <pinalloc/register.h>

#include <stdlib.h>

static pin_status check_clear_of(const pin_link *segments, const pin_region *wanted,
                                 const char *what) {
    uintptr_t start = (uintptr_t)wanted->base;
    for (const pin_link *link = segments->next; link != segments; link = link->next) {
        const pin_region *taken = &PIN_OWNER_OF(link, pin_segment, link)->region;
        if (start < (uintptr_t)taken->base + taken->size &&
            (uintptr_t)taken->base < start + wanted->size) {
            return PIN_FAIL(PIN_ERR_BUSY, "it overlaps the %zu bytes at %p, which %s", taken->size,
                            (void *)taken->base, what);
        }
    }
    return PIN_OK;
}

/* Lists the range before it is pinned, so that of two racing registrations one is refused. */
static pin_status claim(pin_pool *pool, pin_segment *segment) {
    pin_status status = PIN_OK;
    pthread_mutex_lock(&pin_registry_lock);
    for (pin_link *link = pin_pools.next; link != &pin_pools && status == PIN_OK;
         link = link->next) {
        pin_pool *other = PIN_OWNER_OF(link, pin_pool, registry_link);
        pthread_mutex_lock(&other->lock);
        status = check_clear_of(&other->adopted, &segment->region, "are already registered");
        if (status == PIN_OK) {
            status = check_clear_of(&other->heap.segments, &segment->region, "are a pool's own");
        }
        pthread_mutex_unlock(&other->lock);
    }
    if (status == PIN_OK) {
        pthread_mutex_lock(&pool->lock);
        pin_list_append(&pool->adopted, &segment->link);
        pthread_mutex_unlock(&pool->lock);
    }
    pthread_mutex_unlock(&pin_registry_lock);
    return status;
}

static void drop_claim(pin_pool *pool, pin_segment *segment) {
    pthread_mutex_lock(&pool->lock);
    pin_list_remove(&segment->link);
    pthread_mutex_unlock(&pool->lock);
}

static pin_status pin_within_limit(pin_pool *pool, pin_region *region) {
    size_t pages = pin_region_footprint(region);
    PIN_TRY(pin_pool_reserve_budget(pool, pages));
    pin_trace_begin("pin", region->size);
    pin_status status = pin_region_adopt(&pool->backend, region, pool->has_fallback);
    pin_trace_end();
    pthread_mutex_lock(&pool->lock);
    pool->growing_bytes -= pages;
    if (status == PIN_OK) {
        pin_count_pinned_locked(pool, region);
        pool->adopted_bytes += pages;
    }
    pthread_mutex_unlock(&pool->lock);
    return status;
}

static bool has_other_range(uintptr_t start, uintptr_t end) {
    while (start < end && pin_map_find((const void *)start) == NULL) {
        start++;
    }
    return start < end;
}

/* The range is out of the map. False if the device may still hold its pages. */
static bool unpin(pin_pool *pool, pin_region *region) {
    uintptr_t start = (uintptr_t)region->base;
    uintptr_t end = start + region->size;
    region->shares_first_page = has_other_range(pin_round_down(start, pin_page_size()), start);
    region->shares_last_page = has_other_range(end, pin_round_up(end, pin_page_size()));
    bool released = pool->inherited || pool->backend.ops->unlock(&pool->backend, region);
    pthread_mutex_lock(&pool->lock);
    pin_count_unpinned_locked(pool, region);
    pool->adopted_bytes -= pin_region_footprint(region);
    pthread_mutex_unlock(&pool->lock);
    return released;
}

/* A census lists the range while it has a span. */
static void set_span(pin_pool *pool, pin_segment *segment, pin_span *span) {
    pthread_mutex_lock(&pool->lock);
    segment->first = span;
    pthread_mutex_unlock(&pool->lock);
}

static pin_status enter_in_map(pin_pool *pool, pin_segment *segment) {
    pin_span *spares = NULL;
    if (!pin_spans_take(&spares)) {
        return PIN_FAIL_MALLOC("block records");
    }
    pin_span *span = spares;
    spares = span->next;
    span->base = segment->region.base;
    span->size = segment->region.size;
    span->requested = span->size;
    span->pool = pool;
    span->segment = segment;
    span->kind = PIN_SPAN_BLOCK;
    span->before = span->after = NULL;
    span->label = pin_thread_tag;
    bool entered = pin_map_insert(span);
    if (entered) {
        set_span(pool, segment, span);
        atomic_store(&span->state, PIN_OWNER_ADOPTED);
    } else {
        pin_span_push(&spares, span);
    }
    pin_spans_give_back(spares);
    return entered ? PIN_OK : PIN_FAIL_MALLOC("the address map");
}

static pin_status adopt(pin_pool *pool, pin_segment *segment) {
    PIN_TRY(claim(pool, segment));
    pin_status status = pin_within_limit(pool, &segment->region);
    if (status == PIN_OK && (status = enter_in_map(pool, segment)) != PIN_OK) {
        unpin(pool, &segment->region);
    }
    if (status != PIN_OK) {
        drop_claim(pool, segment);
    }
    return status;
}

static pin_status register_range(pin_pool *pool, const void *start, size_t bytes) {
    if (start == NULL || bytes == 0) {
        return PIN_FAIL(PIN_ERR_INVALID, "the range is null or empty");
    }
    if (bytes > PIN_MAX_BLOCK || (uintptr_t)start > UINTPTR_MAX - bytes) {
        return PIN_FAIL(PIN_ERR_OVERFLOW, "the range runs past the end of the address space");
    }
    PIN_TRY(pin_pool_resolve(&pool));
    PIN_TRY(pin_check_not_inherited(pool));
    pin_access access = pin_access_to(start, bytes);
    if (access == PIN_ACCESS_NONE) {
        return PIN_FAIL(PIN_ERR_INVALID, "some of it is not mapped, or not readable");
    }
    pin_segment *segment = calloc(1, sizeof *segment);
    if (segment == NULL) {
        return PIN_FAIL_MALLOC("a range's record");
    }
    segment->region.base = (char *)start;
    segment->region.size = bytes;
    segment->region.read_only = access == PIN_ACCESS_READ;
    pin_status status = adopt(pool, segment);
    if (status != PIN_OK) {
        free(segment);
    }
    return status;
}

pin_status pin_register(pin_pool *pool, const void *start, size_t bytes) {
    pin_status status = register_range(pool, start, bytes);
    return status == PIN_OK ? status
                            : PIN_FAIL(status, "cannot register %zu bytes at %p: %s", bytes, start,
                                       pin_last_error());
}

static pin_span *find_adopted(const void *start) {
    pin_span *span = pin_map_find(start);
    return span != NULL && pin_span_owner(span) == PIN_OWNER_ADOPTED && span->base == start ? span
                                                                                            : NULL;
}

/* Takes the span from its owner once nothing holds it. With a span, the status may still be
 * PIN_ERR_DEVICE: its fences are gone, but were not seen to finish. */
static pin_status take_when_unused(const void *start, pin_span **taken) {
    for (;;) {
        pin_span *span = find_adopted(start);
        if (span == NULL) {
            return PIN_FAIL(PIN_ERR_UNKNOWN_POINTER, "%p is not the start of a registered range",
                            start);
        }
        bool inherited = span->pool->inherited;
        pin_status status = inherited ? PIN_OK : pin_block_wait_to_leave(start);
        if (status != PIN_OK && status != PIN_ERR_DEVICE) {
            return status;
        }
        size_t state = atomic_load(&span->state);
        /* In a child, the holds are the parent's and will never end. */
        if ((state & PIN_OWNER_MASK) == PIN_OWNER_ADOPTED && (inherited || state < PIN_ONE_HOLD) &&
            atomic_compare_exchange_strong(&span->state, &state, 0)) {
            *taken = span;
            return status;
        }
    }
}

pin_status pin_unregister(const void *start) {
    pin_span *span = NULL;
    pin_status status = take_when_unused(start, &span);
    if (span == NULL) {
        return status;
    }
    pin_pool *pool = span->pool;
    pin_segment *segment = span->segment;
    set_span(pool, segment, NULL);
    pin_map_remove(span);
    if (!pool->inherited) {
        span->next = NULL;
        pin_spans_give_back(span);
    }
    if (!unpin(pool, &segment->region)) {
        status = PIN_FAIL(PIN_ERR_DEVICE, "the range at %p may still be pinned: %s", start,
                          pin_last_error());
    }
    drop_claim(pool, segment);
    free(segment);
    return status;
}
