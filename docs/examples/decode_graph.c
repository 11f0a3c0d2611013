/* A decode loop under one CUDA graph: upload, kernel and download are captured once, and each step
 * packs a batch of other lengths into the same block. Link with decode_kernel.cu. */
#include "check.h"

#define SLOTS 64
#define LONGEST 48
#define STEPS 1000

void launch_sum_tokens(const int32_t *offsets, const int32_t *tokens, int64_t *sums, unsigned slots,
                       cudaStream_t stream);

typedef struct requests {
    int32_t tokens[SLOTS][LONGEST];
    int64_t lengths[SLOTS];
    pin_tensor items[SLOTS];
    int64_t sums[SLOTS]; /* what the kernel should find; 0 in spare slots */
} requests;

/* Returns how many there are. */
static size_t make_requests(requests *next, unsigned step) {
    size_t count = step * 7 % (SLOTS + 1);
    for (size_t i = 0; i < SLOTS; i++) {
        next->lengths[i] = i < count ? (int64_t)((step + 13 * i) % (LONGEST + 1)) : 0;
        next->items[i] = (pin_tensor){next->tokens[i], &next->lengths[i], NULL};
        next->sums[i] = 0;
        for (int64_t at = 0; at < next->lengths[i]; at++) {
            next->tokens[i][at] = (int32_t)(step * 100 + i + (size_t)at);
            next->sums[i] += next->tokens[i][at];
        }
    }
    return count;
}

int main(void) {
    skip_without_gpu();
    static requests next;
    pin_field field = PIN_FIELD_INIT;
    field.dtype = PIN_INT32;
    field.ndim = 1;
    field.offsets_dtype = PIN_INT32;
    field.items = next.items;
    field.capacity_items = SLOTS;
    field.capacity_rows = SLOTS * LONGEST;

    /* With a capacity, an empty batch has the size and the addresses of every later one. */
    size_t bytes = 0;
    void *input = NULL;
    void *output = NULL;
    void *device_input = NULL;
    void *device_output = NULL;
    pin_batch *empty = NULL;
    pin_view view = PIN_VIEW_INIT;
    check(pin_nested_size(&field, 1, &bytes));
    check(pin_alloc(NULL, bytes, &input));
    check(pin_alloc(NULL, sizeof next.sums, &output));
    check_cuda(cudaMalloc(&device_input, bytes));
    check_cuda(cudaMalloc(&device_output, sizeof next.sums));
    check(pin_nested_into(&field, 1, input, bytes, &empty));
    check(pin_batch_view(empty, 0, device_input, &view));
    pin_batch_free(empty);

    cudaStream_t stream = NULL;
    cudaGraph_t graph = NULL;
    cudaGraphExec_t step_graph = NULL;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    check(pin_copy_to_device(device_input, input, bytes, stream));
    launch_sum_tokens(view.offsets, view.values, device_output, SLOTS, stream);
    check(pin_copy_to_host(output, device_output, sizeof next.sums, stream));
    check_cuda(cudaStreamEndCapture(stream, &graph));
    check_cuda(cudaGraphInstantiate(&step_graph, graph, 0));

    for (unsigned step = 0; step < STEPS; step++) {
        field.count = make_requests(&next, step);
        check(pin_nested_into(&field, 1, input, bytes, NULL));
        check_cuda(cudaGraphLaunch(step_graph, stream));
        /* A loop that did not wait here would call pin_fence(input, stream) instead. */
        check_cuda(cudaStreamSynchronize(stream));
        for (size_t i = 0; i < SLOTS; i++) {
            expect(((const int64_t *)output)[i] == next.sums[i], "a sum is wrong");
        }
    }
    printf("%d replays: all right\n", STEPS);

    check_cuda(cudaGraphExecDestroy(step_graph));
    check_cuda(cudaGraphDestroy(graph));
    check(pin_free(input));
    check(pin_free(output));
    check_cuda(cudaFree(device_input));
    check_cuda(cudaFree(device_output));
    check_cuda(cudaStreamDestroy(stream));
    return 0;
}
