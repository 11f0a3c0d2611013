/* Worker processes pack batches straight into pinned memory, and the parent only uploads them. */
#include "check.h"

#include <sys/wait.h>
#include <unistd.h>

#define WORKERS 4
#define BATCHES 100
#define CLIPS 8
#define LONGEST 4000
#define LARGEST_BATCH ((size_t)256 << 10)

static int64_t length_of(uint64_t batch, size_t clip) {
    return (int64_t)((batch * 997 + clip * 331) % LONGEST + 1);
}

/* No CUDA and no pool here. */
static void work(int ring_fd, uint64_t first) {
    pin_producer *producer = NULL;
    check(pin_producer_attach(ring_fd, &producer));
    for (uint64_t sequence = first; sequence < BATCHES; sequence += WORKERS) {
        int64_t lengths[CLIPS];
        pin_tensor clips[CLIPS];
        for (size_t i = 0; i < CLIPS; i++) {
            lengths[i] = length_of(sequence, i);
            clips[i] = (pin_tensor){NULL, &lengths[i], NULL};
        }
        pin_field field = PIN_FIELD_INIT;
        field.dtype = PIN_INT32;
        field.ndim = 1;
        field.items = clips;
        field.count = CLIPS;

        /* A decoder writes in place. For items that exist already, use pin_producer_send(). */
        pin_batch *batch = NULL;
        check(pin_producer_reserve(producer, sequence, &field, 1, -1, &batch));
        for (size_t i = 0; i < CLIPS; i++) {
            pin_item clip = PIN_ITEM_INIT;
            check(pin_batch_item(batch, 0, i, &clip));
            for (int64_t at = 0; at < lengths[i]; at++) {
                ((int32_t *)clip.data)[at] = (int32_t)sequence + (int32_t)at;
            }
        }
        check(pin_producer_publish(producer, batch));
    }
    check(pin_producer_detach(producer));
}

/* Stands in for a training step: copies the batch back, and opens it from its bytes. */
static void verify(const void *device, size_t bytes, uint64_t sequence, cudaStream_t stream) {
    void *block = NULL;
    pin_batch *copy = NULL;
    check(pin_alloc(NULL, bytes, &block));
    check(pin_copy_to_host(block, device, bytes, stream));
    check(pin_wait(block, -1));
    check(pin_batch_open(block, bytes, &copy));
    for (size_t i = 0; i < CLIPS; i++) {
        pin_item clip = PIN_ITEM_INIT;
        check(pin_batch_item(copy, 0, i, &clip));
        expect(clip.shape[0] == length_of(sequence, i), "a length is wrong");
        for (int64_t at = 0; at < clip.shape[0]; at++) {
            expect(((int32_t *)clip.data)[at] == (int32_t)sequence + at, "a value is wrong");
        }
    }
    pin_batch_free(copy);
    check(pin_free(block));
}

int main(void) {
    skip_without_gpu();
    pin_ring *ring = NULL;
    check(pin_ring_create(NULL, (WORKERS + 6) * LARGEST_BATCH, LARGEST_BATCH, PIN_IN_SEQUENCE,
                          &ring));
    for (uint64_t worker = 0; worker < WORKERS; worker++) {
        pid_t child = fork();
        expect(child >= 0, "cannot fork");
        if (child == 0) {
            work(pin_ring_fd(ring), worker);
            _exit(0);
        }
    }

    void *device = NULL;
    cudaStream_t stream = NULL;
    check_cuda(cudaMalloc(&device, LARGEST_BATCH));
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (int received = 0; received < BATCHES; received++) {
        pin_batch *batch = NULL;
        uint64_t sequence = 0;
        check(pin_ring_receive(ring, 30000, &sequence, &batch));
        size_t bytes = pin_batch_bytes(batch);
        check(pin_copy_to_device(device, pin_batch_data(batch), bytes, stream));
        pin_batch_free(batch); /* its space returns when the copy has finished */
        verify(device, bytes, sequence, stream);
    }
    for (int worker = 0, status = 0; worker < WORKERS; worker++) {
        expect(wait(&status) > 0 && status == 0, "a worker failed");
    }
    printf("%d batches from %d workers: all right\n", BATCHES, WORKERS);

    check(pin_ring_destroy(ring));
    check_cuda(cudaFree(device));
    check_cuda(cudaStreamDestroy(stream));
    return 0;
}
