/* A batch's space returns only when the device is done with it. */
#include "ring/batches.h"
#include "support/cuda_check.h"

#define RING (64 * KIB)
#define WHOLE (RING - BATCH_OVERHEAD)

static void *send_second(void *producer) {
    REQUIRE(send_batch(producer, 1, WHOLE, 20000) == PIN_OK);
    return NULL;
}

TEST(a_copy_in_flight_keeps_the_space) {
    pin_ring *ring = new_ring(NULL, RING, RING, PIN_IN_SEQUENCE);
    pin_producer *producer = new_producer(pin_ring_fd(ring));
    pin_stream stream = stream_create();
    char *device = device_alloc(WHOLE);
    assert_ok(send_batch(producer, 0, WHOLE, 0));
    pin_batch *batch = take_batch(ring, 0, WHOLE);
    stream_hold *hold = stream_hold_back(stream);
    assert_ok(pin_copy_to_device(device, view_of(batch, 0).values, WHOLE, stream));
    pin_batch_free(batch);

    pthread_t sender = start_thread(send_second, producer);
    assert_fails(pin_ring_receive(ring, 30, NULL, &batch), PIN_ERR_TIMEOUT, "");
    pthread_t releaser = start_thread(stream_release_soon, hold);
    batch = take_batch(ring, 1, WHOLE);
    assert_true(device_has_pattern(device, WHOLE, 0));
    join_thread(sender);
    join_thread(releaser);

    hold = stream_hold_back(stream);
    assert_ok(pin_copy_to_device(device, view_of(batch, 0).values, WHOLE, stream));
    pin_batch_free(batch);
    releaser = start_thread(stream_release_soon, hold);
    assert_ok(pin_producer_detach(producer));
    assert_ok(pin_ring_destroy(ring));
    assert_true(device_has_pattern(device, WHOLE, 1));
    join_thread(releaser);
    stream_destroy(stream);
    device_free(device);
}

TEST(so_does_a_graph) {
    pin_ring *ring = new_ring(NULL, RING, 0, PIN_AS_READY);
    pin_producer *producer = new_producer(pin_ring_fd(ring));
    pin_stream stream = stream_create();
    char *device = device_alloc(WHOLE);
    cudaGraph_t graph = NULL;
    assert_ok(send_batch(producer, 0, WHOLE, 0));
    pin_batch *batch = take_batch(ring, 0, WHOLE);
    CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    assert_ok(pin_copy_to_device(device, view_of(batch, 0).values, WHOLE, stream));
    pin_batch_free(batch);
    assert_fails(pin_ring_receive(ring, 0, NULL, &batch), PIN_ERR_TIMEOUT, "");
    CUDA_OK(cudaStreamEndCapture(stream, &graph));
    assert_fails(send_batch(producer, 1, 1, 0), PIN_ERR_TIMEOUT, "");
    assert_fails(pin_ring_destroy(ring), PIN_ERR_BUSY, "graphs hold 1");
    CUDA_OK(cudaGraphDestroy(graph));
    assert_ok(pin_producer_detach(producer));
    assert_ok(pin_ring_destroy(ring));
    assert_int_equal(stats_of(NULL).graph_bytes, 0);
    stream_destroy(stream);
    device_free(device);
}

TEST_MAIN(RUN(a_copy_in_flight_keeps_the_space), RUN(so_does_a_graph))
