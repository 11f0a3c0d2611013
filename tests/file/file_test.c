/* Files agree with a plain read, on every route that needs no cuFile. */
#include "file/samples.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define STAGED (1U << PIN_ROUTE_STAGED)
#define IN_PLACE (1U << PIN_ROUTE_IN_PLACE)

TEST(random_ranges_through_the_page_cache) {
    sample_file sample = sample_file_create(6 * MIB + 77, "threads=3");
    pin_file *file = sample_file_open(&sample, READ_WRITE);
    assert_int_equal(sample_file_exercise(&sample, file, sample.device, 60), STAGED);
    assert_int_equal(sample_file_exercise(&sample, file, sample.pinned, 20), IN_PLACE);
    assert_int_equal(sample_file_exercise(&sample, file, sample.pageable, 20),
                     strcmp(device_backend, "host") == 0 ? STAGED : IN_PLACE);
    assert_ok(pin_file_close(file));
    sample_file_destroy(&sample);
}

TEST(random_ranges_with_o_direct) {
    /* Where there is a cuFile, it gets its turn too. */
    for (int expandable = 0; expandable <= 1; expandable++) {
        sample_file sample = sample_file_create(
            5 * MIB + 4001, expandable ? "threads=3,expandable=on,limit=1GiB" : "threads=3");
        pin_file *file = sample_file_open(&sample, READ_WRITE | PIN_FILE_DIRECT);
        sample_file_exercise(&sample, file, sample.device, 40);
        assert_int_equal(sample_file_exercise(&sample, file, sample.pinned, 30),
                         sample_file_allows_direct(&sample) ? IN_PLACE | STAGED : IN_PLACE);
        sample_file_exercise(&sample, file, sample.pageable, 12);
        assert_ok(pin_file_close(file));
        sample_file_destroy(&sample);
    }
}

TEST(only_heads_and_tails_use_the_page_cache) {
    sample_file sample = sample_file_create(MIB, NULL);
    if (!sample_file_allows_direct(&sample)) {
        sample_file_destroy(&sample);
        skip();
    }
    pin_file *file =
        sample_file_open(&sample, PIN_FILE_READ | PIN_FILE_DIRECT | PIN_FILE_ONLY_STAGED);
    pin_file_result result = PIN_FILE_RESULT_INIT;
    assert_ok(pin_file_read(file, sample.device, MIB - 2, 1, sample.stream, &result));
    assert_int_equal(result.direct_bytes, MIB - 2 * (size_t)sysconf(_SC_PAGESIZE));
    assert_string_equal(result.reason, "PIN_FILE_ONLY_STAGED was given");
    assert_true(sample_file_arrived(&sample, sample.device, 1, MIB - 2));
    assert_ok(pin_file_close(file));
    sample_file_destroy(&sample);
}

TEST(a_small_pool_serves_a_large_transfer) {
    static const char *const pools[] = {"threads=4,limit=2MiB,wait=0", "threads=1,limit=64MiB",
                                        "threads=64,limit=8MiB,wait=0,free=sync"};
    for (size_t i = 0; i < PIN_COUNT_OF(pools); i++) {
        sample_file sample = sample_file_create(9 * MIB, pools[i]);
        void *taken = new_block(sample.pool, MIB + MIB / 2);
        pin_file *file = sample_file_open(&sample, READ_WRITE);
        sample_file_exercise(&sample, file, sample.device, 7);
        assert_int_equal(stats_of(sample.pool).failures, 0);
        assert_int_equal(stats_of(sample.pool).live_bytes, footprint_of(taken));
        assert_ok(pin_free(taken));
        assert_ok(pin_file_close(file));
        sample_file_destroy(&sample);
    }
}

TEST(a_descriptor_keeps_its_position_and_may_be_closed) {
    sample_file sample = sample_file_create(MIB + 5, NULL);
    size_t descriptors = open_descriptors();
    const int modes[] = {O_RDWR, O_RDWR | (sample_file_allows_direct(&sample) ? O_DIRECT : 0)};
    for (size_t i = 0; i < PIN_COUNT_OF(modes); i++) {
        int fd = open(sample.path, modes[i]);
        pin_file *file = NULL;
        assert_int_equal(lseek(fd, 9, SEEK_SET), 9);
        assert_ok(pin_file_from_fd(sample.pool, fd, READ_WRITE | PIN_FILE_ONLY_STAGED, &file));
        pin_file_result result = PIN_FILE_RESULT_INIT;
        assert_ok(pin_file_read(file, sample.device, sample.bytes, 0, NULL, &result));
        assert_int_equal(result.direct_bytes, (modes[i] & O_DIRECT) ? MIB : 0);
        assert_int_equal(lseek(fd, 0, SEEK_CUR), 9);
        assert_int_equal(close(fd), 0);
        sample_file_exercise(&sample, file, sample.device, 10);
        assert_ok(pin_file_close(file));
    }
    assert_int_equal(open_descriptors(), descriptors);
    sample_file_destroy(&sample);
}

TEST(a_file_with_no_name_works_even_if_o_direct_does_not) {
    sample_file sample = sample_file_create(MIB, NULL);
    int fd = memfd_create("sample", MFD_CLOEXEC);
    pin_file *file = NULL;
    assert_ok(pin_file_from_fd(sample.pool, fd, READ_WRITE | PIN_FILE_DIRECT, &file));
    assert_ok(pin_file_write(file, sample.content, MIB, 0, NULL, NULL));
    assert_ok(pin_file_read(file, sample.device, MIB, 0, NULL, NULL));
    assert_true(sample_file_arrived(&sample, sample.device, 0, MIB));
    assert_ok(pin_file_close(file));
    close(fd);
    sample_file_destroy(&sample);
}

TEST(files_are_created_truncated_and_extended) {
    sample_file sample = sample_file_create(100, NULL);
    char path[64];
    snprintf(path, sizeof path, "%s new é", sample.path);
    device_write(sample.device, sample.content, 100);
    pin_file *file = NULL;
    uint64_t bytes = 1;
    assert_ok(pin_file_open(sample.pool, path, READ_WRITE | PIN_FILE_CREATE, &file));
    assert_ok(pin_file_write(file, sample.device, 100, 5 * GIB, NULL, NULL));
    assert_ok(pin_file_size(file, &bytes));
    assert_int_equal(bytes, 5 * GIB + 100);
    assert_ok(pin_file_read(file, sample.pinned, 100, 5 * GIB - 1, NULL, NULL));
    assert_true(sample.pinned[0] == 0 && sample_file_arrived(&sample, sample.pinned + 1, 0, 99));
    assert_ok(pin_file_close(file));

    assert_ok(pin_file_open(sample.pool, path, PIN_FILE_WRITE | PIN_FILE_TRUNCATE, &file));
    assert_ok(pin_file_size(file, &bytes));
    assert_int_equal(bytes, 0);
    assert_ok(pin_file_close(file));
    assert_int_equal(unlink(path), 0);
    sample_file_destroy(&sample);
}

typedef struct reader {
    const sample_file *sample;
    pin_file *file;
    size_t offset;
} reader;

static void *read_a_quarter(void *argument) {
    const reader *job = argument;
    size_t bytes = job->sample->bytes / 4;
    for (int round = 0; round < 5; round++) {
        REQUIRE(pin_file_read(job->file, job->sample->device + job->offset, bytes, job->offset,
                              job->sample->stream, NULL) == PIN_OK);
    }
    return NULL;
}

TEST(threads_share_a_file) {
    sample_file sample = sample_file_create(12 * MIB + 4, "threads=3");
    pin_file *file = sample_file_open(&sample, PIN_FILE_READ);
    reader jobs[4];
    pthread_t threads[4];
    for (size_t i = 0; i < 4; i++) {
        jobs[i] = (reader){&sample, file, i * (sample.bytes / 4)};
        threads[i] = start_thread(read_a_quarter, &jobs[i]);
    }
    for (size_t i = 0; i < 4; i++) {
        join_thread(threads[i]);
    }
    assert_true(sample_file_arrived(&sample, sample.device, 0, sample.bytes));
    assert_ok(pin_file_close(file));
    sample_file_destroy(&sample);
}

static void use_in_child(void *argument) {
    const reader *job = argument;
    char first[8];
    uint64_t bytes = 0;
    pin_file *own = NULL;
    REQUIRE(pin_file_read(job->file, first, 8, 0, NULL, NULL) == PIN_ERR_FORKED);
    REQUIRE(pin_file_open(job->sample->pool, job->sample->path, PIN_FILE_READ, &own) ==
            PIN_ERR_FORKED);
    REQUIRE(pin_file_size(job->file, &bytes) == PIN_OK && bytes == job->sample->bytes);
    REQUIRE(pin_file_close(job->file) == PIN_OK);
    REQUIRE(pin_file_deregister_buffer(job->sample->device) == PIN_OK);
    pin_pool *pool = new_pool("backend=host,threads=1");
    REQUIRE(pin_file_open(pool, job->sample->path, PIN_FILE_READ, &own) == PIN_OK);
    REQUIRE(pin_file_read(own, first, 8, 0, NULL, NULL) == PIN_OK);
    REQUIRE(memcmp(first, job->sample->content, 8) == 0);
}

TEST(a_forked_child_may_close_what_it_inherited) {
    sample_file sample = sample_file_create(64 * KIB, "threads=1");
    pin_file *file = sample_file_open(&sample, READ_WRITE | PIN_FILE_DIRECT);
    assert_ok(pin_file_register_buffer(sample.pool, sample.device, sample.bytes));
    assert_int_equal(run_in_child(use_in_child, &(reader){&sample, file, 0}), 0);
    sample_file_exercise(&sample, file, sample.device, 4);
    assert_ok(pin_file_deregister_buffer(sample.device));
    assert_ok(pin_file_close(file));
    sample_file_destroy(&sample);
}

TEST_MAIN(RUN(random_ranges_through_the_page_cache), RUN(random_ranges_with_o_direct),
          RUN(only_heads_and_tails_use_the_page_cache), RUN(a_small_pool_serves_a_large_transfer),
          RUN(a_descriptor_keeps_its_position_and_may_be_closed),
          RUN(a_file_with_no_name_works_even_if_o_direct_does_not),
          RUN(files_are_created_truncated_and_extended), RUN(threads_share_a_file),
          RUN(a_forked_child_may_close_what_it_inherited))
