/* Getting pinned memory from the system, and giving it back. */
#ifndef PIN_BACKEND_REGION_H
#define PIN_BACKEND_REGION_H

#include "backend/backend.h"
#include "os/workers.h"

typedef struct pin_region_request {
    size_t size; /* whole pages */
    size_t alignment;
    pin_crew crew;
} pin_region_request;

/* A region from the driver's allocator is only page-aligned, whatever was asked. */
pin_status pin_region_acquire(const pin_backend *backend, const pin_region_request *request,
                              pin_region *region);

/* Waits for running kernels. */
void pin_region_release(const pin_backend *backend, const pin_region *region);

#endif
