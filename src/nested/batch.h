/* What a pin_batch is. */
#ifndef PIN_NESTED_BATCH_H
#define PIN_NESTED_BATCH_H

#include "nested/format.h"

struct pin_batch {
    struct pin_span *block;
    char *data;
    pin_batch_header *header; /* a private copy, which no download into the block can damage */
};

/* Fails in a forked child that did not get the block's pages. */
pin_status pin_batch_check_readable(const pin_batch *batch);

#endif
