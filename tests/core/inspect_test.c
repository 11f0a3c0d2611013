/* Counters, tags, snapshots and the leak check. */
#include "support/testing.h"

#include <inttypes.h>

TEST(peaks_and_counters_can_be_reset) {
    pin_pool *pool = new_pool("limit=64MiB");
    void *block = NULL;
    for (int i = 0; i < 5; i++) {
        assert_ok(pin_free(new_block(pool, MIB)));
    }
    assert_ok(pin_free(new_block(pool, 20 * MIB)));
    assert_fails(pin_alloc(pool, GIB, &block), PIN_ERR_OUT_OF_MEMORY, "");
    pin_stats stats = stats_of(pool);
    assert_true(stats.allocations == 6 && stats.misses == 3 && stats.failures == 1);
    assert_int_equal(stats.peak_used_bytes, 20 * MIB);

    assert_ok(pin_pool_trim(pool, 0));
    assert_ok(pin_pool_reset_stats(pool));
    assert_ok(pin_free(new_block(pool, 64)));
    stats = stats_of(pool);
    assert_true(stats.allocations == 1 && stats.misses == 1 && stats.failures == 0);
    assert_true(stats.pin_calls == 1 && stats.unpin_calls == 0);
    assert_true(stats.peak_pinned_bytes == 2 * MIB && stats.peak_used_bytes == 64);
    end_pool(pool);
}

/* Each block is on a line of its own. */
static uint64_t sum_of(const char *json, const char *use, const char *key) {
    char wanted[64];
    uint64_t sum = 0;
    snprintf(wanted, sizeof wanted, "\"state\": \"%s\"", use);
    for (const char *at = strstr(json, wanted); at != NULL; at = strstr(at + 1, wanted)) {
        const char *line = memrchr(json, '\n', (size_t)(at - json));
        sum += strtoull(strstr(line, key) + strlen(key) + 2, NULL, 10);
    }
    return sum;
}

static void assert_sums_equal_stats(pin_pool *pool) {
    char *json = NULL;
    char pinned[64];
    assert_ok(pin_pool_snapshot(pool, &json));
    pin_stats stats = stats_of(pool);
    assert_int_equal(sum_of(json, "live", "size"), stats.live_bytes);
    assert_int_equal(sum_of(json, "live", "requested"), stats.requested_bytes);
    assert_int_equal(sum_of(json, "cached", "size"), stats.cached_bytes);
    assert_int_equal(sum_of(json, "adopted", "size"), stats.adopted_bytes);
    assert_int_equal(sum_of(json, "graph", "size"), stats.graph_bytes);
    assert_int_equal(sum_of(json, "graph", "size") + sum_of(json, "pending", "size"),
                     stats.pending_bytes);
    snprintf(pinned, sizeof pinned, "{\"pinned_bytes\": %" PRIu64 ",", stats.pinned_bytes);
    assert_non_null(strstr(json, pinned));
    free(json);
}

TEST(a_snapshots_sums_equal_the_statistics) {
    static char own[5000];
    static const char *const kinds[] = {"reserve=1MiB", "expandable=on,limit=256MiB"};
    for (uint64_t seed = 0; seed < 2; seed++) {
        uint64_t random = seed;
        pin_pool *pool = new_pool(kinds[seed]);
        pin_group *group = NULL;
        void *blocks[30] = {NULL};
        assert_ok(pin_group_create(&group));
        assert_ok(pin_register(pool, own, sizeof own));
        for (int step = 0; step < 200; step++) {
            void **block = &blocks[random_below(&random, 30)];
            if (*block != NULL && step % 20 == 0) {
                assert_ok(pin_group_hold(group, *block));
            }
            assert_ok(pin_free(*block));
            *block = new_block(pool, random_size(&random, 9 * MIB));
            assert_sums_equal_stats(pool);
        }
        for (size_t i = 0; i < 30; i++) {
            assert_ok(pin_free(blocks[i]));
        }
        pin_group_release(group);
        assert_ok(pin_unregister(own));
        end_pool(pool);
    }
}

TEST(tags_stay_text_whatever_bytes_they_hold) {
    static const char *const cases[][2] = {
        {"kv cache", "\"tag\": \"kv cache\"}"},
        {"\"}],\\\n\x7f", "\"tag\": \"\\\"}],\\\\\\u000a\\u007f\"}"},
        {"\xc3\xa9\xf0\x9f\x98\x80", "\"tag\": \"\xc3\xa9\xf0\x9f\x98\x80\"}"},
        {"\xff\x80\xc0\xaf\xed\xa0\x80\xe2\x82",
         "\"\\\\xff\\\\x80\\\\xc0\\\\xaf\\\\xed\\\\xa0\\\\x80\\\\xe2\\\\x82\"}"},
        {"", "\"requested\": 10}"},
    };
    pin_pool *pool = new_pool(NULL);
    for (size_t i = 0; i < PIN_COUNT_OF(cases); i++) {
        char *json = NULL;
        assert_ok(pin_set_tag(cases[i][0]));
        void *block = new_block(pool, 10);
        assert_ok(pin_set_tag(NULL));
        assert_ok(pin_pool_snapshot(pool, &json));
        assert_non_null(strstr(json, cases[i][1]));
        free(json);
        assert_ok(pin_free(block));
    }
    char too_long[257] = "";
    memset(too_long, 'x', 256);
    assert_fails(pin_set_tag(too_long), PIN_ERR_INVALID, "255 bytes");
    assert_fails(pin_pool_snapshot(pool, NULL), PIN_ERR_INVALID, "`json`");
    end_pool(pool);
}

static void *allocate_untagged(void *block) {
    *(void **)block = new_block(NULL, 7);
    return NULL;
}

TEST(the_leak_check_reports_new_blocks_by_size_and_tag) {
    pin_leak_check *outer = NULL;
    pin_leak_check *inner = NULL;
    pin_leaks leaks = PIN_LEAKS_INIT;
    void *blocks[5] = {new_block(NULL, 100), new_block(NULL, 100)};
    assert_ok(pin_leak_check_begin(&outer));
    assert_ok(pin_set_tag("logits"));
    assert_ok(pin_free(blocks[1]));
    assert_ptr_equal(new_block(NULL, 100), blocks[1]);
    blocks[2] = new_block(NULL, 100);
    join_thread(start_thread(allocate_untagged, &blocks[3]));
    assert_ok(pin_free_after(new_block(NULL, 50), NULL));
    assert_ok(pin_set_tag(NULL));

    assert_ok(pin_leak_check_begin(&inner));
    blocks[4] = new_block(NULL, 3000);
    assert_ok(pin_leak_check_end(inner, &leaks));
    assert_true(leaks.blocks == 1 && leaks.bytes == 3000);
    free(leaks.report);

    assert_ok(pin_leak_check_end(outer, &leaks));
    assert_non_null(strstr(leaks.report, "4 blocks leaked, 3.13 KiB in all\n"
                                         "  1 of 3000 bytes\n"
                                         "  2 of 100 bytes, tag \"logits\"\n"
                                         "  1 of 7 bytes\n"));
    free(leaks.report);
    for (size_t i = 0; i < 5; i++) {
        assert_ok(pin_free(blocks[i]));
    }
    assert_fails(pin_leak_check_end(NULL, &leaks), PIN_ERR_INVALID, "`check`");
}

TEST(the_leak_check_sees_device_memory_fall) {
    pin_leak_check *check = NULL;
    pin_leaks leaks = PIN_LEAKS_INIT;
    stats_of(NULL);
    assert_ok(pin_leak_check_begin(&check));
    void *device = device_alloc(64 * MIB);
    assert_ok(pin_leak_check_end(check, &leaks));
    bool has_gpu = strcmp(device_backend, "cuda") == 0;
    assert_int_equal(leaks.device_bytes, has_gpu ? 64 * MIB : 0);
    assert_int_equal(strstr(leaks.report, "fell by 64 MiB") != NULL, has_gpu);
    free(leaks.report);
    device_free(device);
}

TEST_MAIN(RUN(peaks_and_counters_can_be_reset), RUN(a_snapshots_sums_equal_the_statistics),
          RUN(tags_stay_text_whatever_bytes_they_hold),
          RUN(the_leak_check_reports_new_blocks_by_size_and_tag),
          RUN(the_leak_check_sees_device_memory_fall))
