/* Growth, the limit, trimming and the end of a pool. */
#include "support/testing.h"

#include <stdatomic.h>

static void touch_and_free(pin_pool *pool, size_t bytes) {
    assert_ok(pin_free(new_block(pool, bytes)));
}

TEST(a_first_large_request_pins_little_more_and_is_reused) {
    pin_pool *pool = new_pool(NULL);
    touch_and_free(pool, 135790592);
    assert_in_range(stats_of(pool).pinned_bytes, 135790592, 135790592 + 2 * MIB);
    touch_and_free(pool, 135790592);
    assert_int_equal(stats_of(pool).pin_calls, 1);
    end_pool(pool);
}

TEST(freed_neighbours_merge) {
    pin_pool *pool = new_pool(NULL);
    touch_and_free(pool, 24 * MIB);
    void *parts[6];
    for (size_t i = 0; i < 6; i++) {
        parts[i] = new_block(pool, 4 * MIB);
    }
    for (size_t i = 0; i < 6; i++) {
        assert_ok(pin_free(parts[i * 5 % 6]));
    }
    touch_and_free(pool, 24 * MIB);
    assert_int_equal(stats_of(pool).pin_calls, 1);
    end_pool(pool);
}

TEST(a_small_block_does_not_hold_a_large_segment) {
    pin_pool *pool = new_pool(NULL);
    touch_and_free(pool, 32 * MIB);
    void *small = new_block(pool, 100);
    assert_ok(pin_pool_trim(pool, 0));
    assert_int_equal(stats_of(pool).pinned_bytes, 2 * MIB);
    assert_ok(pin_free(small));
    end_pool(pool);
}

TEST(growing_sizes_pin_seldom_and_hold_little) {
    pin_pool *pool = new_pool(NULL);
    for (size_t bytes = MIB; bytes <= 96 * MIB; bytes += 64 * KIB) {
        touch_and_free(pool, bytes);
        assert_true(stats_of(pool).pinned_bytes <= bytes * 3 / 2 + 4 * MIB);
    }
    assert_in_range(stats_of(pool).pin_calls, 1, 20);
    end_pool(pool);
}

TEST(batches_of_varying_size_stop_pinning) {
    pin_pool *pool = new_pool(NULL);
    uint64_t seed = 1;
    uint64_t early_pins = 0;
    for (int round = 0; round < 1000; round++) {
        early_pins = round == 500 ? stats_of(pool).pin_calls : early_pins;
        void *blocks[3];
        size_t in_flight = 1 + random_below(&seed, 3);
        for (size_t i = 0; i < in_flight; i++) {
            blocks[i] = new_block(pool, 9 * MIB + random_below(&seed, 18 * MIB));
        }
        for (size_t i = 0; i < in_flight; i++) {
            assert_ok(pin_free(blocks[i]));
        }
    }
    assert_in_range(early_pins, 3, 16);
    assert_int_equal(stats_of(pool).pin_calls, early_pins);
    end_pool(pool);
}

TEST(with_manual_release_an_allocation_never_unpins) {
    pin_pool *pool = new_pool("release=manual,limit=64MiB");
    void *block = NULL;
    touch_and_free(pool, 16 * MIB);
    touch_and_free(pool, 24 * MIB);
    assert_fails(pin_alloc(pool, 48 * MIB, &block), PIN_ERR_OUT_OF_MEMORY, "limit");
    assert_int_equal(stats_of(pool).unpin_calls, 0);
    assert_ok(pin_pool_trim(pool, 0));
    touch_and_free(pool, 48 * MIB);
    end_pool(pool);
}

TEST(a_full_pool_with_nothing_pending_fails_without_waiting) {
    pin_pool *pool = new_pool("limit=64MiB,wait=forever");
    void *blocks[64];
    for (size_t i = 0; i < 64; i++) {
        blocks[i] = new_block(pool, MIB);
    }
    void *extra = &extra;
    assert_fails(pin_alloc(pool, MIB, &extra), PIN_ERR_OUT_OF_MEMORY, "64 MiB");
    assert_null(extra);
    for (size_t i = 0; i < 64; i++) {
        assert_ok(pin_free(blocks[i]));
    }
    touch_and_free(pool, 64 * MIB);
    assert_int_equal(stats_of(pool).peak_pinned_bytes, 64 * MIB);
    end_pool(pool);
}

TEST(blocks_that_add_up_to_the_limit_fit) {
    pin_pool *pool = new_pool("limit=10MiB");
    void *first = new_block(pool, 5 * MIB);
    touch_and_free(pool, 5 * MIB);
    assert_ok(pin_free(first));
    end_pool(pool);
}

TEST(at_the_limit_a_large_segment_serves_small_blocks_too) {
    pin_pool *pool = new_pool("limit=64MiB");
    touch_and_free(pool, 64 * MIB);
    void *large = new_block(pool, 40 * MIB);
    touch_and_free(pool, 100);
    assert_ok(pin_free(large));
    end_pool(pool);
}

typedef struct idler {
    pin_pool *pool;
    atomic_int stage;
} idler;

static void *fill_cache_then_idle(void *argument) {
    idler *idle = argument;
    void *blocks[64];
    for (size_t i = 0; i < 64; i++) {
        blocks[i] = new_block(idle->pool, MIB);
    }
    /* In this order the few that stay cached lie in different segments. */
    for (size_t i = 0; i < 64; i++) {
        REQUIRE(pin_free(blocks[i % 8 * 8 + i / 8]) == PIN_OK);
    }
    REQUIRE(pin_free(new_block(idle->pool, 64)) == PIN_OK);
    idle->stage = 1;
    while (idle->stage == 1) {
        sleep_ms(1);
    }
    return NULL;
}

TEST(another_threads_cache_gives_way_to_a_miss_and_to_trim) {
    for (int trim = 0; trim < 2; trim++) {
        idler idle = {.pool = new_pool("limit=64MiB")};
        pthread_t thread = start_thread(fill_cache_then_idle, &idle);
        assert_eventually(idle.stage == 1);
        if (trim) {
            assert_ok(pin_pool_trim(idle.pool, 0));
            assert_int_equal(stats_of(idle.pool).pinned_bytes, 0);
        } else {
            touch_and_free(idle.pool, 48 * MIB);
        }
        /* The thread outlives the pool, with a cache of it. */
        end_pool(idle.pool);
        idle.stage = 2;
        join_thread(thread);
    }
}

TEST(trim_keeps_what_it_is_told_to) {
    pin_pool *pool = new_pool("limit=512MiB");
    void *blocks[4];
    for (size_t i = 0; i < 4; i++) {
        blocks[i] = new_block(pool, 10 * MIB);
    }
    for (size_t i = 1; i < 4; i++) {
        assert_ok(pin_free(blocks[i]));
    }
    assert_ok(pin_pool_trim(pool, 25 * MIB));
    assert_int_equal(stats_of(pool).cached_bytes, 20 * MIB);
    assert_ok(pin_pool_configure(pool, "limit=1MiB"));
    assert_int_equal(stats_of(pool).pinned_bytes, 10 * MIB);
    assert_ok(pin_free(blocks[0]));
    end_pool(pool);
}

TEST(destroy_refuses_what_it_must_not_destroy) {
    pin_pool *pool = new_pool(NULL);
    void *block = new_block(pool, 3000);
    assert_fails(pin_pool_destroy(pool), PIN_ERR_BUSY, "2.93 KiB");
    touch_and_free(pool, 1);
    assert_ok(pin_free(block));
    end_pool(pool);
    assert_fails(pin_pool_destroy(pool), PIN_ERR_INVALID, "already destroyed");
    assert_fails(pin_pool_destroy(NULL), PIN_ERR_INVALID, "default pool");
    assert_fails(pin_free(block), PIN_ERR_UNKNOWN_POINTER, "no live block");
    assert_fails(pin_pool_create(NULL, NULL), PIN_ERR_INVALID, "`out`");
    assert_fails(pin_pool_stats(NULL, NULL), PIN_ERR_INVALID, "`out`");
}

TEST(the_version_is_the_headers) {
    char expected[32];
    snprintf(expected, sizeof expected, "%d.%d.%d", PIN_VERSION_MAJOR, PIN_VERSION_MINOR,
             PIN_VERSION_PATCH);
    assert_string_equal(pin_version(), expected);
    assert_string_equal(pin_status_name(PIN_ERR_IO), "PIN_ERR_IO");
    assert_string_equal(pin_status_name((pin_status)-1), "unknown pin_status");
}

TEST_MAIN(RUN(a_first_large_request_pins_little_more_and_is_reused), RUN(freed_neighbours_merge),
          RUN(a_small_block_does_not_hold_a_large_segment),
          RUN(growing_sizes_pin_seldom_and_hold_little), RUN(batches_of_varying_size_stop_pinning),
          RUN(with_manual_release_an_allocation_never_unpins),
          RUN(a_full_pool_with_nothing_pending_fails_without_waiting),
          RUN(blocks_that_add_up_to_the_limit_fit),
          RUN(at_the_limit_a_large_segment_serves_small_blocks_too),
          RUN(another_threads_cache_gives_way_to_a_miss_and_to_trim),
          RUN(trim_keeps_what_it_is_told_to), RUN(destroy_refuses_what_it_must_not_destroy),
          RUN(the_version_is_the_headers))
