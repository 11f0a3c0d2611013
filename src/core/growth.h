/* How much to pin when nothing cached fits. Pure policy. */
#ifndef PIN_CORE_GROWTH_H
#define PIN_CORE_GROWTH_H

#include "core/heap.h"

typedef struct pin_growth {
    size_t least; /* holds the request and no more */
    size_t preferred;
    size_t outgrown_bytes; /* in idle segments smaller than the request, if worth releasing */
} pin_growth;

pin_growth pin_growth_plan(const pin_heap *heap, size_t bytes, uint64_t limit);

#endif
