#include "support/device.h"

#include <stdlib.h>
#include <string.h>

const char device_backend[] = "host";

bool device_is_present(void) {
    return true;
}

void *device_alloc(size_t bytes) {
    void *memory = malloc(bytes);
    if (memory == NULL) {
        abort();
    }
    return memory;
}

void device_free(void *memory) {
    free(memory);
}

void device_read(void *host, const void *device, size_t bytes) {
    memcpy(host, device, bytes);
}

void device_write(void *device, const void *host, size_t bytes) {
    memcpy(device, host, bytes);
}

pin_stream stream_create(void) {
    return NULL;
}

void stream_destroy(pin_stream stream) {
    (void)stream;
}

void stream_sync(pin_stream stream) {
    (void)stream;
}
