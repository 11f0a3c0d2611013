/* Any number of copies of one block on one stream, under one fence. */
#ifndef PIN_CORE_TRANSFER_H
#define PIN_CORE_TRANSFER_H

#include "core/fences.h"

typedef struct pin_transfer {
    pin_span *block;
    pin_lane lane;
    pin_fence_record *fence; /* NULL where none is needed: on `host`, and in a capture */
    bool used;               /* something queued on the stream touches the block */
} pin_transfer;

/* Takes over the caller's hold on `block`, even if it fails. `used` says that the caller has
 * already queued work of its own. After a success, call pin_transfer_end(). */
pin_status pin_transfer_begin(pin_transfer *transfer, pin_span *block, pin_stream stream,
                              bool used);

pin_status pin_transfer_copy(pin_transfer *transfer, pin_direction direction, void *to,
                             const void *from, size_t bytes);

/* Fences what was queued. `status` is the outcome so far, and is returned unless this fails. */
pin_status pin_transfer_end(pin_transfer *transfer, pin_status status);

#endif
