#include "os/textfile.h"
#include "support/testing.h"

/* Odd, so that a position cut to 32 bits lands on other bytes. */
#define ROW (MIB + 3)
#define ROWS 4100

static bool has_memory_for_two_copies(void) {
    char text[4096];
    uint64_t kib = 0;
    pin_read_text("/proc", "meminfo", text, sizeof text);
    return pin_find_number(text, "MemAvailable", &kib) && kib * KIB > 10 * GIB &&
           stats_of(NULL).limit_bytes > 10 * GIB;
}

TEST(a_batch_past_4_gib_arrives_whole) {
    static char row[ROW];
    static char arrived[ROW];
    fill_pattern(row, ROW, 1);
    const pin_tensor items[] = {{row, SHAPE(ROWS - 1, ROW), SHAPE(0, 1)},
                                {row, SHAPE(1, ROW), NULL}};
    pin_field field = field_of(PIN_UINT8, 2, PIN_STRIDED, items, 2);
    size_t bytes = 0;
    assert_ok(pin_nested_size(&field, 1, &bytes));
    assert_true(bytes > 4 * GIB);
    void *device = device_alloc(bytes);
    pin_batch *batch = NULL;
    assert_ok(pin_nested_to_device(NULL, &field, 1, device, bytes, NULL, &batch));
    assert_ok(pin_wait(pin_batch_data(batch), -1));

    pin_view view = PIN_VIEW_INIT;
    assert_ok(pin_batch_view(batch, 0, device, &view));
    for (size_t i = 0; i < ROWS; i++) {
        device_read(arrived, (char *)view.values + i * ROW, ROW);
        assert_true(memcmp(arrived, row, ROW) == 0);
    }
    device_read(arrived, view.offsets, 24);
    assert_memory_equal(arrived, SHAPE(0, (ROWS - 1) * ROW, ROWS * ROW), 24);
    pin_item last = PIN_ITEM_INIT;
    assert_ok(pin_batch_item(batch, 0, 1, &last));
    assert_ptr_equal(last.data, (char *)view_of(batch, 0).values + (ROWS - 1) * ROW);
    pin_batch_free(batch);
    device_free(device);
}

int main(void) {
    static const struct CMUnitTest tests[] = {RUN(a_batch_past_4_gib_arrives_whole)};
    if (!prepare_tests()) {
        return SKIPPED;
    }
    if (!has_memory_for_two_copies()) {
        puts("skipped: needs 10 GiB of free memory");
        return SKIPPED;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
