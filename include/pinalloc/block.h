/* Blocks: allocating, freeing and looking up page-locked memory. */
#ifndef PINALLOC_BLOCK_H
#define PINALLOC_BLOCK_H

#include <pinalloc/pool.h>
#include <pinalloc/status.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pin_block {
    size_t struct_size;
    void *base;
    size_t size;      /* the bytes asked for, which are the bytes that may be used */
    size_t footprint; /* size after rounding: what the block adds to live_bytes */
    pin_pool *pool;
    void *device_address; /* base as kernels see it; NULL if they cannot */
    int64_t pinned;       /* 1 if the pages are really locked, otherwise 0 */
} pin_block;

#define PIN_BLOCK_INIT                                                                             \
    { sizeof(pin_block), NULL, 0, 0, NULL, NULL, 0 }

/* Allocates an uninitialised block, which the caller returns with pin_free(). It is aligned to 64
 * bytes, and to a page from 64 KiB. Zero bytes give PIN_OK and NULL.
 * Blocks only when nothing cached fits: to pin more, or at the limit for up to the pool's `wait`.
 * PIN_ERR_OUT_OF_MEMORY: the limit, the system or the driver refuses.
 * PIN_ERR_DEVICE: the device has failed. PIN_ERR_OVERFLOW: no address space is that large. */
PIN_API pin_status pin_alloc(pin_pool *pool, size_t bytes, void **out);

/* As pin_alloc(). PIN_ERR_INVALID: `alignment` is not a power of two. */
PIN_API pin_status pin_alloc_aligned(pin_pool *pool, size_t bytes, size_t alignment, void **out);

/* Returns a block to its pool, which hands it out again only after every fenced copy that touched
 * it has finished. NULL is fine. Never waits and makes no CUDA call, except with free=sync: it then
 * waits for the device first, and if that fails, frees the block for good with PIN_ERR_DEVICE.
 * PIN_ERR_UNKNOWN_POINTER: not the start of a live block.
 * PIN_ERR_INVALID: it is a batch's block or a registered range, which have calls of their own. */
PIN_API pin_status pin_free(void *block);

/* Describes the live block around any address, into `out` (PIN_BLOCK_INIT). Takes no lock.
 * PIN_ERR_UNKNOWN_POINTER: there is none. */
PIN_API pin_status pin_block_info(const void *inside_block, pin_block *out);

/* Whether the whole range lies in one live block whose pages are really locked. An empty range
 * asks about `start` alone. Takes no lock and does not ask CUDA: after a device reset, this and
 * pin_block_info() are right again only once a copy or fence has touched the block. */
PIN_API bool pin_is_pinned(const void *start, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
