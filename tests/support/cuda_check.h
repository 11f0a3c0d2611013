#ifndef TESTS_SUPPORT_CUDA_CHECK_H
#define TESTS_SUPPORT_CUDA_CHECK_H

#include <cuda_runtime_api.h>

#include <stdio.h>
#include <stdlib.h>

/* Aborts, so that it also works off the test's own thread. */
#define CUDA_OK(call)                                                                              \
    do {                                                                                           \
        int cuda_code = (int)(call);                                                               \
        if (cuda_code != 0) {                                                                      \
            fprintf(stderr, "%s:%d: %s gave %d\n", __FILE__, __LINE__, #call, cuda_code);          \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#endif
