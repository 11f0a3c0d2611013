/* The kernel of decode_graph.c. It learns each request's length from the offsets table, so one
 * launch, captured once, serves every batch. */
#include <stdint.h>

static __global__ void sum_tokens(const int32_t *offsets, const int32_t *tokens, int64_t *sums) {
    int64_t sum = 0;
    for (int32_t at = offsets[threadIdx.x]; at < offsets[threadIdx.x + 1]; at++) {
        sum += tokens[at];
    }
    sums[threadIdx.x] = sum;
}

extern "C" void launch_sum_tokens(const int32_t *offsets, const int32_t *tokens, int64_t *sums,
                                  unsigned slots, cudaStream_t stream) {
    sum_tokens<<<1, slots, 0, stream>>>(offsets, tokens, sums);
}
