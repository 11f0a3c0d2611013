#include "backend/cuda/scope.h"

#include "base/error.h"

pin_status pin_scope_begin(pin_scope *scope) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    PIN_TRY(PIN_CU(ThreadExchangeStreamCaptureMode, &mode));
    *scope = (pin_scope){.capture_mode = (int)mode};
    return PIN_OK;
}

pin_status pin_scope_use(pin_scope *scope, CUcontext context) {
    CUcontext current = NULL;
    PIN_TRY(PIN_CU(CtxGetCurrent, &current));
    if (current != context) {
        PIN_TRY(PIN_CU(CtxPushCurrent, context));
        scope->pushed = true;
    }
    return PIN_OK;
}

void pin_scope_end(pin_scope *scope) {
    if (scope->pushed) {
        CUcontext popped = NULL;
        pin_driver.CtxPopCurrent(&popped);
    }
    CUstreamCaptureMode mode = (CUstreamCaptureMode)scope->capture_mode;
    pin_driver.ThreadExchangeStreamCaptureMode(&mode);
}
