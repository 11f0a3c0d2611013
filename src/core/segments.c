#include "core/segments.h"

#include "backend/region.h"
#include "os/pages.h"

#include <stdlib.h>

size_t pin_segments_room_locked(const pin_pool *pool) {
    return pin_round_down(pin_excess(pool->limit, pool->pinned_bytes + pool->growing_bytes),
                          pin_page_size());
}

void pin_count_pinned_locked(pin_pool *pool, const pin_region *region) {
    size_t bytes = pin_region_footprint(region);
    pool->pinned_bytes += bytes;
    pool->pageable_bytes += region->locked ? 0 : bytes;
    pool->bytes_on_node += region->bytes_on_node;
    pool->peak_pinned_bytes = pin_max(pool->peak_pinned_bytes, pool->pinned_bytes);
    pool->pin_calls++;
}

void pin_count_unpinned_locked(pin_pool *pool, const pin_region *region) {
    size_t bytes = pin_region_footprint(region);
    pool->pinned_bytes -= bytes;
    pool->pageable_bytes -= region->locked ? 0 : bytes;
    pool->bytes_on_node -= region->bytes_on_node;
    pool->unpin_calls++;
}

/* The segment is in no list. It counts against the limit until it is really gone. */
static void unpin_locked(pin_pool *pool, pin_segment *segment) {
    pool->releasing_bytes += segment->region.size;
    pthread_mutex_unlock(&pool->lock);
    pin_region_release(&pool->backend, &segment->region);
    pthread_mutex_lock(&pool->lock);
    pool->releasing_bytes -= segment->region.size;
    pin_count_unpinned_locked(pool, &segment->region);
    free(segment);
}

pin_status pin_segments_add_locked(pin_pool *pool, size_t size, size_t alignment, bool pageable) {
    pin_segment *segment = calloc(1, sizeof *segment);
    if (segment == NULL) {
        return PIN_FAIL_MALLOC("a segment's record");
    }
    pin_region_request request = {.size = size,
                                  .alignment = alignment,
                                  .node = pool->placement.node,
                                  .shared = pool->options.inherit != 0,
                                  .pageable = pageable,
                                  .crew = pin_pool_crew(pool)};
    pool->growing_bytes += size;
    pthread_mutex_unlock(&pool->lock);
    pin_status status = pin_region_acquire(&pool->backend, &request, &segment->region);
    pthread_mutex_lock(&pool->lock);
    pool->growing_bytes -= size;
    if (status != PIN_OK) {
        free(segment);
        return status;
    }
    pin_count_pinned_locked(pool, &segment->region);
    status = pin_heap_add(&pool->heap, segment);
    if (status != PIN_OK) {
        unpin_locked(pool, segment);
    }
    return status;
}

static pin_segment *longest_idle_locked(pin_pool *pool, size_t smallest, size_t largest) {
    PIN_FOR_EACH(link, &pool->heap.idle) {
        pin_segment *segment = PIN_OWNER_OF(link, pin_segment, idle_link);
        if (segment->region.size >= smallest && segment->region.size <= largest) {
            return segment;
        }
    }
    return NULL;
}

size_t pin_segments_release_locked(pin_pool *pool, size_t bytes, size_t smallest, size_t largest) {
    /* One at a time, so that the others serve other threads meanwhile. The bound ends the loop when
     * those threads keep making more idle. */
    bytes = pin_min(bytes, pool->heap.idle_bytes);
    size_t released = 0;
    pin_segment *segment = NULL;
    while (released < bytes && (segment = longest_idle_locked(pool, smallest, largest)) != NULL) {
        released += segment->region.size;
        pin_heap_remove(&pool->heap, segment);
        unpin_locked(pool, segment);
    }
    return released;
}

static pin_span *first_block(const pin_segment *segment) {
    pin_span *span = segment->first;
    while (span != NULL && span->is_free) {
        span = span->after;
    }
    return span;
}

void pin_segments_release_all_locked(pin_pool *pool) {
    pin_segments_release_locked(pool, SIZE_MAX, 0, SIZE_MAX);
    /* The device may still touch what is left. Only the records go. */
    PIN_FOR_EACH(link, &pool->heap.segments) {
        pin_segment *segment = PIN_OWNER_OF(link, pin_segment, link);
        for (pin_span *lost = first_block(segment); lost != NULL; lost = first_block(segment)) {
            atomic_store(&lost->state, 0);
            pin_heap_give(&pool->heap, lost);
        }
        pin_heap_remove(&pool->heap, segment);
        free(segment);
    }
}
