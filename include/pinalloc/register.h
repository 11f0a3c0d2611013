/* Pinning the caller's own memory in place. */
#ifndef PINALLOC_REGISTER_H
#define PINALLOC_REGISTER_H

#include <pinalloc/pool.h>
#include <pinalloc/status.h>

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Pins an existing range, which stays the caller's and must stay mapped until pin_unregister().
 * It may be unaligned, shared or read-only, and may share a page with another range. Copies,
 * fences, waits and lookups then treat it as a live block, and its pages count against the pool's
 * limit. Blocks while it pins, and at the limit as pin_alloc() does.
 * PIN_ERR_BUSY: some byte of it is already registered, here or by anyone else, or is a pool's.
 * PIN_ERR_INVALID: it is empty or not all readable, or the driver cannot pin that kind of memory.
 * PIN_ERR_OUT_OF_MEMORY: the limit or the driver refuses.
 * PIN_ERR_UNSUPPORTED: the device cannot register memory at all. */
PIN_API pin_status pin_register(pin_pool *pool, const void *start, size_t bytes);

/* Waits for the range's fences, then unpins it, which waits for running kernels too.
 * PIN_ERR_UNKNOWN_POINTER: not the start of a range that pin_register() took. PIN_ERR_BUSY: a graph
 * uses it. PIN_ERR_DEVICE: the range has left the pool, but the device may still touch it. */
PIN_API pin_status pin_unregister(const void *start);

#ifdef __cplusplus
}
#endif

#endif
