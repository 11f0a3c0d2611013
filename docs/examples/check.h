/* What the examples share: stopping at the first failure. */
#ifndef EXAMPLES_CHECK_H
#define EXAMPLES_CHECK_H

#include <pinalloc/pinalloc.h>

#include <cuda_runtime_api.h>

#include <stdio.h>
#include <stdlib.h>

static inline void expect(bool condition, const char *otherwise) {
    if (!condition) {
        fprintf(stderr, "%s\n", otherwise);
        exit(1);
    }
}

static inline void check(pin_status status) {
    expect(status == PIN_OK, pin_last_error());
}

static inline void check_cuda(cudaError_t error) {
    expect(error == cudaSuccess, cudaGetErrorString(error));
}

static inline void skip_without_gpu(void) {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) != cudaSuccess) {
        puts("skipped: no GPU");
        exit(77);
    }
}

#endif
