/* Takes the cuda backend's place in a host-only build. */
#include "backend/backend.h"
#include "base/error.h"

pin_status pin_cuda_open(int device, pin_backend *backend) {
    (void)device;
    (void)backend;
    return PIN_FAIL(PIN_ERR_UNSUPPORTED,
                    "backend=cuda: this libpinalloc was built without the CUDA Toolkit");
}
