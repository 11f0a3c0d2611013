/* What a pin_producer is. */
#ifndef PIN_RING_PRODUCER_H
#define PIN_RING_PRODUCER_H

#include "ring/space.h"

#include <pthread.h>

struct pin_producer {
    pin_ring_view view;
    uint32_t seat;
    atomic_size_t reserved; /* batches that the caller has */
    pthread_mutex_t lock;   /* taken before PIN_LOCK_SPACE, which threads share */
    pin_claims claims;      /* scratch, under that lock */
};

pin_status pin_producer_check_consumer(const pin_producer *producer);

/* Waits until `bytes` are the producer's to write, in a slot that is then PIN_SLOT_WRITING. */
pin_status pin_producer_claim(pin_producer *producer, uint64_t sequence, size_t bytes,
                              int timeout_ms, pin_slot **slot, char **data);

#endif
