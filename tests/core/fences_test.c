/* A block is never reused while a copy on any stream still touches it. */
#include "support/cuda_check.h"
#include "support/testing.h"

#include <stdatomic.h>

typedef struct churn {
    pin_pool *pool;
    const void *guarded;
    size_t bytes;
    size_t rounds;
    atomic_bool filled;
} churn;

/* Overwrites whatever the pool is willing to hand out. */
static void *fill_blocks(void *argument) {
    churn *work = argument;
    void **blocks = calloc(work->rounds, sizeof *blocks);
    REQUIRE(blocks != NULL);
    for (size_t i = 0; i < work->rounds; i++) {
        blocks[i] = new_block(work->pool, work->bytes);
        REQUIRE(!overlap(blocks[i], work->bytes, work->guarded, work->bytes));
        memset(blocks[i], 0xee, work->bytes);
    }
    for (size_t i = 0; i < work->rounds; i++) {
        REQUIRE(pin_free(blocks[i]) == PIN_OK);
    }
    free(blocks);
    work->filled = true;
    return NULL;
}

static void *fill_blocks_and_trim(void *argument) {
    fill_blocks(argument);
    REQUIRE(pin_pool_trim(((churn *)argument)->pool, 0) == PIN_OK);
    return NULL;
}

static void assert_not_reused(pin_pool *pool, const void *block, size_t bytes) {
    fill_blocks(&(churn){.pool = pool, .guarded = block, .bytes = bytes, .rounds = 3});
}

static void upload_survives(size_t bytes, size_t offset, size_t rounds) {
    pin_pool *pool = new_pool(NULL);
    pin_stream stream = stream_create();
    void *device = device_alloc(bytes);
    char *block = new_block(pool, bytes);
    fill_pattern(block + offset, bytes - offset, 1);
    stream_hold *hold = stream_hold_back(stream);
    assert_ok(pin_copy_to_device(device, block + offset, bytes - offset, stream));
    assert_ok(pin_free(block));
    assert_true(stats_of(pool).pending_bytes >= bytes);

    churn work = {.pool = pool, .guarded = block, .bytes = bytes, .rounds = rounds};
    pthread_t thread = start_thread(fill_blocks_and_trim, &work);
    assert_eventually(work.filled);
    sleep_ms(10);
    stream_release(hold);
    join_thread(thread);
    stream_sync(stream);
    assert_true(device_has_pattern(device, bytes - offset, 1));
    assert_int_equal(stats_of(pool).pending_bytes, 0);
    end_pool(pool);
    stream_destroy(stream);
    device_free(device);
}

TEST(a_freed_block_keeps_its_bytes_until_its_upload_ends) {
    upload_survives(4 * KIB, 0, 1000);
    upload_survives(MIB, 0, 20);
    upload_survives(40 * MIB, 0, 2);
}

TEST(also_when_the_copy_starts_inside_the_block) {
    upload_survives(4 * KIB, 4 * KIB - 1, 1000);
    upload_survives(12 * MIB, 7 * MIB + 3, 2);
}

TEST(a_download_in_flight_lands_in_no_other_block) {
    pin_pool *pool = new_pool(NULL);
    pin_stream stream = stream_create();
    void *device = device_alloc(4 * KIB);
    void *block = new_block(pool, 4 * KIB);
    stream_hold *hold = stream_hold_back(stream);
    assert_ok(pin_copy_to_host(block, device, 4 * KIB, stream));
    assert_ok(pin_free(block));
    assert_not_reused(pool, block, 4 * KIB);
    stream_release(hold);
    end_pool(pool);
    stream_destroy(stream);
    device_free(device);
}

TEST(reuse_waits_for_every_stream) {
    for (size_t first = 0; first < 2; first++) {
        pin_pool *pool = new_pool(NULL);
        pin_stream streams[] = {stream_create(), stream_create()};
        stream_hold *holds[] = {stream_hold_back(streams[0]), stream_hold_back(streams[1])};
        char *block = new_block(pool, 8 * MIB);
        size_t footprint = footprint_of(block);
        assert_ok(pin_fence(block + 4 * MIB, streams[0]));
        assert_ok(pin_fence(block + 8 * MIB - 1, streams[1]));
        assert_ok(pin_free(block));
        for (size_t i = 0; i < 2; i++) {
            assert_int_equal(stats_of(pool).pending_bytes, footprint);
            assert_not_reused(pool, block, 8 * MIB);
            stream_release(holds[first ^ i]);
            stream_sync(streams[first ^ i]);
        }
        assert_int_equal(stats_of(pool).pending_bytes, 0);
        end_pool(pool);
        stream_destroy(streams[0]);
        stream_destroy(streams[1]);
    }
}

TEST(a_stream_may_be_destroyed_under_its_fence) {
    if (destroying_a_stream_waits()) {
        skip();
    }
    pin_pool *pool = new_pool(NULL);
    pin_stream doomed = stream_create();
    stream_hold *hold = stream_hold_back(doomed);
    void *block = new_block(pool, 4 * KIB);
    assert_ok(pin_fence(block, doomed));
    stream_destroy(doomed);

    /* It may well have the same handle, and must not vouch for the old stream's fence. */
    pin_stream heir = stream_create();
    assert_ok(pin_free_after(new_block(pool, 64), heir));
    assert_ok(pin_free(block));
    sleep_ms(5);
    stats_of(pool);
    assert_true(stats_of(pool).pending_bytes >= 4 * KIB);
    stream_release(hold);
    assert_eventually(stats_of(pool).pending_bytes == 0);
    end_pool(pool);
    stream_destroy(heir);
}

TEST(a_held_stream_delays_no_other) {
    pin_pool *pool = new_pool("wait=forever");
    pin_stream held = stream_create();
    pin_stream moving = stream_create();
    void *device = device_alloc(64 * KIB);
    stream_hold *hold = stream_hold_back(held);
    void *stuck = new_block(pool, 4 * KIB);
    size_t footprint = footprint_of(stuck);
    assert_ok(pin_free_after(stuck, held));
    for (size_t round = 0; round < 10000; round++) {
        size_t bytes = round % 10 == 0 ? 64 * KIB : 4 * KIB;
        void *block = new_block(pool, bytes);
        assert_ok(pin_copy_to_device(device, block, bytes, moving));
        assert_ok(pin_free(block));
    }
    stream_sync(moving);
    assert_true(stats_of(pool).pinned_bytes <= 8 * MIB);
    assert_int_equal(stats_of(pool).pending_bytes, footprint);

    /* Outgrowing an idle segment would release it, but unpinning waits for the held stream. */
    assert_ok(pin_free(new_block(pool, 10 * MIB)));
    assert_ok(pin_free(new_block(pool, 12 * MIB)));
    void *many[100];
    for (size_t i = 0; i < 100; i++) {
        many[i] = new_block(pool, MIB);
    }
    for (size_t i = 0; i < 100; i++) {
        assert_ok(pin_free(many[i]));
    }
    assert_ok(pin_free(new_block(pool, 20 * MIB)));
    stream_release(hold);
    end_pool(pool);
    stream_destroy(held);
    stream_destroy(moving);
    device_free(device);
}

TEST(wait_covers_the_callers_own_copies_and_times_out) {
    pin_pool *pool = new_pool(NULL);
    pin_stream stream = stream_create();
    char *block = new_block(pool, MIB);
    void *device = device_alloc(MIB);
    fill_pattern(block, MIB, 3);
    device_write(device, block, MIB);
    memset(block, 0, MIB);
    assert_ok(pin_wait(block, 0));

    stream_hold *hold = stream_hold_back(stream);
    CUDA_OK(cudaMemcpyAsync(block, device, MIB, cudaMemcpyDeviceToHost, stream));
    assert_ok(pin_fence(block, stream));
    assert_fails(pin_wait(block, 0), PIN_ERR_TIMEOUT, "0 ms");
    assert_fails(pin_wait(block + 5, 20), PIN_ERR_TIMEOUT, "20 ms");
    stream_release(hold);
    assert_ok(pin_wait(block, -1));
    assert_true(has_pattern(block, MIB, 3));
    assert_ok(pin_free(block));
    end_pool(pool);
    stream_destroy(stream);
    device_free(device);
}

TEST(at_the_limit_an_allocation_waits_for_pending_blocks) {
    pin_pool *pool = new_pool("limit=16MiB,wait=20ms");
    pin_stream stream = stream_create();
    stream_hold *hold = stream_hold_back(stream);
    assert_ok(pin_free_after(new_block(pool, 16 * MIB), stream));
    void *block = NULL;
    assert_fails(pin_alloc(pool, 12 * MIB, &block), PIN_ERR_OUT_OF_MEMORY, "`wait`");
    assert_ok(pin_pool_configure(pool, "wait=forever"));
    assert_fails(pin_alloc(pool, 17 * MIB, &block), PIN_ERR_OUT_OF_MEMORY, "limit");

    pthread_t thread = start_thread(stream_release_soon, hold);
    assert_ok(pin_free(new_block(pool, 12 * MIB)));
    join_thread(thread);
    assert_int_equal(stats_of(pool).pin_calls, 1);
    end_pool(pool);
    stream_destroy(stream);
}

TEST(a_segment_is_not_released_for_a_request_that_a_returning_block_serves) {
    pin_pool *pool = new_pool(NULL);
    pin_stream stream = stream_create();
    void *larger = new_block(pool, 500 * MIB);
    assert_ok(pin_free(new_block(pool, 300 * MIB)));
    stream_hold *hold = stream_hold_back(stream);
    assert_ok(pin_free_after(larger, stream));
    pthread_t thread = start_thread(stream_release_soon, hold);
    assert_ok(pin_free(new_block(pool, 490 * MIB)));
    join_thread(thread);
    pin_stats stats = stats_of(pool);
    assert_true(stats.pin_calls - stats.unpin_calls >= 2);
    end_pool(pool);
    stream_destroy(stream);
}

TEST(an_expandable_segment_grows_and_shrinks_beside_a_held_stream) {
    pin_pool *pool = new_pool("expandable=on,limit=256MiB");
    pin_stream stream = stream_create();
    void *device = device_alloc(MIB);
    void *block = new_block(pool, MIB);
    fill_pattern(block, MIB, 5);
    stream_hold *hold = stream_hold_back(stream);
    assert_ok(pin_copy_to_device(device, block, MIB, stream));
    assert_ok(pin_free(block));
    assert_ok(pin_free(memset(new_block(pool, 100 * MIB), 0xee, 100 * MIB)));
    assert_ok(pin_pool_trim(pool, 0));
    assert_int_equal(stats_of(pool).pinned_bytes, 2 * MIB);
    stream_release(hold);
    stream_sync(stream);
    assert_true(device_has_pattern(device, MIB, 5));
    end_pool(pool);
    stream_destroy(stream);
    device_free(device);
}

TEST(destroy_waits_for_pending_blocks) {
    pin_pool *pool = new_pool(NULL);
    pin_stream stream = stream_create();
    void *device = device_alloc(MIB);
    void *block = new_block(pool, MIB);
    fill_pattern(block, MIB, 4);
    stream_hold *hold = stream_hold_back(stream);
    assert_ok(pin_copy_to_device(device, block, MIB, stream));
    assert_ok(pin_free(block));
    pthread_t thread = start_thread(stream_release_soon, hold);
    end_pool(pool);
    assert_true(device_has_pattern(device, MIB, 4));
    join_thread(thread);
    stream_destroy(stream);
    device_free(device);
}

TEST(a_copy_that_the_driver_refuses_leaves_no_fence) {
    pin_pool *pool = new_pool(NULL);
    char *device = device_alloc(2 * MIB);
    void *block = new_block(pool, 4 * KIB);
    char not_device[64];
    assert_fails(pin_copy_to_device(not_device, block, 64, NULL), PIN_ERR_INVALID, "not device");
    assert_fails(pin_copy_to_host(block, device + 2 * MIB - 1, 2, NULL), PIN_ERR_INVALID, "small");
    assert_int_equal(cudaGetLastError(), cudaSuccess);
    assert_ok(pin_free(block));
    assert_int_equal(stats_of(pool).pending_bytes, 0);
    end_pool(pool);
    device_free(device);
}

TEST_MAIN(RUN(a_freed_block_keeps_its_bytes_until_its_upload_ends),
          RUN(also_when_the_copy_starts_inside_the_block),
          RUN(a_download_in_flight_lands_in_no_other_block), RUN(reuse_waits_for_every_stream),
          RUN(a_stream_may_be_destroyed_under_its_fence), RUN(a_held_stream_delays_no_other),
          RUN(wait_covers_the_callers_own_copies_and_times_out),
          RUN(at_the_limit_an_allocation_waits_for_pending_blocks),
          RUN(a_segment_is_not_released_for_a_request_that_a_returning_block_serves),
          RUN(an_expandable_segment_grows_and_shrinks_beside_a_held_stream),
          RUN(destroy_waits_for_pending_blocks),
          RUN(a_copy_that_the_driver_refuses_leaves_no_fence))
