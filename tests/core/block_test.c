#include "support/testing.h"

#include <unistd.h>

static pin_block info_of(const void *pointer) {
    pin_block info = PIN_BLOCK_INIT;
    assert_ok(pin_block_info(pointer, &info));
    return info;
}

TEST(blocks_are_aligned_and_found_from_any_byte) {
    pin_pool *pool = new_pool(NULL);
    static const size_t sizes[] = {1, 64, 65, 4097, 64 * KIB - 1, 64 * KIB, MIB + 1, 9 * MIB};
    char *blocks[PIN_COUNT_OF(sizes)];
    for (size_t i = 0; i < PIN_COUNT_OF(sizes); i++) {
        blocks[i] = new_block(pool, sizes[i]);
        assert_int_equal((uintptr_t)blocks[i] % (sizes[i] >= 64 * KIB ? (size_t)getpagesize() : 64),
                         0);
        fill_pattern(blocks[i], sizes[i], i);
    }
    for (size_t i = 0; i < PIN_COUNT_OF(sizes); i++) {
        pin_block info = info_of(blocks[i] + sizes[i] - 1);
        assert_ptr_equal(info.base, blocks[i]);
        assert_ptr_equal(info.pool, pool);
        assert_non_null(info.device_address);
        assert_int_equal(info.size, sizes[i]);
        assert_in_range(info.footprint, sizes[i], sizes[i] + pin_max(sizes[i] / 8, 64));
        assert_int_equal(pin_is_pinned(blocks[i], sizes[i]), info.pinned);
        assert_false(pin_is_pinned(blocks[i], sizes[i] + 1));
        assert_false(pin_is_pinned(blocks[i], SIZE_MAX));
        assert_true(info.pinned || strcmp(device_backend, "host") == 0);
        assert_true(has_pattern(blocks[i], sizes[i], i));
        assert_ok(pin_free(blocks[i]));
        assert_false(pin_is_pinned(blocks[i], 1));
    }
    end_pool(pool);
}

TEST(any_power_of_two_aligns) {
    pin_pool *pool = new_pool(NULL);
    void *spacer = new_block(pool, 64);
    for (size_t alignment = 1; alignment <= 16 * MIB; alignment *= 2) {
        assert_ok(pin_free(new_block(pool, 100)));
        void *block = NULL;
        assert_ok(pin_alloc_aligned(pool, 100, alignment, &block));
        assert_int_equal((uintptr_t)block % pin_max(alignment, 64), 0);
        assert_ok(pin_free(block));
    }
    assert_ok(pin_free(spacer));
    end_pool(pool);
}

TEST(nothing_is_fine) {
    void *block = &block;
    assert_ok(pin_alloc(NULL, 0, &block));
    assert_null(block);
    assert_ok(pin_free(NULL));
    assert_ok(pin_free_after(NULL, NULL));
    assert_ok(pin_copy_to_device(NULL, NULL, 0, NULL));
    assert_false(pin_is_pinned(NULL, 0));
}

TEST(bad_requests_leave_the_output_null) {
    void *block = &block;
    assert_fails(pin_alloc(NULL, 1, NULL), PIN_ERR_INVALID, "`out` is NULL");
    assert_fails(pin_alloc(NULL, SIZE_MAX, &block), PIN_ERR_OVERFLOW, "18446744073709551615");
    assert_null(block);
    assert_fails(pin_alloc(NULL, (size_t)1 << 59, &block), PIN_ERR_OUT_OF_MEMORY, "512 PiB");
    block = &block;
    assert_fails(pin_alloc_aligned(NULL, 1, 48, &block), PIN_ERR_INVALID, "48");
    assert_null(block);
    assert_fails(pin_alloc_aligned(NULL, 1, 0, &block), PIN_ERR_INVALID, "power of two");
    assert_fails(pin_alloc_aligned(NULL, 1, (size_t)1 << 63, &block), PIN_ERR_OVERFLOW, "aligned");
    assert_fails(pin_alloc_aligned(NULL, 1, (size_t)1 << 59, &block), PIN_ERR_OUT_OF_MEMORY, "");
    audit_pool(NULL);
}

TEST(only_the_start_of_a_live_block_can_be_freed) {
    pin_pool *pool = new_pool(NULL);
    for (size_t bytes = 128; bytes <= 32 * MIB; bytes *= 8) {
        char *block = new_block(pool, bytes);
        assert_fails(pin_free(block + 64), PIN_ERR_UNKNOWN_POINTER, "64 bytes inside");
        assert_fails(pin_free_after(block + 1, NULL), PIN_ERR_UNKNOWN_POINTER, "inside");
        assert_ok(pin_free(block));
        assert_fails(pin_free(block), PIN_ERR_UNKNOWN_POINTER, "already freed");
        assert_fails(pin_fence(block, NULL), PIN_ERR_UNKNOWN_POINTER, "already freed");
        assert_fails(pin_wait(block, 0), PIN_ERR_UNKNOWN_POINTER, "already freed");
        void *first = new_block(pool, bytes);
        void *second = new_block(pool, bytes);
        assert_ptr_not_equal(first, second);
        assert_ok(pin_free(first));
        assert_ok(pin_free(second));
    }
    int foreign = 0;
    pin_block info = PIN_BLOCK_INIT;
    info.base = &foreign;
    assert_fails(pin_free(&foreign), PIN_ERR_UNKNOWN_POINTER, "did not come from");
    assert_fails(pin_block_info(&foreign, &info), PIN_ERR_UNKNOWN_POINTER, "no live block");
    assert_null(info.base);
    end_pool(pool);
}

TEST(copies_go_both_ways_and_stay_within_their_block) {
    pin_pool *pool = new_pool(NULL);
    pin_stream stream = stream_create();
    char *device = device_alloc(2000);
    char *up = new_block(pool, 1000);
    char *down = new_block(pool, 1000);
    char foreign[8];
    assert_fails(pin_copy_to_device(device, up, 1001, stream), PIN_ERR_INVALID, "1001 bytes");
    assert_fails(pin_copy_to_host(down + 999, device, 2, stream), PIN_ERR_INVALID, "offset 999");
    assert_fails(pin_copy_to_device(device, up + 1, SIZE_MAX, stream), PIN_ERR_INVALID, "runs off");
    assert_fails(pin_copy_to_device(NULL, up, 1, stream), PIN_ERR_INVALID, "`device` is NULL");
    assert_fails(pin_copy_to_host(NULL, device, 1, stream), PIN_ERR_INVALID, "`host` is NULL");
    assert_fails(pin_copy_to_host(foreign, device, 8, stream), PIN_ERR_UNKNOWN_POINTER, "no live");
    assert_fails(pin_wait(up, -2), PIN_ERR_INVALID, "-2");

    fill_pattern(up + 100, 900, 7);
    assert_ok(pin_copy_to_device(device, up + 100, 900, stream));
    assert_ok(pin_free(up));
    assert_ok(pin_copy_to_host(down + 1, device, 900, stream));
    assert_ok(pin_wait(down + 999, -1));
    assert_true(has_pattern(down + 1, 900, 7));
    assert_ok(pin_free_after(down, NULL));
    end_pool(pool);
    stream_destroy(stream);
    device_free(device);
}

TEST(structs_from_other_releases_are_neither_overrun_nor_misread) {
    void *block = new_block(NULL, 10);
    struct {
        pin_block info;
        uint64_t tail;
    } newer = {PIN_BLOCK_INIT, 0};
    newer.info.struct_size = sizeof newer;
    assert_ok(pin_block_info(block, &newer.info));
    assert_int_equal(newer.info.size, 10);
    newer.tail = 1;
    assert_fails(pin_block_info(block, &newer.info), PIN_ERR_INVALID, "newer library");

    pin_block older = {.struct_size = offsetof(pin_block, size), .size = 42};
    assert_ok(pin_block_info(block, &older));
    assert_ptr_equal(older.base, block);
    assert_int_equal(older.size, 42);
    older.struct_size = 0;
    assert_fails(pin_block_info(block, &older), PIN_ERR_INVALID, "_INIT");
    assert_ok(pin_free(block));
}

TEST_MAIN(RUN(blocks_are_aligned_and_found_from_any_byte), RUN(any_power_of_two_aligns),
          RUN(nothing_is_fine), RUN(bad_requests_leave_the_output_null),
          RUN(only_the_start_of_a_live_block_can_be_freed),
          RUN(copies_go_both_ways_and_stay_within_their_block),
          RUN(structs_from_other_releases_are_neither_overrun_nor_misread))
