/* Borrowing the calling thread for driver calls, and leaving it as it was. */
#ifndef PIN_BACKEND_CUDA_SCOPE_H
#define PIN_BACKEND_CUDA_SCOPE_H

#include "backend/backend.h"
#include "backend/cuda/driver.h"

/* Calls a driver function and turns its result into a status. */
#define PIN_CU(name, ...) pin_driver_check(pin_driver.name(__VA_ARGS__), "cu" #name)

/* Enters relaxed capture mode: in the default one, pinning or querying an event ruins a capture on
 * any other thread. On success, end with pin_scope_end(). */
pin_status pin_scope_begin(pin_scope *scope);

/* Makes `context` current until the scope ends. At most once a scope. */
pin_status pin_scope_use(pin_scope *scope, CUcontext context);

void pin_scope_end(pin_scope *scope);

#endif
