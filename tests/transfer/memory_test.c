/* Which memory goes straight to the link and which is staged, and what a capture makes of each. */
#include "core/pool/pool_state.h"
#include "support/cuda_check.h"
#include "transfer/moves.h"

/* Too large to be left to the driver's own staging. */
#define BYTES (576 * KIB)

/* A pool that owns nothing else allocates only to stage. */
static bool is_staged(char *host, size_t bytes) {
    pin_pool *pool = new_pool(NULL);
    pin_stream stream = stream_create();
    char *device = device_alloc(bytes);
    go_there_and_back(pool, host, device, bytes, stream);
    uint64_t rings = stats_of(pool).allocations;
    assert_true(rings == 0 || rings == 4);
    end_pool(pool);
    stream_destroy(stream);
    device_free(device);
    return rings > 0;
}

TEST(memory_from_cuda_host_alloc_goes_direct) {
    void *host = NULL;
    CUDA_OK(cudaHostAlloc(&host, BYTES, cudaHostAllocDefault));
    assert_false(is_staged(host, BYTES));
    assert_false(is_staged((char *)host + 1001, BYTES - 1001));
    CUDA_OK(cudaFreeHost(host));
}

TEST(a_range_goes_direct_only_inside_one_registration) {
    char *host = aligned_alloc(64 * KIB, 4 * BYTES);
    assert_non_null(host);
    CUDA_OK(cudaHostRegister(host + BYTES, BYTES, cudaHostRegisterDefault));
    CUDA_OK(cudaHostRegister(host + 2 * BYTES, BYTES, cudaHostRegisterDefault));
    assert_false(is_staged(host + BYTES, BYTES));
    assert_false(is_staged(host + 2 * BYTES + 7, 100));
    assert_true(is_staged(host + BYTES - 1, BYTES));
    assert_true(is_staged(host + BYTES, 2 * BYTES));
    assert_true(is_staged(host + 2 * BYTES, BYTES + 1));
    /* Small ranges across either end, which the driver might refuse. */
    pin_pool *pool = new_pool(NULL);
    char *device = device_alloc(200);
    go_there_and_back(pool, host + BYTES - 100, device, 200, NULL);
    go_there_and_back(pool, host + 3 * BYTES - 100, device, 200, cudaStreamPerThread);
    end_pool(pool);
    device_free(device);
    CUDA_OK(cudaHostUnregister(host + BYTES));
    CUDA_OK(cudaHostUnregister(host + 2 * BYTES));
    assert_true(is_staged(host + BYTES, BYTES));
    free(host);
}

TEST(a_source_that_is_pinned_in_part_is_read_after_the_streams_earlier_work) {
    pin_pool *pool = new_pool(NULL);
    pin_stream stream = stream_create();
    char *host = aligned_alloc(64 * KIB, 128 * KIB);
    char *device = device_alloc(192 * KIB);
    REQUIRE(host != NULL);
    /* The pool grows now, because pinning may wait for a held stream. */
    assert_ok(pin_free(new_block(pool, MIB)));
    for (size_t at = 0; at <= 64 * KIB; at += 64 * KIB) {
        fill_pattern(host, 64 * KIB, at);
        device_write(device, host, 64 * KIB);
        memset(host, 0, 128 * KIB);
        assert_ok(pin_register(pool, host + at, 64 * KIB));
        stream_hold *hold = stream_hold_back(stream);
        assert_ok(pin_copy_to_host(host + at, device, 64 * KIB, stream));
        pthread_t releaser = start_thread(stream_release_soon, hold);
        assert_ok(
            pin_upload(pool, &(pin_copy){device + 64 * KIB, host, 128 * KIB}, 1, stream, NULL));
        join_thread(releaser);
        stream_sync(stream);
        assert_true(device_has_pattern(device + 64 * KIB + at, 64 * KIB, at));
        assert_ok(pin_unregister(host + at));
    }
    free(host);
    device_free(device);
    end_pool(pool);
    stream_destroy(stream);
}

TEST(an_expandable_pool_stages_and_its_blocks_go_direct) {
    const size_t bytes = 3 * MIB; /* more than one of its pieces */
    pin_pool *pool = new_pool("expandable=on,limit=256MiB");
    char *block = new_block(pool, bytes);
    char *host = malloc(bytes);
    char *device = device_alloc(bytes);
    assert_non_null(host);
    assert_false(is_staged(block, bytes));
    go_there_and_back(pool, host, device, bytes, NULL);
    assert_ok(pin_free(block));
    end_pool(pool);
    device_free(device);
    free(host);
}

TEST(a_long_upload_takes_a_larger_ring_only_where_the_cache_holds_it) {
    const size_t bytes = 128 * MIB + 3;
    pin_pool *pool = new_pool("threads=12");
    char *host = malloc(bytes);
    char *device = device_alloc(bytes);
    REQUIRE(host != NULL);
    fill_pattern(host, bytes, 1);
    pool->level3_cache_bytes = 105 * MIB;
    end_ticket(new_ticket(pool, PIN_TO_DEVICE, host + 1, device, bytes - 1, NULL));
    assert_in_range(stats_of(pool).peak_pinned_bytes, 16 * MIB, 32 * MIB);
    pool->level3_cache_bytes = 300 * MIB;
    end_ticket(new_ticket(pool, PIN_TO_DEVICE, host, device, bytes, NULL));
    assert_in_range(stats_of(pool).peak_pinned_bytes, 48 * MIB, 80 * MIB);
    assert_true(device_has_pattern(device, bytes, 1));
    end_pool(pool);
    device_free(device);
    free(host);
}

/* The host reads a converted block, so it must first wait for the stream's copy into it. */
TEST(a_pinned_source_is_converted_after_the_streams_earlier_work) {
    pin_pool *pool = new_pool(NULL);
    pin_stream stream = stream_create();
    int64_t *block = new_block(pool, sizeof *block);
    char *device = device_alloc(16);
    *block = 1;
    device_write(device, &(int64_t){-7}, 8);
    pthread_t releaser = start_thread(stream_release_soon, stream_hold_back(stream));
    assert_ok(pin_copy_to_host(block, device, 8, stream));
    assert_ok(pin_transfer_cast(pool, PIN_TO_DEVICE, &(pin_copy){device + 8, block, 8},
                                &(pin_cast){PIN_INT64, PIN_INT32}, 1, stream, NULL));
    join_thread(releaser);
    stream_sync(stream);
    int32_t arrived = 0;
    device_read(&arrived, device + 8, 4);
    assert_int_equal(arrived, -7);
    stream_destroy(stream);
    device_free(device);
    assert_ok(pin_free(block));
    end_pool(pool);
}

TEST(a_capture_takes_pinned_ranges_and_survives_refusing_the_rest) {
    static char pageable[BYTES];
    pin_pool *pool = new_pool(NULL);
    pin_stream stream = stream_create();
    char *device = device_alloc(2 * BYTES);
    char *block = new_block(pool, BYTES);
    char *back = new_block(pool, 2 * BYTES);
    void *foreign = NULL;
    CUDA_OK(cudaHostAlloc(&foreign, BYTES, cudaHostAllocDefault));
    pin_copy up[] = {
        {device, block, BYTES}, {device + BYTES, foreign, BYTES}, {device, pageable, BYTES}};
    pin_ticket *ticket = NULL;

    CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    assert_fails(pin_upload(pool, up, 3, stream, NULL), PIN_ERR_INVALID,
                 "copy 2: the stream captures a graph");
    assert_fails(pin_download(pool, &(pin_copy){pageable, device, 1}, 1, stream, NULL),
                 PIN_ERR_INVALID, "pin_register()");
    assert_fails(pin_upload(pool, up, 2, stream, &ticket), PIN_ERR_INVALID, "could never finish");
    assert_null(ticket);
    assert_fails(pin_transfer_cast(pool, PIN_TO_DEVICE, up, &(pin_cast){PIN_FLOAT32, PIN_FLOAT16},
                                   1, stream, NULL),
                 PIN_ERR_INVALID, "cannot convert on the host");
    assert_ok(pin_upload(pool, up, 2, stream, NULL));
    assert_ok(pin_download(pool, &(pin_copy){back, device, 2 * BYTES}, 1, stream, NULL));
    /* Nor do a runner's calls, or staging on another stream, disturb it. */
    go_there_and_back(pool, pageable, device, BYTES, cudaStreamPerThread);
    cudaGraph_t graph = NULL;
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaSuccess);

    size_t nodes = 0;
    cudaGraphExec_t executable = NULL;
    CUDA_OK(cudaGraphGetNodes(graph, NULL, &nodes));
    assert_int_equal(nodes, 3);
    CUDA_OK(cudaGraphInstantiate(&executable, graph, 0));
    fill_pattern(block, BYTES, 1);
    fill_pattern(foreign, BYTES, 2);
    assert_ok(pin_free(block));
    assert_ok(pin_free(memset(new_block(pool, BYTES), 0xee, BYTES)));
    CUDA_OK(cudaGraphLaunch(executable, stream));
    stream_sync(stream);
    assert_true(has_pattern(back, BYTES, 1) && has_pattern(back + BYTES, BYTES, 2));

    CUDA_OK(cudaGraphExecDestroy(executable));
    CUDA_OK(cudaGraphDestroy(graph));
    assert_ok(pin_free(back));
    assert_eventually(stats_of(pool).pending_bytes == 0);
    end_pool(pool);
    CUDA_OK(cudaFreeHost(foreign));
    stream_destroy(stream);
    device_free(device);
}

TEST_MAIN(RUN(memory_from_cuda_host_alloc_goes_direct),
          RUN(a_range_goes_direct_only_inside_one_registration),
          RUN(a_source_that_is_pinned_in_part_is_read_after_the_streams_earlier_work),
          RUN(an_expandable_pool_stages_and_its_blocks_go_direct),
          RUN(a_long_upload_takes_a_larger_ring_only_where_the_cache_holds_it),
          RUN(a_pinned_source_is_converted_after_the_streams_earlier_work),
          RUN(a_capture_takes_pinned_ranges_and_survives_refusing_the_rest))
