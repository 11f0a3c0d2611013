/* Pinning and releasing a pool's segments, within its budget. The functions that end in _locked are
 * entered and left with the pool's lock, and drop it around the backend's calls. */
#ifndef PIN_CORE_SEGMENTS_H
#define PIN_CORE_SEGMENTS_H

#include "core/pool_state.h"

/* The whole pages that the limit still allows. */
size_t pin_segments_room_locked(const pin_pool *pool);

void pin_count_pinned_locked(pin_pool *pool, const pin_region *region);
void pin_count_unpinned_locked(pin_pool *pool, const pin_region *region);

/* Pins `size` bytes, for which there is room, and adds them to the heap. Fails as the backend's
 * lock() does. */
pin_status pin_segments_add_locked(pin_pool *pool, size_t size, size_t alignment, bool pageable);

/* Releases idle segments within these sizes, longest idle first, until `bytes` are gone or none
 * is left. Returns the bytes released. */
size_t pin_segments_release_locked(pin_pool *pool, size_t bytes, size_t smallest, size_t largest);

/* For a pool with no block in use. Segments with a lost block stay pinned for good. */
void pin_segments_release_all_locked(pin_pool *pool);

#endif
