/* One call past 2 GiB, where a single read() or write() stops short. */
#include "file/samples.h"
#include "os/memory.h"

#include <fcntl.h>
#include <unistd.h>

#define BYTES (2 * GIB + 3 * MIB + 1)
#define MARK (64 * KIB)

static const size_t marks[] = {0, GIB - 9, 2 * GIB - MARK / 2, BYTES - MARK};

TEST(a_transfer_past_2_gib_is_whole_and_pins_little) {
    if (pin_check_memory(3 * BYTES) != PIN_OK) {
        skip();
    }
    sample_file sample = sample_file_create(MARK, "threads=64");
    for (size_t i = 0; i < PIN_COUNT_OF(marks); i++) {
        fill_pattern(sample.pageable, MARK, i);
        assert_int_equal(pwrite(sample.fd, sample.pageable, MARK, (off_t)marks[i]), MARK);
    }
    char *device = device_alloc(BYTES);
    pin_file *file = sample_file_open(&sample, READ_WRITE);
    pin_file_result result = PIN_FILE_RESULT_INIT;
    assert_ok(pin_file_read(file, device, BYTES, 0, sample.stream, &result));
    assert_int_equal(result.bytes_done, BYTES);
    assert_ok(pin_file_write(file, device, BYTES, 1, sample.stream, &result));
    assert_int_equal(result.bytes_done, BYTES);
    for (size_t i = 0; i < PIN_COUNT_OF(marks); i++) {
        assert_true(device_has_pattern(device + marks[i], MARK, i));
        assert_int_equal(pread(sample.fd, sample.pageable, MARK, (off_t)marks[i] + 1), MARK);
        assert_true(has_pattern(sample.pageable, MARK, i));
    }
    assert_true(stats_of(sample.pool).peak_pinned_bytes <= 128 * MIB);
    assert_ok(pin_file_close(file));
    device_free(device);
    sample_file_destroy(&sample);
}

TEST_MAIN(RUN(a_transfer_past_2_gib_is_whole_and_pins_little))
