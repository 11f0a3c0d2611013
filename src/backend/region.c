#include "backend/region.h"

#include "base/error.h"
#include "os/pages.h"

pin_status pin_region_acquire(const pin_backend *backend, const pin_region_request *request,
                              pin_region *region) {
    *region = (pin_region){.size = request->size};
    if (!backend->can_lock) {
        return backend->ops->allocate(backend, region);
    }
    PIN_TRY(pin_pages_map(region->size, request->alignment, &region->base));
    pin_status status = pin_pages_populate(region->base, region->size, request->crew);
    if (status == PIN_OK) {
        status = backend->ops->lock(backend, region);
    }
    if (status != PIN_OK) {
        pin_pages_unmap(region->base, region->size);
    }
    return status;
}

void pin_region_release(const pin_backend *backend, const pin_region *region) {
    /* Unmapping a range that is still registered would leave the device on the old pages, and a
     * later mapping at that address would upload stale bytes. */
    if (backend->ops->unlock(backend, region) && !region->from_driver) {
        pin_pages_unmap(region->base, region->size);
    }
}
