/* Filling a batch on several threads, and passing on its finished front meanwhile. */
#ifndef PIN_NESTED_PACK_H
#define PIN_NESTED_PACK_H

#include "nested/holes.h"
#include "nested/plan.h"

/* Gets the batch in consecutive pieces, always on the thread that called pin_pack(). */
typedef struct pin_sink {
    pin_status (*send)(void *context, size_t start, size_t bytes);
    void *context;
    pin_holes holes; /* need not be packed */
} pin_sink;

/* `batch` is a multiple of PIN_PART_ALIGNMENT. `sink` may be NULL; only it can fail. */
pin_status pin_pack(const pin_plan *plan, char *batch, pin_crew crew, const pin_sink *sink);

#endif
