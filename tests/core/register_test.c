#include "support/testing.h"

#include <sys/mman.h>
#include <unistd.h>

static char *map(size_t bytes, int flags) {
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
    REQUIRE(memory != MAP_FAILED);
    return memory;
}

static bool on_host(void) {
    return strcmp(device_backend, "host") == 0;
}

static void assert_uploads(const char *range, size_t bytes, uint64_t pattern) {
    void *device = device_alloc(bytes);
    assert_ok(pin_copy_to_device(device, range, bytes, NULL));
    assert_ok(pin_wait(range, -1));
    assert_true(device_has_pattern(device, bytes, pattern));
    device_free(device);
}

TEST(an_unaligned_range_becomes_a_block_to_the_byte) {
    size_t page = (size_t)getpagesize();
    for (int shared = 0; shared < 2; shared++) {
        pin_pool *pool = new_pool(NULL);
        char *memory = map(MIB, shared ? MAP_SHARED : MAP_PRIVATE);
        char *range = memory + page - 3;
        size_t bytes = 2 * page + 7;
        fill_pattern(range, bytes, 1);
        assert_ok(pin_register(pool, range, bytes));
        assert_int_equal(stats_of(pool).adopted_bytes, 4 * page);
        assert_int_equal(stats_of(pool).pinned_bytes, 4 * page);
        audit_pool(pool);

        pin_block info = PIN_BLOCK_INIT;
        assert_ok(pin_block_info(range + bytes - 1, &info));
        assert_true(info.base == range && info.size == bytes && (info.pinned || on_host()));
        assert_fails(pin_fence(range - 1, NULL), PIN_ERR_UNKNOWN_POINTER, "");
        assert_fails(pin_fence(range + bytes, NULL), PIN_ERR_UNKNOWN_POINTER, "");
        assert_fails(pin_free(range), PIN_ERR_INVALID, "pin_unregister");
        assert_fails(pin_unregister(range + 1), PIN_ERR_UNKNOWN_POINTER, "not the start");
        assert_fails(pin_pool_destroy(pool), PIN_ERR_BUSY, "registered");
        assert_uploads(range, bytes, 1);

        assert_ok(pin_unregister(range));
        assert_fails(pin_unregister(range), PIN_ERR_UNKNOWN_POINTER, "not the start");
        assert_true(has_pattern(range, bytes, 1));
        assert_int_equal(stats_of(pool).pinned_bytes, 0);
        end_pool(pool);
        munmap(memory, MIB);
    }
}

TEST(ranges_may_share_a_page_and_leave_in_any_order) {
    char *memory = map(MIB, MAP_PRIVATE);
    uint64_t before = process_status("VmLck");
    for (size_t leaving = 0; leaving < 2; leaving++) {
        for (size_t i = 0; i < 2; i++) {
            fill_pattern(memory + i * 1000, 1000, i);
            assert_ok(pin_register(NULL, memory + i * 1000, 1000));
        }
        uint64_t with_both = process_status("VmLck");
        assert_fails(pin_copy_to_device(memory, memory, 2000, NULL), PIN_ERR_INVALID, "runs off");
        assert_ok(pin_unregister(memory + leaving * 1000));
        assert_int_equal(process_status("VmLck"), with_both);
        assert_uploads(memory + (1 - leaving) * 1000, 1000, 1 - leaving);
        assert_ok(pin_unregister(memory + (1 - leaving) * 1000));
        assert_int_equal(process_status("VmLck"), before);
    }
    munmap(memory, MIB);
}

TEST(a_repeat_or_an_overlap_is_refused_and_changes_nothing) {
    pin_pool *pool = new_pool(NULL);
    char *memory = map(4 * MIB, MAP_PRIVATE);
    char *range = memory + MIB;
    fill_pattern(range, MIB, 2);
    assert_ok(pin_register(pool, range, MIB));
    assert_fails(pin_register(pool, range, MIB), PIN_ERR_BUSY, "already registered");
    assert_fails(pin_register(pool, range + MIB / 2, MIB), PIN_ERR_BUSY, "already registered");
    assert_fails(pin_register(NULL, memory, 3 * MIB), PIN_ERR_BUSY, "already registered");
    void *block = new_block(pool, 100);
    assert_fails(pin_register(NULL, block, 100), PIN_ERR_BUSY, "a pool's own");
    assert_fails(pin_unregister(block), PIN_ERR_UNKNOWN_POINTER, "not the start");
    assert_ok(pin_free(block));
    assert_int_equal(stats_of(pool).adopted_bytes, MIB);
    assert_uploads(range, MIB, 2);
    assert_ok(pin_unregister(range));
    end_pool(pool);
    munmap(memory, 4 * MIB);
}

TEST(read_only_memory_uploads_and_takes_no_download) {
    char *memory = map(MIB, MAP_PRIVATE);
    fill_pattern(memory, MIB, 3);
    assert_int_equal(mprotect(memory + MIB / 2, MIB / 2, PROT_READ), 0);
    assert_ok(pin_register(NULL, memory, MIB));
    assert_uploads(memory, MIB, 3);
    assert_fails(pin_copy_to_host(memory, memory, 1, NULL), PIN_ERR_INVALID, "read-only");
    assert_ok(pin_unregister(memory));
    munmap(memory, MIB);
}

TEST(bad_ranges_are_refused) {
    char *memory = map(3 * MIB, MAP_PRIVATE);
    assert_fails(pin_register(NULL, NULL, 1), PIN_ERR_INVALID, "null or empty");
    assert_fails(pin_register(NULL, memory, 0), PIN_ERR_INVALID, "null or empty");
    assert_fails(pin_register(NULL, memory, SIZE_MAX), PIN_ERR_OVERFLOW, "address space");
    assert_fails(pin_unregister(NULL), PIN_ERR_UNKNOWN_POINTER, "not the start");
    assert_int_equal(mprotect(memory + MIB, MIB, PROT_NONE), 0);
    assert_fails(pin_register(NULL, memory, MIB + 1), PIN_ERR_INVALID, "not readable");
    munmap(memory + MIB, MIB);
    assert_fails(pin_register(NULL, memory, 3 * MIB), PIN_ERR_INVALID, "not mapped");
    munmap(memory, MIB);
    munmap(memory + 2 * MIB, MIB);
}

TEST(ranges_count_against_the_limit_and_cached_memory_makes_way) {
    pin_pool *pool = new_pool("limit=8MiB");
    char *memory = map(9 * MIB, MAP_PRIVATE);
    void *block = NULL;
    assert_ok(pin_free(new_block(pool, 6 * MIB)));
    assert_fails(pin_register(pool, memory, 9 * MIB), PIN_ERR_OUT_OF_MEMORY, "limit");
    assert_ok(pin_register(pool, memory, 6 * MIB));
    assert_fails(pin_alloc(pool, 3 * MIB, &block), PIN_ERR_OUT_OF_MEMORY, "limit");
    assert_ok(pin_unregister(memory));
    assert_ok(pin_free(new_block(pool, 8 * MIB)));
    assert_int_equal(stats_of(pool).peak_pinned_bytes, 8 * MIB);
    end_pool(pool);
    munmap(memory, 9 * MIB);
}

TEST(unregistering_waits_for_the_ranges_copies) {
    char *memory = map(8 * MIB, MAP_PRIVATE);
    void *device = device_alloc(8 * MIB);
    pin_stream stream = stream_create();
    fill_pattern(memory, 8 * MIB, 4);
    assert_ok(pin_register(NULL, memory, 8 * MIB));
    assert_ok(pin_copy_to_device(device, memory, 8 * MIB, stream));
    assert_ok(pin_unregister(memory));
    memset(memory, 0, 8 * MIB);
    munmap(memory, 8 * MIB);
    stream_sync(stream);
    assert_true(device_has_pattern(device, 8 * MIB, 4));
    stream_destroy(stream);
    device_free(device);
}

TEST_MAIN(RUN(an_unaligned_range_becomes_a_block_to_the_byte),
          RUN(ranges_may_share_a_page_and_leave_in_any_order),
          RUN(a_repeat_or_an_overlap_is_refused_and_changes_nothing),
          RUN(read_only_memory_uploads_and_takes_no_download), RUN(bad_ranges_are_refused),
          RUN(ranges_count_against_the_limit_and_cached_memory_makes_way),
          RUN(unregistering_waits_for_the_ranges_copies))
