#include "os/access.h"
#include "support/testing.h"

#define OPTIONS "expandable=on,limit=256MiB"

TEST(a_growing_block_stays_in_place_and_holds_little_more) {
    pin_pool *pool = new_pool(OPTIONS);
    void *first = NULL;
    for (size_t bytes = 3 * MIB; bytes <= 160 * MIB; bytes += 300 * KIB) {
        void *block = new_block(pool, bytes);
        first = first != NULL ? first : block;
        assert_ptr_equal(block, first);
        assert_true(stats_of(pool).pinned_bytes <= bytes + bytes / 10 + 2 * MIB);
        assert_ok(pin_free(block));
    }
    assert_int_equal(stats_of(pool).unpin_calls, 0);
    end_pool(pool);
}

TEST(one_copy_spans_many_pieces_both_ways) {
    size_t bytes = 50 * MIB + 5;
    pin_pool *pool = new_pool(OPTIONS);
    void *device = device_alloc(bytes);
    void *small = new_block(pool, 100);
    void *block = new_block(pool, bytes);
    assert_true(pin_is_pinned(block, bytes) || strcmp(device_backend, "host") == 0);
    fill_pattern(block, bytes, 1);
    assert_ok(pin_copy_to_device(device, block, bytes, NULL));
    assert_ok(pin_wait(block, -1));
    assert_ok(pin_copy_to_host(memset(block, 0, bytes), device, bytes, NULL));
    assert_ok(pin_wait(block, -1));
    assert_true(has_pattern(block, bytes, 1));
    assert_ok(pin_free(block));
    assert_ok(pin_free(small));
    end_pool(pool);
    device_free(device);
}

TEST(a_hole_in_the_middle_is_returned_and_filled_again) {
    pin_pool *pool = new_pool(OPTIONS);
    char *blocks[3];
    for (size_t i = 0; i < 3; i++) {
        blocks[i] = new_block(pool, i == 1 ? 64 * MIB : MIB);
        fill_pattern(blocks[i], MIB, i);
    }
    assert_ok(pin_free(blocks[1]));
    assert_ok(pin_pool_trim(pool, 0));
    assert_in_range(stats_of(pool).pinned_bytes, 2 * MIB, 18 * MIB);
    audit_pool(pool);
    assert_ptr_equal(new_block(pool, 64 * MIB), blocks[1]);
    memset(blocks[1], 0xee, 64 * MIB);
    assert_true(has_pattern(blocks[0], MIB, 0) && has_pattern(blocks[2], MIB, 2));
    for (size_t i = 0; i < 3; i++) {
        assert_ok(pin_free(blocks[i]));
    }
    assert_ok(pin_pool_trim(pool, 0));
    assert_int_equal(stats_of(pool).pinned_bytes, 0);
    end_pool(pool);
}

TEST(at_the_limit_scattered_free_memory_moves_to_where_it_is_needed) {
    pin_pool *pool = new_pool("expandable=on,limit=32MiB");
    void *blocks[8];
    for (size_t i = 0; i < 8; i++) {
        blocks[i] = new_block(pool, 4 * MIB);
    }
    for (size_t i = 0; i < 8; i += 2) {
        assert_ok(pin_free(blocks[i]));
    }
    assert_ok(pin_free(new_block(pool, 16 * MIB)));
    assert_int_equal(stats_of(pool).peak_pinned_bytes, 32 * MIB);
    for (size_t i = 1; i < 8; i += 2) {
        assert_ok(pin_free(blocks[i]));
    }
    end_pool(pool);
}

TEST(a_limit_below_a_piece_or_raised_past_the_range_still_serves) {
    pin_pool *pool = new_pool("expandable=on,limit=1MiB");
    assert_ok(pin_free(new_block(pool, MIB)));
    assert_ok(pin_pool_configure(pool, "limit=64MiB"));
    assert_ok(pin_free(new_block(pool, 40 * MIB)));
    end_pool(pool);
}

static void free_and_map_anew(void *block) {
    REQUIRE(pin_access_to(block, 1) == PIN_ACCESS_NONE && pin_free(block) == PIN_OK);
    pin_pool *pool = new_pool("backend=host,threads=1," OPTIONS);
    REQUIRE(pin_free(memset(new_block(pool, MIB), 1, MIB)) == PIN_OK);
    end_pool(pool);
}

TEST(a_forked_child_cannot_touch_the_pieces) {
    pin_pool *pool = new_pool("threads=1," OPTIONS);
    void *block = new_block(pool, 20 * MIB);
    fill_pattern(block, 20 * MIB, 2);
    assert_int_equal(run_in_child(free_and_map_anew, block), 0);
    assert_true(has_pattern(block, 20 * MIB, 2));
    assert_ok(pin_free(block));
    end_pool(pool);
}

TEST_MAIN(RUN(a_growing_block_stays_in_place_and_holds_little_more),
          RUN(one_copy_spans_many_pieces_both_ways),
          RUN(a_hole_in_the_middle_is_returned_and_filled_again),
          RUN(at_the_limit_scattered_free_memory_moves_to_where_it_is_needed),
          RUN(a_limit_below_a_piece_or_raised_past_the_range_still_serves),
          RUN(a_forked_child_cannot_touch_the_pieces))
