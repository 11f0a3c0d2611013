/* Rings: loader processes pack batches straight into the consumer's pinned memory.
 *
 * A timeout of 0 polls and -1 has no end. A forked child cannot use a ring or a producer that it
 * inherited, but may end them, and may attach through the ring's descriptor. */
#ifndef PINALLOC_RING_H
#define PINALLOC_RING_H

#include <pinalloc/nested.h>
#include <pinalloc/pool.h>
#include <pinalloc/status.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pin_ring pin_ring;
typedef struct pin_producer pin_producer;

typedef enum pin_ring_order {
    PIN_IN_SEQUENCE = 0, /* 0, 1, 2 and so on */
    PIN_AS_READY = 1     /* sequence numbers are only labels */
} pin_ring_order;

#define PIN_NO_SEQUENCE UINT64_MAX

/* Makes and pins `bytes` of shared memory, which count against the pool's limit until
 * pin_ring_destroy(). No batch may be larger than `largest_batch`; 0 means a quarter of the ring in
 * sequence, and all of it as ready. Blocks and fails as pin_register() does.
 * PIN_ERR_INVALID: no bytes, or fewer than largest_batch. PIN_ERR_IO: the system gives no memfd. */
PIN_API pin_status pin_ring_create(pin_pool *pool, size_t bytes, size_t largest_batch,
                                   pin_ring_order order, pin_ring **out);

/* The descriptor to hand to producers, or -1 for NULL. It stays the ring's, and closes on exec.
 * Never waits or fails. */
PIN_API int pin_ring_fd(const pin_ring *ring);

/* Waits for the next batch, which the caller ends with pin_batch_free(); its space returns once its
 * copies have finished. `sequence` may be NULL. The ring goes on working after each failure.
 * PIN_ERR_TIMEOUT: none came; in sequence, `sequence` is the one awaited.
 * PIN_ERR_PEER: a producer died or gave up; `sequence` is the batch that was lost and will be
 * passed over, or PIN_NO_SEQUENCE. PIN_ERR_INVALID: batch `sequence` was damaged, and is dropped.
 * PIN_ERR_DEVICE: a producer waits for space that a failed device will never return. */
PIN_API pin_status pin_ring_receive(pin_ring *ring, int timeout_ms, uint64_t *sequence,
                                    pin_batch **out);

/* Gives up on the batch that is next in sequence, such as one that a dead producer never began.
 * Does not wait. PIN_ERR_INVALID: the ring delivers as ready, or `sequence` is not the next. */
PIN_API pin_status pin_ring_skip(pin_ring *ring, uint64_t sequence);

/* Waits for the copies of freed batches, then unpins the ring. Its producers get PIN_ERR_PEER, and
 * batches not yet received are dropped. No other thread may be using it. NULL is fine.
 * PIN_ERR_BUSY: a batch is not yet freed, or is in a graph; nothing changes.
 * PIN_ERR_DEVICE: the ring is gone, but the device may still touch its memory. */
PIN_API pin_status pin_ring_destroy(pin_ring *ring);

/* Attaches to a ring from any process, without touching CUDA or a pool. The descriptor stays the
 * caller's and may be closed. A process that ends without pin_producer_detach() counts as dead.
 * Does not wait for space. PIN_ERR_INVALID: it is not a ring's. PIN_ERR_UNSUPPORTED: the ring is of
 * another version. PIN_ERR_PEER: its consumer is gone. PIN_ERR_BUSY: 256 producers are attached. */
PIN_API pin_status pin_producer_attach(int fd, pin_producer **out);

/* Waits for space, packs the fields on the calling thread as pin_nested() would, and publishes
 * them. PIN_ERR_TIMEOUT: no space came; the same sequence may be tried again. PIN_ERR_PEER: the
 * consumer is gone. PIN_ERR_OVERFLOW also if the batch is larger than the ring ever takes, and
 * PIN_ERR_INVALID if, in sequence, that number is taken or past. */
PIN_API pin_status pin_producer_send(pin_producer *producer, uint64_t sequence,
                                     const pin_field *fields, size_t field_count, int timeout_ms);

/* The same, but as pin_nested_reserve(): write the values in place, then publish the batch.
 * pin_batch_free() gives it up instead, and the consumer is told. */
PIN_API pin_status pin_producer_reserve(pin_producer *producer, uint64_t sequence,
                                        const pin_field *fields, size_t field_count, int timeout_ms,
                                        pin_batch **out);

/* Hands a reserved batch to the consumer and ends it. Never waits. PIN_ERR_PEER: the consumer is
 * gone. PIN_ERR_INVALID: it is not this producer's, and stays the caller's. */
PIN_API pin_status pin_producer_publish(pin_producer *producer, pin_batch *batch);

/* Ends the producer; what it published is still delivered. No other thread may be using it. NULL
 * is fine. Does not wait for the consumer. PIN_ERR_BUSY: a batch is reserved; nothing changes. */
PIN_API pin_status pin_producer_detach(pin_producer *producer);

#ifdef __cplusplus
}
#endif

#endif
