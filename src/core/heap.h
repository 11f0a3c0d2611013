/* A pool's segments, split into blocks and merged again. It takes no lock of its own and never
 * touches the memory that it describes. */
#ifndef PIN_CORE_HEAP_H
#define PIN_CORE_HEAP_H

#include "core/free_index.h"

/* Segments up to this size serve any request. A larger one serves only requests above an eighth of
 * its size, so that a small block cannot keep it from being released or reused whole. */
#define PIN_SHARED_SEGMENT (8 * PIN_MIB)
#define PIN_LARGE_SEGMENT_SHARE 8
/* Pageable segments up to this size serve any request too. */
#define PIN_SMALL_FALLBACK (512 * PIN_KIB)

typedef struct pin_request {
    size_t size; /* a pin_block_size() */
    size_t alignment;
} pin_request;

typedef enum pin_search {
    PIN_SEARCH_QUICK,   /* constant time; may overlook a range that barely fits */
    PIN_SEARCH_FULL,    /* before growing */
    PIN_SEARCH_ANYWHERE /* before failing: waives the rules above */
} pin_search;

typedef struct pin_heap {
    pin_pool *pool;
    pin_link segments;
    pin_link idle; /* the wholly free segments, longest idle first */
    size_t idle_bytes;
    size_t free_bytes;
    size_t shared_bytes; /* in shared segments, free or not */
    pin_span *spares;
    pin_free_index shared;
    pin_free_index large;
} pin_heap;

/* `heap` is zeroed. */
void pin_heap_init(pin_heap *heap, pin_pool *pool);

/* Every segment must have been removed. */
void pin_heap_destroy(pin_heap *heap);

/* Sets *block to a span that is entered in the address map, or to NULL if nothing fits. Fails only
 * for want of malloc. */
pin_status pin_heap_take(pin_heap *heap, pin_request request, pin_search search, pin_span **block);

void pin_heap_give(pin_heap *heap, pin_span *block);

pin_status pin_heap_add(pin_heap *heap, pin_segment *segment);

/* Takes an idle segment out. */
void pin_heap_remove(pin_heap *heap, pin_segment *segment);

size_t pin_heap_largest_free(const pin_heap *heap);

#endif
