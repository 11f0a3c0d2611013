/* Sends a batch of token lists and their labels to the GPU, and reads the offsets back. */
#include "check.h"

int main(void) {
    skip_without_gpu();
    const int32_t text[] = {11, 12, 13, 21, 22};
    const int64_t lengths[] = {3, 2};
    const float scores[] = {0.5F, 1.0F};
    const pin_tensor tokens[] = {{&text[0], &lengths[0], NULL}, {&text[3], &lengths[1], NULL}};
    const pin_tensor labels[] = {{&scores[0], NULL, NULL}, {&scores[1], NULL, NULL}};

    pin_field fields[] = {PIN_FIELD_INIT, PIN_FIELD_INIT};
    fields[0].dtype = PIN_INT32;
    fields[0].ndim = 1;
    fields[0].items = tokens;
    fields[0].count = 2;
    fields[0].offsets_dtype = PIN_INT32; /* as FlashAttention's cu_seqlens are */
    fields[1].dtype = PIN_FLOAT32;
    fields[1].items = labels;
    fields[1].count = 2;

    size_t bytes = 0;
    void *device = NULL;
    cudaStream_t stream = NULL;
    check(pin_nested_size(fields, 2, &bytes));
    check_cuda(cudaMalloc(&device, bytes));
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

    pin_batch *batch = NULL;
    pin_view view = PIN_VIEW_INIT;
    check(pin_nested_to_device(NULL, fields, 2, device, bytes, stream, &batch));
    check(pin_batch_view(batch, 0, device, &view));
    pin_batch_free(batch); /* its block is not reused until the upload has finished */

    /* A kernel on `stream` would now read view.values and view.offsets. */
    void *block = NULL;
    check(pin_alloc(NULL, 3 * sizeof(int32_t), &block));
    check(pin_copy_to_host(block, view.offsets, 3 * sizeof(int32_t), stream));
    check(pin_wait(block, -1));
    const int32_t *offsets = block;
    printf("offsets on the device: %d %d %d\n", offsets[0], offsets[1], offsets[2]);
    expect(offsets[0] == 0 && offsets[1] == 3 && offsets[2] == 5, "the offsets are wrong");

    check(pin_free(block));
    check_cuda(cudaFree(device));
    check_cuda(cudaStreamDestroy(stream));
    return 0;
}
