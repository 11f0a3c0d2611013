/* Blocks changing hands, for the layers above the core. */
#ifndef PIN_CORE_BLOCK_H
#define PIN_CORE_BLOCK_H

#include "core/span.h"

/* `pool` may be NULL; `bytes` is not 0; `alignment` is a power of two. */
pin_status pin_block_allocate(pin_pool *pool, size_t bytes, size_t alignment, size_t owner,
                              pin_span **block);

/* False if `owner` does not own the block, perhaps because another thread just freed it. */
bool pin_block_release(pin_span *block, size_t owner);

/* The live block around `pointer`, with a hold that the caller must drop or pass on. */
pin_status pin_block_hold(const void *pointer, pin_span **block);

/* Fails as pin_free() would, without freeing. */
pin_status pin_block_find_freeable(const void *pointer, pin_span **found);

#endif
