#include "support/testing.h"

#define VAST (INT64_C(1) << 62)

static const char byte;

/* As the second of two fields, through every call. No byte may move and nothing may be pinned. */
static void assert_refused(pin_field bad, pin_status status, const char *text) {
    pin_pool *pool = new_pool("threads=4");
    pin_field fields[] = {field_of(PIN_UINT8, 0, PIN_JAGGED, &(pin_tensor){&byte, NULL, NULL}, 1),
                          bad};
    pin_batch *batch = (pin_batch *)&batch;
    assert_fails(pin_nested(pool, fields, 2, &batch), status, text);
    assert_non_null(strstr(pin_last_error(), "field 1"));
    assert_null(batch);
    assert_fails(pin_nested_to_device(pool, fields, 2, (void *)256, SIZE_MAX, NULL, &batch), status,
                 text);
    if (strstr(text, "data is NULL") == NULL) {
        size_t bytes = 1;
        assert_fails(pin_nested_size(fields, 2, &bytes), status, text);
        assert_int_equal(bytes, 0);
        assert_fails(pin_nested_reserve(pool, fields, 2, &batch), status, text);
    }
    assert_int_equal(stats_of(pool).pin_calls, 0);
    assert_ok(pin_nested(pool, fields, 1, &batch));
    pin_batch_free(batch);
    end_pool(pool);
}

static void assert_second_item_refused(int32_t layout, pin_tensor item, pin_status status,
                                       const char *text) {
    const pin_tensor items[] = {{&byte, SHAPE(1, 3), NULL}, item};
    assert_refused(field_of(PIN_INT32, 2, layout, items, 2), status, text);
}

TEST(a_bad_field_is_named) {
    assert_refused(field_of(0, 1, PIN_JAGGED, NULL, 0), PIN_ERR_INVALID, "dtype 0");
    assert_refused(field_of(-5, 1, PIN_JAGGED, NULL, 0), PIN_ERR_INVALID, "dtype -5");
    assert_refused(field_of(PIN_BOOL, 9, PIN_JAGGED, NULL, 0), PIN_ERR_INVALID, "ndim is 9");
    assert_refused(field_of(PIN_BOOL, -1, PIN_JAGGED, NULL, 0), PIN_ERR_INVALID, "ndim is -1");
    assert_refused(field_of(PIN_BOOL, 1, 3, NULL, 0), PIN_ERR_INVALID, "layout 3");
    assert_refused(field_of(PIN_BOOL, 1, PIN_JAGGED, NULL, 2), PIN_ERR_INVALID, "items is NULL");
    assert_refused(field_of(PIN_BOOL, 0, PIN_JAGGED, &(pin_tensor){NULL, NULL, NULL}, SIZE_MAX),
                   PIN_ERR_OVERFLOW, "count is");
    pin_field field = field_of(PIN_BOOL, 1, PIN_JAGGED, NULL, 0);
    field.offsets_dtype = PIN_FLOAT32;
    assert_refused(field, PIN_ERR_INVALID, "offsets_dtype");
    field.struct_size = 0;
    assert_refused(field, PIN_ERR_INVALID, "PIN_FIELD_INIT");
}

TEST(a_bad_item_is_named) {
    assert_second_item_refused(PIN_JAGGED, (pin_tensor){&byte, NULL, NULL}, PIN_ERR_INVALID,
                               "item 1: shape is NULL");
    assert_second_item_refused(PIN_PADDED, (pin_tensor){&byte, SHAPE(2, -7), NULL}, PIN_ERR_INVALID,
                               "item 1: shape[1] is negative: -7");
    assert_second_item_refused(PIN_JAGGED, (pin_tensor){&byte, SHAPE(1, 4), NULL}, PIN_ERR_INVALID,
                               "item 1: shape[1] is 4, but item 0 has 3");
    assert_second_item_refused(PIN_STRIDED, (pin_tensor){NULL, SHAPE(1, 1), NULL}, PIN_ERR_INVALID,
                               "item 1: data is NULL");
    assert_second_item_refused(PIN_STRIDED, (pin_tensor){&byte, SHAPE(VAST, 4), NULL},
                               PIN_ERR_OVERFLOW, "item 1: with shape[0]");
    assert_second_item_refused(PIN_STRIDED, (pin_tensor){&byte, SHAPE(2, 2), SHAPE(VAST, -VAST)},
                               PIN_ERR_OVERFLOW, "item 1: its strides");
    assert_refused(field_of(PIN_BOOL, 2, PIN_JAGGED,
                            (const pin_tensor[]){{&byte, NULL, NULL}, {&byte, SHAPE(1, 1), NULL}},
                            2),
                   PIN_ERR_INVALID, "item 0: shape is NULL");
}

TEST(the_first_of_many_bad_items_is_named) {
    static pin_tensor items[20000];
    const int64_t good = 1;
    const int64_t bad = -1;
    for (size_t i = 0; i < PIN_COUNT_OF(items); i++) {
        items[i] = (pin_tensor){&byte, i < 12345 ? &good : &bad, NULL};
    }
    assert_refused(field_of(PIN_UINT8, 1, PIN_JAGGED, items, PIN_COUNT_OF(items)), PIN_ERR_INVALID,
                   "item 12345:");
}

TEST(totals_that_overflow_are_refused) {
    const pin_tensor vast = {&byte, SHAPE(VAST), NULL};
    const pin_tensor four[] = {vast, vast, vast, vast};
    assert_refused(field_of(PIN_UINT8, 1, PIN_JAGGED, four, 4), PIN_ERR_OVERFLOW, "item 1");
    const pin_tensor wide = {&byte, SHAPE(VAST / 16), NULL};
    assert_refused(field_of(PIN_COMPLEX128, 1, PIN_JAGGED, (const pin_tensor[]){wide, wide}, 2),
                   PIN_ERR_OVERFLOW, "2^63");
    const pin_tensor crossed[] = {{&byte, SHAPE(INT64_C(1) << 32, 1), NULL},
                                  {&byte, SHAPE(1, INT64_C(1) << 32), NULL}};
    assert_refused(field_of(PIN_UINT8, 2, PIN_PADDED, crossed, 2), PIN_ERR_OVERFLOW, "padded");
}

TEST(int32_offsets_reach_exactly_their_largest_value) {
    const pin_tensor items[] = {{NULL, SHAPE(INT32_MAX, 0), NULL}, {NULL, SHAPE(1, 0), NULL}};
    pin_field field = field_of(PIN_UINT8, 2, PIN_JAGGED, items, 1);
    field.offsets_dtype = PIN_INT32;
    pin_batch *batch = NULL;
    assert_ok(pin_nested(NULL, &field, 1, &batch));
    assert_int_equal(((const int32_t *)view_of(batch, 0).offsets)[1], INT32_MAX);
    pin_batch_free(batch);
    field.count = 2;
    assert_refused(field, PIN_ERR_OVERFLOW, "item 1: it brings the field to 2147483648 rows");
}

TEST(bad_arguments_are_refused) {
    pin_tensor item = {"abc", SHAPE(3), NULL};
    pin_field field = field_of(PIN_UINT8, 1, PIN_JAGGED, &item, 1);
    pin_batch *batch = NULL;
    assert_fails(pin_nested(NULL, NULL, 1, &batch), PIN_ERR_INVALID, "`fields` is NULL");
    assert_fails(pin_nested(NULL, &field, 1, NULL), PIN_ERR_INVALID, "`out` is NULL");
    assert_fails(pin_nested(NULL, &field, SIZE_MAX, &batch), PIN_ERR_OVERFLOW, "field_count");
    assert_fails(pin_nested_size(&field, 1, NULL), PIN_ERR_INVALID, "`bytes` is NULL");
    assert_fails(pin_nested_to_device(NULL, &field, 1, NULL, 768, NULL, &batch), PIN_ERR_INVALID,
                 "`device` is NULL");

    char before[767];
    void *device = device_alloc(sizeof before);
    fill_pattern(before, sizeof before, 1);
    device_write(device, before, sizeof before);
    assert_fails(pin_nested_to_device(NULL, &field, 1, device, 767, NULL, &batch), PIN_ERR_INVALID,
                 "needs 768 bytes, but the device buffer's capacity is 767");
    stream_sync(NULL);
    assert_true(device_has_pattern(device, sizeof before, 1));
    device_free(device);
    assert_int_equal(stats_of(NULL).live_bytes, 0);
}

TEST(a_batch_guards_its_block_and_distrusts_its_tables) {
    pin_tensor items[] = {{"abc", SHAPE(3), NULL}, {"d", SHAPE(1), NULL}};
    pin_view view = PIN_VIEW_INIT;
    pin_item item = PIN_ITEM_INIT;
    for (int32_t layout = PIN_JAGGED; layout <= PIN_PADDED; layout++) {
        pin_field field = field_of(PIN_UINT8, 1, layout, items, 2);
        pin_batch *batch = NULL;
        assert_ok(pin_nested(NULL, &field, 1, &batch));
        assert_fails(pin_free(pin_batch_data(batch)), PIN_ERR_INVALID, "pin_batch_free");
        assert_fails(pin_batch_view(batch, 1, NULL, &view), PIN_ERR_INVALID, "no field 1");
        assert_fails(pin_batch_item(batch, 0, 2, &item), PIN_ERR_INVALID, "no item 2");
        memset(pin_batch_data(batch), 0x7f, pin_batch_bytes(batch));
        assert_fails(pin_batch_item(batch, 0, 1, &item), PIN_ERR_INVALID, "overwritten");
        assert_null(item.data);
        pin_batch_free(batch);
    }
    assert_fails(pin_batch_view(NULL, 0, NULL, &view), PIN_ERR_INVALID, "`batch` is NULL");
    assert_null(pin_batch_data(NULL));
    pin_batch_free(NULL);
}

TEST_MAIN(RUN(a_bad_field_is_named), RUN(a_bad_item_is_named),
          RUN(the_first_of_many_bad_items_is_named), RUN(totals_that_overflow_are_refused),
          RUN(int32_offsets_reach_exactly_their_largest_value), RUN(bad_arguments_are_refused),
          RUN(a_batch_guards_its_block_and_distrusts_its_tables))
