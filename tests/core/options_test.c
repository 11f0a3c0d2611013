#include "os/memory.h"
#include "support/testing.h"

static const char *options_of(pin_pool *pool) {
    static char text[PIN_OPTIONS_CAPACITY];
    assert_ok(pin_pool_options(pool, text, sizeof text));
    return text;
}

TEST(sizes_are_read_as_people_write_them) {
    static const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {
        {"limit=8GiB", 8 * GIB},
        {"limit=1.5 GiB", 1536 * MIB},
        {"limit=512M", 512 * MIB},
        {"limit=2GB", 2000000000},
        {" LIMIT : 64 kib , ", 64 * KIB},
        {"limit=.5Gi", 512 * MIB},
        {"limit=4096", 4096},
        {"limit=0", 0},
        {"limit=0.1GB", 100000000},
        {"limit=1T,,limit=3 MB\n", 3000000},
        {"fraction=0.5,limit=1MiB", MIB},
    };
    for (size_t i = 0; i < PIN_COUNT_OF(cases); i++) {
        pin_pool *pool = new_pool(cases[i].text);
        assert_int_equal(stats_of(pool).limit_bytes, cases[i].bytes);
        end_pool(pool);
    }
}

TEST(a_fraction_is_of_usable_memory_and_the_later_setting_wins) {
    pin_pool *pool = new_pool(NULL);
    assert_int_equal(stats_of(pool).limit_bytes, pin_usable_memory() * 9 / 10);
    assert_ok(pin_pool_configure(pool, "limit=1GiB,fraction=25%"));
    assert_int_equal(stats_of(pool).limit_bytes, pin_usable_memory() / 4);
    end_pool(pool);
}

TEST(bad_text_is_refused_with_the_culprit) {
    static const char *const cases[][2] = {
        {"limt=1GiB", "unknown option \"limt\""},
        {"limit=1,5GiB", "unknown option \"5GiB\""},
        {"=1", "unknown option \"\""},
        {"limit", "bad value \"\" for limit"},
        {"limit=-1", "\"-1\" for limit"},
        {"limit=1.5", "\"1.5\" for limit"},
        {"limit=1 GiB threads=2", "\"1 GiB threads=2\""},
        {"limit=8 gigs", "such as 512MiB"},
        {"limit=99999999999999999999", "too large"},
        {"limit=9999999TiB", "too large"},
        {"fraction=1.01", "from 0 to 1"},
        {"fraction=nan", "\"nan\""},
        {"wait=10", "with its unit"},
        {"threads=0", "from 1 to 256"},
        {"threads=257", "from 1 to 256"},
        {"threads=2.5", "\"2.5\""},
        {"device=-1", "device's number"},
        {"backend=hip", "auto, cuda or host"},
        {"gc=2", "share of the limit"},
        {"inherit=on,expandable=on", "cannot go with"},
        {"inherit=maybe", "on or off"},
        {"numa=1000", "no such node"},
        {"release=never", "auto or manual"},
    };
    for (size_t i = 0; i < PIN_COUNT_OF(cases); i++) {
        pin_pool *pool = (pin_pool *)&pool;
        assert_fails(pin_pool_create(cases[i][0], &pool), PIN_ERR_INVALID, cases[i][1]);
        assert_null(pool);
    }
}

TEST(configure_changes_all_or_nothing) {
    pin_pool *pool = new_pool("limit=1GiB,threads=3");
    assert_fails(pin_pool_configure(pool, "limit=2GiB,threads=x"), PIN_ERR_INVALID, "threads");
    assert_fails(pin_pool_configure(pool, "limit=2GiB,backend=cuda"), PIN_ERR_INVALID, "fixed");
    assert_int_equal(stats_of(pool).limit_bytes, GIB);
    assert_ok(pin_pool_configure(pool, "backend=auto"));
    assert_ok(pin_pool_configure(pool, NULL));
    assert_non_null(strstr(options_of(pool), "backend=host"));
    end_pool(pool);
}

TEST(printed_options_restore_exactly) {
    static const char *const cases[][2] = {
        {"fraction=0.123456789", "fraction=0.123456789,"},
        {"limit=1000000001", "limit=1000000001,"},
        {"limit=1.5GiB", "limit=1536MiB,"},
        {"wait=1.5s", "wait=1500ms,"},
        {"wait=forever", "wait=forever,"},
        {"wait=0", "wait=0,"},
        {"gc=80%,reserve=1M", "gc=0.8,reserve=1MiB,"},
        {"fallback:True", "fallback=on,"},
        {"numa=off,inherit=1", "inherit=on,fallback=off,numa=off"},
        {"Release=MANUAL", "release=manual,"},
    };
    for (size_t i = 0; i < PIN_COUNT_OF(cases); i++) {
        pin_pool *pool = new_pool(cases[i][0]);
        char saved[PIN_OPTIONS_CAPACITY];
        assert_ok(pin_pool_options(pool, saved, sizeof saved));
        assert_non_null(strstr(saved, cases[i][1]));
        uint64_t limit = stats_of(pool).limit_bytes;
        assert_ok(pin_pool_configure(pool, "limit=1MiB,wait=1h,release=auto,threads=9"));
        assert_ok(pin_pool_configure(pool, saved));
        assert_string_equal(options_of(pool), saved);
        assert_int_equal(stats_of(pool).limit_bytes, limit);
        end_pool(pool);
    }
}

TEST(too_small_a_buffer_gets_no_partial_text) {
    char text[20] = "x";
    assert_fails(pin_pool_options(NULL, text, sizeof text), PIN_ERR_INVALID, "capacity is 20");
    assert_string_equal(text, "");
}

TEST(the_environment_gives_defaults_and_a_pools_own_text_wins) {
    setenv("PINALLOC_CONF", "backend=host,limit=3MiB,threads=5", 1);
    pin_pool *pool = new_pool("threads=2");
    assert_non_null(strstr(options_of(pool), "limit=3MiB"));
    assert_non_null(strstr(options_of(pool), "threads=2"));
    end_pool(pool);
    setenv("PINALLOC_CONF", "limit=lots", 1);
    assert_fails(pin_pool_create(NULL, &pool), PIN_ERR_INVALID, "PINALLOC_CONF: bad value");
    prepare_tests();
}

TEST_MAIN(RUN(sizes_are_read_as_people_write_them),
          RUN(a_fraction_is_of_usable_memory_and_the_later_setting_wins),
          RUN(bad_text_is_refused_with_the_culprit), RUN(configure_changes_all_or_nothing),
          RUN(printed_options_restore_exactly), RUN(too_small_a_buffer_gets_no_partial_text),
          RUN(the_environment_gives_defaults_and_a_pools_own_text_wins))
