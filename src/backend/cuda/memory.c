/* Registering host memory with the driver, in the pool's context. */
#include "backend/cuda/ops.h"
#include "backend/cuda/scope.h"
#include "base/error.h"

/* These say no to one pin. Any other code says that the device is in trouble. */
static bool is_refusal(CUresult result) {
    return result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_INVALID_VALUE ||
           result == CUDA_ERROR_OPERATING_SYSTEM || result == CUDA_ERROR_NOT_PERMITTED ||
           result == CUDA_ERROR_NOT_SUPPORTED;
}

static pin_status finish_pin(CUresult result, const char *call, pin_region *region) {
    if (pin_driver_check(result, call) != PIN_OK) {
        return is_refusal(result) ? PIN_ERR_OUT_OF_MEMORY : PIN_ERR_DEVICE;
    }
    region->locked = true;
    CUdeviceptr address = 0;
    if (pin_driver.MemHostGetDevicePointer(&address, region->base, 0) == CUDA_SUCCESS) {
        region->device_base = (char *)(uintptr_t)address;
    }
    return PIN_OK;
}

static pin_status begin_in_context(const pin_backend *backend, pin_scope *scope) {
    PIN_TRY(pin_scope_begin(scope));
    pin_status status = pin_scope_use(scope, backend->context);
    if (status != PIN_OK) {
        pin_scope_end(scope);
    }
    return status;
}

pin_status pin_cuda_lock(const pin_backend *backend, pin_region *region) {
    pin_scope scope;
    PIN_TRY(begin_in_context(backend, &scope));
    CUresult result = pin_driver.MemHostRegister(
        region->base, region->size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    pin_status status = finish_pin(result, "cuMemHostRegister", region);
    pin_scope_end(&scope);
    return status;
}

pin_status pin_cuda_allocate(const pin_backend *backend, pin_region *region) {
    pin_scope scope;
    PIN_TRY(begin_in_context(backend, &scope));
    void *base = NULL;
    CUresult result = pin_driver.MemHostAlloc(&base, region->size,
                                              CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    region->base = base;
    region->from_driver = true;
    pin_status status = finish_pin(result, "cuMemHostAlloc", region);
    pin_scope_end(&scope);
    return status;
}

bool pin_cuda_unlock(const pin_backend *backend, const pin_region *region) {
    pin_scope scope;
    if (begin_in_context(backend, &scope) != PIN_OK) {
        return false;
    }
    CUresult result = region->from_driver ? pin_driver.MemFreeHost(region->base)
                                          : pin_driver.MemHostUnregister(region->base);
    pin_scope_end(&scope);
    return result == CUDA_SUCCESS;
}
