#include "backend/backend.h"

pin_status pin_backend_open(pin_backend_kind kind, int device, pin_backend *backend) {
    if (kind != PIN_BACKEND_HOST) {
        pin_status status = pin_cuda_open(device, backend);
        if (kind == PIN_BACKEND_CUDA || status != PIN_ERR_UNSUPPORTED) {
            return status;
        }
    }
    pin_host_open(backend);
    return PIN_OK;
}
