/* A device for tests: ordinary memory, the fake runtime or a real GPU, by what is linked. Any
 * failure here ends the test program. */
#ifndef TESTS_SUPPORT_DEVICE_H
#define TESTS_SUPPORT_DEVICE_H

#include <pinalloc/pinalloc.h>

/* "host" or "cuda". */
extern const char device_backend[];

/* False if there is none. */
bool device_is_present(void);

void *device_alloc(size_t bytes);
void device_free(void *memory);

/* These wait for the copy alone, not for other streams. */
void device_read(void *host, const void *device, size_t bytes);
void device_write(void *device, const void *host, size_t bytes);

pin_stream stream_create(void);
void stream_destroy(pin_stream stream);
void stream_sync(pin_stream stream);

/* Nothing queued after this runs until stream_release(). Not on `host`. While a stream is held,
 * unpinning and device_free() wait for it. */
typedef struct stream_hold stream_hold;
stream_hold *stream_hold_back(pin_stream stream);
void stream_release(stream_hold *hold);

/* True under compute-sanitizer, where a held stream can therefore not be destroyed. */
bool destroying_a_stream_waits(void);

/* As a thread's function: releases after 30 ms. */
void *stream_release_soon(void *hold);

/* Launches a kernel that traps, which leaves the device with a sticky error. Not on `host`. */
void device_break(pin_stream stream);

#endif
