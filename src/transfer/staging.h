/* Moves data that is not pinned through a ring of pinned memory. The caller's callback fills or
 * drains the ring on several threads, while other parts of it are on the link. */
#ifndef PIN_TRANSFER_STAGING_H
#define PIN_TRANSFER_STAGING_H

#include "core/copy/submission.h"

/* All of a pool's rings together, those that are still pending included. */
#define PIN_MAX_STAGING_BYTES (64 * PIN_MIB)

/* One range of the device's memory, and its offset `at` in the job's run of bytes. */
typedef struct pin_staged_range {
    char *device;
    char *host; /* for the callback alone */
    size_t bytes;
    size_t at;
} pin_staged_range;

/* Sorted by `at`. The gaps between ranges are padding, which is not copied. */
typedef struct pin_staged_ranges {
    pin_staged_range *ranges;
    size_t count;
    size_t bytes;          /* the end of the last */
    bool is_partly_pinned; /* a range begins or ends in pinned memory, or in a block */
} pin_staged_ranges;

/* Cuts the first range that overlaps [at, end) down to that overlap. `*next` is a cursor, which
 * starts as NULL and makes the next call give the next range. False if none is left. */
bool pin_next_staged_part(const pin_staged_ranges *list, const pin_staged_range **next, size_t at,
                          size_t end, pin_staged_range *part);

/* Fills or drains `slot` with the job's `bytes` from offset `at`. Runs on any thread, several at
 * once and in any order. Returns the bytes done; a short count ends the job there. */
typedef size_t pin_slot_callback(void *context, char *slot, size_t at, size_t bytes);

typedef struct pin_staging_request {
    pin_pool *pool;
    pin_submission *submission; /* open, and not capturing */
    pin_direction direction;
    pin_staged_ranges device; /* with `bytes` but no range, the ring is only an aligned buffer */
    /* What suits the callback; the ring and its chunks may be smaller. The chunk is a power of two,
     * and at least `alignment`, which is one too. */
    size_t ring_bytes;
    size_t chunk_bytes;
    size_t alignment;
    size_t threads;
    bool waits; /* an upload returns only once its bytes are on the device */
    pin_slot_callback *process;
    void (*on_ring)(void *context, size_t bytes); /* may be NULL; runs before `process` does */
    void *context;
} pin_staging_request;

/* Returns once no thread runs the callback. After a failure, no copy is running either. `done` is
 * the length of the prefix that arrived, or without `waits`, was queued. A callback's short count
 * shows only there: it is no error of this call. */
pin_status pin_staging_run(const pin_staging_request *request, size_t *done);

#endif
