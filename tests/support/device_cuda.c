#include "support/cuda_check.h"
#include "support/device.h"
#include "support/driver.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

const char device_backend[] = "cuda";

struct stream_hold {
    atomic_uint released;
};

bool device_is_present(void) {
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

void *device_alloc(size_t bytes) {
    void *memory = NULL;
    CUDA_OK(cudaMalloc(&memory, bytes));
    return memory;
}

void device_free(void *memory) {
    CUDA_OK(cudaFree(memory));
}

static void copy_and_wait(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
    CUDA_OK(cudaMemcpyAsync(to, from, bytes, kind, cudaStreamPerThread));
    stream_sync(cudaStreamPerThread);
}

void device_read(void *host, const void *device, size_t bytes) {
    copy_and_wait(host, device, bytes, cudaMemcpyDeviceToHost);
}

void device_write(void *device, const void *host, size_t bytes) {
    copy_and_wait(device, host, bytes, cudaMemcpyHostToDevice);
}

pin_stream stream_create(void) {
    cudaStream_t stream = NULL;
    CUDA_OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

void stream_destroy(pin_stream stream) {
    CUDA_OK(cudaStreamDestroy(stream));
}

void stream_sync(pin_stream stream) {
    CUDA_OK(cudaStreamSynchronize(stream));
}

void device_break(pin_stream stream) {
    static const char ptx[] = ".version 7.0\n.target sm_70\n.address_size 64\n"
                              ".visible .entry fail() { trap; }\n";
    CUresult (*load)(CUmodule *, const void *) = NULL;
    CUresult (*get)(CUfunction *, CUmodule, const char *) = NULL;
    CUresult (*launch)(const CUlaunchConfig *, CUfunction, void **, void **) = NULL;
    find_in_driver("cuModuleLoadData", 12000, &load);
    find_in_driver("cuModuleGetFunction", 12000, &get);
    find_in_driver("cuLaunchKernelEx", 12000, &launch);
    CUmodule module = NULL;
    CUfunction function = NULL;
    CUDA_OK(load(&module, ptx));
    CUDA_OK(get(&function, module, "fail"));
    CUDA_OK(launch(&(CUlaunchConfig){1, 1, 1, 1, 1, 1, .hStream = stream}, function, NULL, NULL));
}

/* A wait on a word in host memory. Host functions would not do: they block each other. */
stream_hold *stream_hold_back(pin_stream stream) {
    static stream_hold holds[4096];
    static size_t used;
    cudaError_t registered = cudaHostRegister(holds, sizeof holds, cudaHostRegisterPortable);
    if (registered == cudaErrorHostMemoryAlreadyRegistered) {
        registered = cudaGetLastError() == registered ? cudaSuccess : registered;
    }
    CUDA_OK(registered);

    CUresult (*wait_value)(CUstream, CUdeviceptr, cuuint32_t, unsigned) = NULL;
    find_in_driver("cuStreamWaitValue32", 12000, &wait_value);
    stream_hold *hold = &holds[used++];
    CUDA_OK(wait_value(stream, (uintptr_t)hold, 1, CU_STREAM_WAIT_VALUE_GEQ));
    return hold;
}

void stream_release(stream_hold *hold) {
    hold->released = 1;
}

static atomic_bool is_destroyed;

/* Returns the hold if it had to let go. */
static void *release_unless_destroyed(void *hold) {
    for (int waited = 0; !is_destroyed; waited++) {
        usleep(1000);
        if (waited == 3000) {
            stream_release(hold);
            return hold;
        }
    }
    return NULL;
}

bool destroying_a_stream_waits(void) {
    pin_stream stream = stream_create();
    stream_hold *hold = stream_hold_back(stream);
    is_destroyed = false;
    pthread_t watchdog;
    if (pthread_create(&watchdog, NULL, release_unless_destroyed, hold) != 0) {
        abort();
    }
    stream_destroy(stream);
    is_destroyed = true;
    void *released = NULL;
    pthread_join(watchdog, &released);
    if (released == NULL) {
        stream_release(hold);
    }
    CUDA_OK(cudaDeviceSynchronize());
    return released != NULL;
}

void *stream_release_soon(void *hold) {
    usleep(30000);
    stream_release(hold);
    return NULL;
}
