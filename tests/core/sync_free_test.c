/* With free=sync, a block is safe to free under a copy that nobody fenced. */
#include "support/cuda_check.h"
#include "support/testing.h"

#define BYTES (4 * KIB)

static void free_under_own_copy(pin_pool *pool, bool as_batch) {
    pin_stream stream = stream_create();
    char *device = device_alloc(BYTES);
    pin_field field =
        field_of(PIN_UINT8, 1, PIN_JAGGED, &(pin_tensor){NULL, SHAPE(BYTES), NULL}, 1);
    pin_batch *batch = NULL;
    if (as_batch) {
        assert_ok(pin_nested_reserve(pool, &field, 1, &batch));
    }
    void *block = as_batch ? view_of(batch, 0).values : new_block(pool, BYTES);
    fill_pattern(block, BYTES, 1);

    stream_hold *hold = stream_hold_back(stream);
    CUDA_OK(cudaMemcpyAsync(device, block, BYTES, cudaMemcpyHostToDevice, stream));
    pthread_t releaser = start_thread(stream_release_soon, hold);
    pin_batch_free(batch);
    assert_ok(pin_free(as_batch ? NULL : block));
    void *next = memset(new_block(pool, 2 * BYTES), 0, 2 * BYTES);
    void *same = memset(new_block(pool, BYTES), 0, BYTES);
    bool arrived_before_return = device_has_pattern(device, BYTES, 1);
    join_thread(releaser);
    stream_sync(stream);
    assert_ok(pin_free(next));
    assert_ok(pin_free(same));
    assert_true(arrived_before_return);
    stream_destroy(stream);
    device_free(device);
}

TEST(a_free_waits_for_copies_that_were_never_fenced) {
    pin_pool *pool = new_pool("free=sync");
    for (int round = 0; round < 4; round++) {
        free_under_own_copy(pool, round % 2);
    }
    end_pool(pool);
}

TEST(it_takes_effect_on_a_warm_pool_and_can_be_undone) {
    pin_pool *pool = new_pool(NULL);
    assert_ok(pin_free(new_block(pool, BYTES)));
    assert_ok(pin_pool_configure(pool, "free=sync"));
    free_under_own_copy(pool, false);
    assert_ok(pin_pool_configure(pool, "free=fenced"));
    assert_ok(pin_free(new_block(pool, BYTES)));
    uint64_t misses = stats_of(pool).misses;
    assert_ok(pin_free(new_block(pool, BYTES)));
    assert_int_equal(stats_of(pool).misses, misses);
    end_pool(pool);
}

static void *free_block(void *block) {
    REQUIRE(pin_free(block) == PIN_OK);
    return NULL;
}

TEST(the_same_wait_can_be_asked_for) {
    pin_pool *pool = new_pool(NULL);
    pin_stream stream = stream_create();
    void *device = device_alloc(BYTES);
    void *block = new_block(pool, BYTES);
    fill_pattern(block, BYTES, 1);
    pthread_t releaser = start_thread(stream_release_soon, stream_hold_back(stream));
    CUDA_OK(cudaMemcpyAsync(device, block, BYTES, cudaMemcpyHostToDevice, stream));
    assert_ok(pin_wait_for_devices(pool));
    fill_pattern(block, BYTES, 2);
    join_thread(releaser);
    stream_sync(stream);
    assert_true(device_has_pattern(device, BYTES, 1));
    assert_ok(pin_free(block));
    device_free(device);
    end_pool(pool);
    stream_destroy(stream);
}

TEST(it_ruins_no_capture) {
    pin_pool *pool = new_pool("free=sync");
    pin_stream stream = stream_create();
    cudaGraph_t graph = NULL;
    CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    join_thread(start_thread(free_block, new_block(pool, BYTES)));
    assert_ok(pin_free(new_block(pool, BYTES)));
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    CUDA_OK(cudaGraphDestroy(graph));
    end_pool(pool);
    stream_destroy(stream);
}

TEST_MAIN(RUN(a_free_waits_for_copies_that_were_never_fenced),
          RUN(it_takes_effect_on_a_warm_pool_and_can_be_undone),
          RUN(the_same_wait_can_be_asked_for), RUN(it_ruins_no_capture))
