#include "core/heap.h"

#include "base/error.h"
#include "core/address_map.h"

static bool is_shared(const pin_segment *segment) {
    return segment->region.size <= PIN_SHARED_SEGMENT;
}

static pin_free_index *index_of(pin_heap *heap, const pin_span *range) {
    return is_shared(range->segment) ? &heap->shared : &heap->large;
}

static void list_free(pin_heap *heap, pin_span *range) {
    range->is_free = true;
    pin_index_insert(index_of(heap, range), range);
    heap->free_bytes += range->size;
    if (range->size == range->segment->region.size) {
        pin_list_append(&heap->idle, &range->segment->idle_link);
        heap->idle_bytes += range->size;
    }
}

static void unlist_free(pin_heap *heap, pin_span *range) {
    range->is_free = false;
    pin_index_remove(index_of(heap, range), range);
    heap->free_bytes -= range->size;
    if (range->size == range->segment->region.size) {
        pin_list_remove(&range->segment->idle_link);
        heap->idle_bytes -= range->size;
    }
}

/* Two are enough for any one step, so that none can fail halfway. */
static pin_status stock_spares(pin_heap *heap) {
    while (heap->spares == NULL || heap->spares->next == NULL) {
        if (!pin_spans_take(&heap->spares)) {
            return PIN_FAIL_MALLOC("block records");
        }
    }
    return PIN_OK;
}

static pin_span *new_span(pin_heap *heap, pin_segment *segment, char *base, size_t size) {
    pin_span *span = pin_span_pop(&heap->spares);
    span->base = base;
    span->size = size;
    span->pool = heap->pool;
    span->segment = segment;
    span->before = NULL;
    span->after = NULL;
    span->is_free = false;
    return span;
}

/* Cuts `span` down to `size`, and returns the rest. */
static pin_span *split(pin_heap *heap, pin_span *span, size_t size) {
    pin_span *rest = new_span(heap, span->segment, span->base + size, span->size - size);
    span->size = size;
    rest->before = span;
    rest->after = span->after;
    if (rest->after != NULL) {
        rest->after->before = rest;
    }
    span->after = rest;
    return rest;
}

static void absorb_next(pin_heap *heap, pin_span *span) {
    pin_span *next = span->after;
    span->size += next->size;
    span->after = next->after;
    if (span->after != NULL) {
        span->after->before = span;
    }
    pin_span_push(&heap->spares, next);
}

static void merge_and_list(pin_heap *heap, pin_span *span) {
    if (span->after != NULL && span->after->is_free) {
        unlist_free(heap, span->after);
        absorb_next(heap, span);
    }
    if (span->before != NULL && span->before->is_free) {
        span = span->before;
        unlist_free(heap, span);
        absorb_next(heap, span);
    }
    list_free(heap, span);
}

static pin_span *find(const pin_heap *heap, pin_request request, pin_search search) {
    pin_fit fit = {.size = request.size,
                   .alignment = request.alignment,
                   .largest_segment = SIZE_MAX,
                   .largest_fallback = SIZE_MAX,
                   .exhaustive = search != PIN_SEARCH_QUICK};
    if (search != PIN_SEARCH_ANYWHERE) {
        fit.largest_segment =
            pin_max(request.size * PIN_LARGE_SEGMENT_SHARE - 1, PIN_SHARED_SEGMENT);
        /* A request much smaller than the one that was refused deserves its own try. */
        fit.largest_fallback = pin_max(request.size + request.size / 4, PIN_SMALL_FALLBACK);
    }
    pin_span *range = pin_index_find(&heap->shared, &fit);
    if (range == NULL && fit.largest_segment > PIN_SHARED_SEGMENT) {
        range = pin_index_find(&heap->large, &fit);
    }
    return range;
}

pin_status pin_heap_take(pin_heap *heap, pin_request request, pin_search search, pin_span **block) {
    *block = NULL;
    pin_span *span = find(heap, request, search);
    if (span == NULL) {
        return PIN_OK;
    }
    PIN_TRY(stock_spares(heap));
    unlist_free(heap, span);
    size_t lead = pin_round_up((uintptr_t)span->base, request.alignment) - (uintptr_t)span->base;
    if (lead > 0) {
        span = split(heap, span, lead);
        list_free(heap, span->before);
    }
    if (span->size > request.size) {
        list_free(heap, split(heap, span, request.size));
    }
    if (!pin_map_insert(span)) {
        merge_and_list(heap, span);
        return PIN_FAIL_MALLOC("the address map");
    }
    *block = span;
    return PIN_OK;
}

void pin_heap_give(pin_heap *heap, pin_span *block) {
    pin_map_remove(block);
    merge_and_list(heap, block);
}

pin_status pin_heap_add(pin_heap *heap, pin_segment *segment) {
    PIN_TRY(stock_spares(heap));
    segment->first = new_span(heap, segment, segment->region.base, segment->region.size);
    pin_list_append(&heap->segments, &segment->link);
    heap->shared_bytes += is_shared(segment) ? segment->region.size : 0;
    list_free(heap, segment->first);
    return PIN_OK;
}

void pin_heap_remove(pin_heap *heap, pin_segment *segment) {
    unlist_free(heap, segment->first);
    pin_span_push(&heap->spares, segment->first);
    pin_list_remove(&segment->link);
    heap->shared_bytes -= is_shared(segment) ? segment->region.size : 0;
}

size_t pin_heap_largest_free(const pin_heap *heap) {
    return pin_max(pin_index_largest(&heap->shared), pin_index_largest(&heap->large));
}

void pin_heap_init(pin_heap *heap, pin_pool *pool) {
    heap->pool = pool;
    pin_list_init(&heap->segments);
    pin_list_init(&heap->idle);
}

void pin_heap_destroy(pin_heap *heap) {
    pin_spans_give_back(heap->spares);
}
