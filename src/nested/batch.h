/* What a pin_batch is. */
#ifndef PIN_NESTED_BATCH_H
#define PIN_NESTED_BATCH_H

#include "nested/format.h"

#include <stdbool.h>

struct pin_batch {
    char *data;
    pin_batch_header *header; /* a private copy, which no download into the block can damage */
    bool *lacks_values;       /* for each field: some went to the device without being packed */
    /* Returns `data` to where it came from; NULL if it is borrowed. */
    void (*give_back)(void *source);
    void *source;
};

/* A batch that borrows `data`. */
pin_status pin_batch_create(const pin_batch_header *header, char *data, pin_batch **out);

/* Fails in a forked child that did not get the block's pages. */
pin_status pin_batch_check_readable(const pin_batch *batch);

#endif
