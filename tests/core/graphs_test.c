/* Captures survive our calls, and a graph's blocks last as long as it does. */
#include "support/cuda_check.h"
#include "support/testing.h"

#define BYTES (4 * KIB)

typedef struct scene {
    pin_pool *pool;
    pin_stream stream;
    char *device;
} scene;

static scene open_scene(void) {
    return (scene){new_pool(NULL), stream_create(), device_alloc(4 * MIB)};
}

static void close_scene(const scene *stage) {
    assert_eventually(stats_of(stage->pool).pending_bytes == 0);
    end_pool(stage->pool);
    stream_destroy(stage->stream);
    device_free(stage->device);
    assert_int_equal(cudaGetLastError(), cudaSuccess);
}

static void begin_capture(pin_stream stream) {
    CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
}

/* The graph itself is destroyed, so only the executable holds its blocks. */
static cudaGraphExec_t end_capture(pin_stream stream, size_t expected_nodes) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    size_t nodes = 0;
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    CUDA_OK(cudaGraphGetNodes(graph, NULL, &nodes));
    assert_int_equal(nodes, expected_nodes);
    CUDA_OK(cudaGraphInstantiate(&executable, graph, 0));
    CUDA_OK(cudaGraphDestroy(graph));
    return executable;
}

static void churn(pin_pool *pool, size_t bytes, size_t count) {
    void *blocks[1000];
    for (size_t i = 0; i < count; i++) {
        blocks[i] = memset(new_block(pool, bytes), 0xee, bytes);
    }
    for (size_t i = 0; i < count; i++) {
        REQUIRE(pin_free(blocks[i]) == PIN_OK);
    }
}

static void replay(const scene *stage, cudaGraphExec_t executable) {
    static const char zeros[BYTES];
    device_write(stage->device, zeros, sizeof zeros);
    CUDA_OK(cudaGraphLaunch(executable, stage->stream));
    stream_sync(stage->stream);
}

/* Every kind of call that reaches the driver, with fences pending on the way. */
static void *use_everything(void *argument) {
    const scene *other = argument;
    static char own[100];
    pin_pool *pool = new_pool(NULL);
    for (size_t bytes = 64; bytes <= 16 * MIB; bytes *= 8) {
        void *block = new_block(pool, bytes);
        REQUIRE(pin_copy_to_device(other->device, block, 64, other->stream) == PIN_OK);
        REQUIRE(pin_wait(block, -1) == PIN_OK);
        REQUIRE(pin_free_after(block, other->stream) == PIN_OK);
        REQUIRE(pin_free(new_block(pool, bytes)) == PIN_OK);
    }
    REQUIRE(pin_register(pool, own, sizeof own) == PIN_OK && pin_unregister(own) == PIN_OK);
    REQUIRE(pin_pool_trim(other->pool, 0) == PIN_OK);
    end_pool(pool);
    pin_leak_check *check = NULL;
    pin_leaks leaks = PIN_LEAKS_INIT;
    pool = new_pool("expandable=on,limit=64MiB");
    REQUIRE(pin_leak_check_begin(&check) == PIN_OK);
    REQUIRE(pin_free_after(new_block(pool, 20 * MIB), other->stream) == PIN_OK);
    REQUIRE(pin_leak_check_end(check, &leaks) == PIN_OK && leaks.blocks == 0);
    free(leaks.report);
    end_pool(pool);
    return NULL;
}

TEST(no_call_ruins_a_capture_on_this_thread_or_another) {
    scene stage = open_scene();
    cudaStream_t capturing = NULL;
    CUDA_OK(cudaStreamCreateWithFlags(&capturing, cudaStreamDefault));
    void *block = new_block(stage.pool, BYTES);
    assert_ok(pin_free_after(new_block(stage.pool, 20 * MIB), capturing));
    assert_ok(pin_free_after(new_block(stage.pool, 20 * MIB), NULL));

    begin_capture(capturing);
    join_thread(start_thread(use_everything, &stage));
    use_everything(&stage);
    assert_fails(pin_copy_to_device(stage.device, block, 1, NULL), PIN_ERR_INVALID, "legacy");
    assert_ok(pin_copy_to_device(stage.device, block, BYTES, capturing));
    CUDA_OK(cudaGraphExecDestroy(end_capture(capturing, 1)));
    assert_ok(pin_free(block));
    stream_destroy(capturing);
    close_scene(&stage);
}

TEST(a_captured_upload_keeps_its_bytes_until_the_graph_is_gone) {
    scene stage = open_scene();
    begin_capture(stage.stream);
    char *block = new_block(stage.pool, BYTES);
    size_t footprint = footprint_of(block);
    fill_pattern(block, BYTES, 1);
    assert_ok(pin_copy_to_device(stage.device, block, 100, stage.stream));
    assert_ok(pin_copy_to_device(stage.device + 100, block + 100, BYTES - 100, stage.stream));
    assert_fails(pin_wait(block, -1), PIN_ERR_BUSY, "graph");
    assert_int_equal(stats_of(stage.pool).graph_bytes, 0);
    assert_ok(pin_free(block));
    cudaGraphExec_t executable = end_capture(stage.stream, 2);

    for (int round = 0; round < 3; round++) {
        churn(stage.pool, BYTES, 1000);
        assert_ok(pin_pool_trim(stage.pool, 0));
        replay(&stage, executable);
        assert_true(device_has_pattern(stage.device, BYTES, 1));
        assert_int_equal(stats_of(stage.pool).graph_bytes, footprint);
        audit_pool(stage.pool);
    }
    assert_fails(pin_pool_destroy(stage.pool), PIN_ERR_BUSY, "graphs still hold");
    CUDA_OK(cudaGraphExecDestroy(executable));
    close_scene(&stage);
}

TEST(a_launch_in_flight_outlasts_its_executable) {
    scene stage = open_scene();
    void *block = new_block(stage.pool, BYTES);
    fill_pattern(block, BYTES, 2);
    begin_capture(stage.stream);
    CUDA_OK(cudaMemcpyAsync(stage.device, block, BYTES, cudaMemcpyHostToDevice, stage.stream));
    assert_ok(pin_free_after(block, stage.stream));
    cudaGraphExec_t executable = end_capture(stage.stream, 1);
    replay(&stage, executable);

    stream_hold *hold = stream_hold_back(stage.stream);
    CUDA_OK(cudaGraphLaunch(executable, stage.stream));
    CUDA_OK(cudaGraphExecDestroy(executable));
    sleep_ms(30);
    assert_true(stats_of(stage.pool).graph_bytes > 0);
    churn(stage.pool, BYTES, 100);
    stream_release(hold);
    stream_sync(stage.stream);
    assert_true(device_has_pattern(stage.device, BYTES, 2));
    close_scene(&stage);
}

TEST(a_block_waits_for_the_last_of_its_graphs_and_may_outlive_them) {
    scene stage = open_scene();
    void *block = new_block(stage.pool, BYTES);
    cudaGraphExec_t executables[2];
    for (size_t i = 0; i < 2; i++) {
        begin_capture(stage.stream);
        assert_ok(pin_copy_to_host(block, stage.device, BYTES, stage.stream));
        executables[i] = end_capture(stage.stream, 1);
    }
    CUDA_OK(cudaGraphExecDestroy(executables[0]));
    sleep_ms(30);
    assert_fails(pin_wait(block, 0), PIN_ERR_BUSY, "graph");
    CUDA_OK(cudaGraphExecDestroy(executables[1]));
    assert_eventually(pin_wait(block, 0) == PIN_OK);
    assert_ok(pin_free(block));
    assert_int_equal(stats_of(stage.pool).pending_bytes, 0);
    close_scene(&stage);
}

TEST(a_batch_is_captured_as_one_copy) {
    static char data[3 * MIB];
    scene stage = open_scene();
    fill_pattern(data, sizeof data, 3);
    pin_tensor item = {data, SHAPE(sizeof data), NULL};
    pin_field field = field_of(PIN_UINT8, 1, PIN_JAGGED, &item, 1);
    pin_batch *batch = NULL;
    pin_view view = PIN_VIEW_INIT;
    begin_capture(stage.stream);
    assert_ok(
        pin_nested_to_device(stage.pool, &field, 1, stage.device, 4 * MIB, stage.stream, &batch));
    assert_ok(pin_batch_view(batch, 0, stage.device, &view));
    pin_batch_free(batch);
    cudaGraphExec_t executable = end_capture(stage.stream, 1);
    churn(stage.pool, sizeof data, 3);
    replay(&stage, executable);
    assert_true(device_has_pattern(view.values, sizeof data, 3));
    CUDA_OK(cudaGraphExecDestroy(executable));
    close_scene(&stage);
}

TEST(a_registered_range_cannot_leave_while_a_graph_uses_it) {
    static char own[BYTES];
    scene stage = open_scene();
    assert_ok(pin_register(stage.pool, own, sizeof own));
    begin_capture(stage.stream);
    assert_ok(pin_copy_to_device(stage.device, own, sizeof own, stage.stream));
    cudaGraphExec_t executable = end_capture(stage.stream, 1);
    assert_fails(pin_unregister(own), PIN_ERR_BUSY, "graph");
    CUDA_OK(cudaGraphExecDestroy(executable));
    assert_ok(pin_unregister(own));
    close_scene(&stage);
}

TEST(a_group_holds_blocks_until_it_is_released) {
    scene stage = open_scene();
    pin_group *groups[2] = {NULL, NULL};
    char *block = new_block(stage.pool, BYTES);
    size_t footprint = footprint_of(block);
    for (size_t i = 0; i < 2; i++) {
        assert_ok(pin_group_create(&groups[i]));
        assert_ok(pin_group_hold(groups[i], block));
        assert_ok(pin_group_hold(groups[i], block + 1));
    }
    assert_fails(pin_group_hold(groups[0], groups), PIN_ERR_UNKNOWN_POINTER, "no live block");
    assert_fails(pin_group_hold(NULL, block), PIN_ERR_INVALID, "`group`");
    assert_fails(pin_group_create(NULL), PIN_ERR_INVALID, "`out`");
    assert_ok(pin_free(block));
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(stats_of(stage.pool).graph_bytes, footprint);
        void *other = new_block(stage.pool, BYTES);
        assert_ptr_not_equal(other, block);
        assert_ok(pin_free(other));
        pin_group_release(groups[i]);
    }
    pin_group_release(NULL);
    assert_int_equal(stats_of(stage.pool).pending_bytes, 0);
    close_scene(&stage);
}

TEST_MAIN(RUN(no_call_ruins_a_capture_on_this_thread_or_another),
          RUN(a_captured_upload_keeps_its_bytes_until_the_graph_is_gone),
          RUN(a_launch_in_flight_outlasts_its_executable),
          RUN(a_block_waits_for_the_last_of_its_graphs_and_may_outlive_them),
          RUN(a_batch_is_captured_as_one_copy),
          RUN(a_registered_range_cannot_leave_while_a_graph_uses_it),
          RUN(a_group_holds_blocks_until_it_is_released))
