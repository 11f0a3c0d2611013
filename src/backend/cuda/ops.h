/* The cuda backend's table entries; backend.h has their contracts. */
#ifndef PIN_BACKEND_CUDA_OPS_H
#define PIN_BACKEND_CUDA_OPS_H

#include "backend/backend.h"

/* memory.c */
pin_status pin_cuda_lock(const pin_backend *backend, pin_region *region);
bool pin_cuda_unlock(const pin_backend *backend, const pin_region *region);
pin_status pin_cuda_allocate(const pin_backend *backend, pin_region *region);
pin_status pin_cuda_context_id(const pin_backend *backend, uint64_t *id);

/* stream.c */
pin_status pin_cuda_enter(const pin_backend *backend, pin_stream stream, pin_lane *lane);
void pin_cuda_leave(pin_lane *lane);
pin_status pin_cuda_copy(const pin_lane *lane, pin_direction direction, void *to, const void *from,
                         size_t bytes);
pin_status pin_cuda_event_create(const pin_lane *lane, void **event);
pin_status pin_cuda_event_record(const pin_lane *lane, void *event);
pin_status pin_cuda_event_query(pin_context context, void *event, bool *finished);
void pin_cuda_event_destroy(pin_context context, void *event);
pin_status pin_cuda_watch_graph(const pin_lane *lane, void (*gone)(void *), void *argument);

#endif
