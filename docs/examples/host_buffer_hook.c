/* Stands in for cudaMallocHost() and cudaFreeHost() in a runtime whose hooks know no stream. */
#include "check.h"

#include <string.h>

static pin_pool *pool;

static void *host_buffer_malloc(size_t bytes) {
    void *buffer = NULL;
    if (pin_alloc(pool, bytes, &buffer) != PIN_OK) {
        fprintf(stderr, "%s\n", pin_last_error());
    }
    return buffer;
}

static void host_buffer_free(void *buffer) {
    check(pin_free(buffer));
}

#define BUFFERS 32
#define BYTES ((size_t)1 << 20)

/* The runtime, unchanged: it makes its own copies, and frees buffers under them. */
static void run(char *device, cudaStream_t stream) {
    for (size_t i = 0; i < BUFFERS; i++) {
        void *buffer = host_buffer_malloc(BYTES);
        expect(buffer != NULL, "no host buffer");
        memset(buffer, (int)i, BYTES);
        check_cuda(
            cudaMemcpyAsync(device + i * BYTES, buffer, BYTES, cudaMemcpyHostToDevice, stream));
        host_buffer_free(buffer);
    }
    char *result = host_buffer_malloc(BUFFERS * BYTES);
    expect(result != NULL, "no host buffer");
    check_cuda(cudaMemcpyAsync(result, device, BUFFERS * BYTES, cudaMemcpyDeviceToHost, stream));
    check_cuda(cudaStreamSynchronize(stream));
    for (size_t at = 0; at < BUFFERS * BYTES; at++) {
        expect(result[at] == (char)(at / BYTES), "a buffer was reused under its copy");
    }
    host_buffer_free(result);
}

int main(void) {
    skip_without_gpu();
    /* free=sync waits for the device as cudaFreeHost() does, but keeps the memory pinned. */
    check(pin_pool_create("free=sync,fallback=on", &pool));
    void *device = NULL;
    cudaStream_t stream = NULL;
    check_cuda(cudaMalloc(&device, BUFFERS * BYTES));
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    run(device, stream);

    pin_stats stats = PIN_STATS_INIT;
    check(pin_pool_stats(pool, &stats));
    printf("%d buffers from %d pins: all right\n", (int)stats.allocations, (int)stats.pin_calls);
    check(pin_pool_destroy(pool));
    check_cuda(cudaFree(device));
    check_cuda(cudaStreamDestroy(stream));
    return 0;
}
