/* Fields of many short items, which have paths of their own. */
#include "support/testing.h"

enum {
    COUNT = 700,
    LONGEST = 3000
};

static char data[COUNT + 16 * LONGEST];
static int64_t lengths[COUNT];
static pin_tensor items[COUNT];

static void check_vectors(int32_t dtype, size_t element_bytes, size_t count) {
    pin_field field = field_of(dtype, 1, PIN_JAGGED, items, count);
    field.offsets_dtype = count % 2 ? PIN_INT32 : PIN_INT64;
    field.capacity_items = count + 3;
    pin_batch *batch = NULL;
    assert_ok(pin_nested(NULL, &field, 1, &batch));
    pin_view view = view_of(batch, 0);
    size_t rows = 0;
    for (size_t i = 0; i <= field.capacity_items; i++) {
        assert_int_equal(count % 2 ? ((int32_t *)view.offsets)[i] : ((int64_t *)view.offsets)[i],
                         rows);
        for (int64_t row = 0; i < count && row < lengths[i]; row++, rows++) {
            int64_t stride = items[i].strides ? items[i].strides[0] : (int64_t)element_bytes;
            assert_memory_equal((char *)view.values + rows * element_bytes,
                                (const char *)items[i].data + row * stride, element_bytes);
        }
    }
    pin_batch_free(batch);
}

static void set_item(size_t i, size_t length, const int64_t *strides) {
    lengths[i] = (int64_t)length;
    items[i] = (pin_tensor){length > 0 ? data + i : NULL, &lengths[i], strides};
}

TEST(equal_items_of_every_short_size) {
    fill_pattern(data, sizeof data, 1);
    for (size_t length = 1; length <= 66; length++) {
        for (size_t i = 0; i < COUNT; i++) {
            set_item(i, length, NULL);
        }
        check_vectors(PIN_UINT8, 1, COUNT - length);
        /* One short of equal, which a rounded mean would miss. */
        set_item(length, length - 1, NULL);
        check_vectors(PIN_UINT8, 1, COUNT - length);
    }
}

TEST(long_empty_and_sliced_items_among_tiny_ones) {
    static const int64_t strides[] = {4, 8, 0};
    uint64_t seed = 2;
    fill_pattern(data, sizeof data, 2);
    for (int round = 0; round < 60; round++) {
        for (size_t i = 0; i < COUNT; i++) {
            size_t kind = random_below(&seed, 300);
            size_t length = kind == 0        ? random_size(&seed, LONGEST)
                            : round % 3 == 0 ? 2
                                             : random_below(&seed, 12);
            set_item(i, round % 6 == 0 ? 2 : length, kind < 60 ? &strides[kind % 3] : NULL);
        }
        check_vectors(PIN_INT32, 4, 1 + random_below(&seed, COUNT));
    }
}

TEST_MAIN(RUN(equal_items_of_every_short_size), RUN(long_empty_and_sliced_items_among_tiny_ones))
