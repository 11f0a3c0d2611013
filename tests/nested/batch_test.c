/* Batches whose right bytes are written out here. */
#include "support/testing.h"

static pin_batch *pack(pin_field field) {
    pin_batch *batch = NULL;
    assert_ok(pin_nested(NULL, &field, 1, &batch));
    return batch;
}

TEST(the_stored_format_is_version_1) {
    const pin_tensor items[] = {{"abcdef", SHAPE(3, 2), NULL}, {"gh", SHAPE(1, 2), NULL}};
    pin_batch *batch = pack(field_of(PIN_UINT8, 2, PIN_JAGGED, items, 2));
    int64_t expected[96] = {0,
                            1 | INT64_C(1) << 32, /* version, fields */
                            768,
                            3 | INT64_C(2) << 32, /* dtype, ndim */
                            0 | INT64_C(8) << 32, /* layout, offsets_dtype */
                            2,
                            3, /* count, max_rows */
                            256,
                            24,
                            0,
                            0,
                            512,
                            8, /* offsets, sizes, values */
                            4,
                            2, /* the values' shape */
                            [32] = 0,
                            3,
                            4};
    memcpy(&expected[0], "PINBATCH", sizeof *expected);
    memcpy(&expected[64], "abcdefgh", sizeof *expected);
    assert_int_equal(pin_batch_bytes(batch), sizeof expected);
    assert_memory_equal(pin_batch_data(batch), expected, sizeof expected);
    pin_batch_free(batch);
}

TEST(empty_batches_and_items_succeed) {
    pin_batch *batch = NULL;
    assert_ok(pin_nested(NULL, NULL, 0, &batch));
    assert_int_equal(pin_batch_field_count(batch), 0);
    pin_batch_free(batch);

    const pin_tensor flat[] = {{NULL, SHAPE(50, 0), NULL}, {NULL, SHAPE(0, 50), NULL}};
    for (int32_t layout = PIN_JAGGED; layout <= PIN_PADDED; layout++) {
        for (size_t count = 0; count <= (layout == PIN_JAGGED ? 1U : 2U); count++) {
            batch = pack(field_of(PIN_FLOAT32, 2, layout, count > 0 ? flat : NULL, count));
            assert_int_equal(view_of(batch, 0).values_bytes,
                             layout == PIN_PADDED && count == 2 ? 2 * 50 * 50 * 4 : 0);
            pin_batch_free(batch);
        }
    }

    const pin_tensor gaps[] = {
        {NULL, SHAPE(0), NULL}, {"xyz", SHAPE(3), NULL}, {"", SHAPE(0), NULL}};
    batch = pack(field_of(PIN_INT8, 1, PIN_JAGGED, gaps, 3));
    assert_memory_equal(view_of(batch, 0).offsets, SHAPE(0, 0, 3, 3), 32);
    assert_memory_equal(view_of(batch, 0).values, "xyz", 3);
    pin_batch_free(batch);
}

TEST(items_arrive_in_logical_order) {
    const char *letters = "abcdefghijklmnopqrstuvwxy";
    const pin_tensor items[] = {{letters, SHAPE(5, 5), SHAPE(1, 5)},
                                {letters + 4, SHAPE(2, 3), SHAPE(0, -2)}};
    pin_batch *batch = pack(field_of(PIN_UINT8, 2, PIN_STRIDED, items, 2));
    assert_memory_equal(view_of(batch, 0).values, "afkpubglqvchmrwdinsxejotyecaeca", 31);
    assert_memory_equal(view_of(batch, 0).offsets, SHAPE(0, 25, 31), 24);
    assert_memory_equal(view_of(batch, 0).sizes, SHAPE(5, 5, 2, 3), 32);
    pin_batch_free(batch);
}

TEST(padding_fills_every_dimension) {
    const pin_tensor items[] = {{"abc", SHAPE(1, 3), NULL}, {"wxyz", SHAPE(2, 2), NULL}};
    pin_field field = field_of(PIN_UINT8, 2, PIN_PADDED, items, 2);
    field.pad_value = ".";
    pin_batch *batch = pack(field);
    pin_view view = view_of(batch, 0);
    assert_memory_equal(view.values, "abc...wx.yz.", 12);
    assert_int_equal(view.values_ndim, 3);
    assert_memory_equal(view.values_shape, SHAPE(2, 2, 3), 24);
    pin_batch_free(batch);
}

TEST(small_batches_start_no_thread) {
    static char data[32769];
    pin_pool *pool = new_pool("threads=8");
    size_t threads = process_status("Threads");
    for (int64_t bytes = 32767; bytes <= 32769; bytes++) {
        pin_tensor item = {data, &bytes, NULL};
        pin_field field = field_of(PIN_UINT8, 1, PIN_JAGGED, &item, 1);
        pin_batch *batch = NULL;
        assert_ok(pin_nested(pool, &field, 1, &batch));
        pin_batch_free(batch);
    }
    assert_int_equal(process_status("Threads"), threads);
    end_pool(pool);
}

TEST(items_and_the_batch_may_go_as_soon_as_the_upload_is_queued) {
    size_t bytes = 5 * MIB;
    char *data = malloc(bytes);
    assert_non_null(data);
    pin_tensor item = {data, SHAPE((int64_t)bytes), NULL};
    pin_field field = field_of(PIN_UINT8, 1, PIN_JAGGED, &item, 1);
    pin_stream stream = stream_create();
    char *device = device_alloc(4 * 6 * MIB);
    pin_view views[4];
    for (size_t i = 0; i < 4; i++) {
        pin_batch *batch = NULL;
        fill_pattern(data, bytes, i);
        assert_ok(
            pin_nested_to_device(NULL, &field, 1, device + i * 6 * MIB, 6 * MIB, stream, &batch));
        views[i] = (pin_view)PIN_VIEW_INIT;
        assert_ok(pin_batch_view(batch, 0, device + i * 6 * MIB, &views[i]));
        pin_batch_free(batch);
    }
    free(data);
    stream_sync(stream);
    for (size_t i = 0; i < 4; i++) {
        assert_true(device_has_pattern(views[i].values, bytes, i));
    }
    stream_destroy(stream);
    device_free(device);
}

TEST(an_array_of_shorter_fields_steps_by_their_size) {
    struct older_field {
        size_t struct_size;
        int32_t dtype;
        int32_t ndim;
        const pin_tensor *items;
        size_t count;
    } fields[] = {{sizeof fields[0], PIN_UINT8, 0, &(pin_tensor){"a", NULL, NULL}, 1},
                  {sizeof fields[0], PIN_UINT16, 0, &(pin_tensor){"bc", NULL, NULL}, 1}};
    pin_batch *batch = NULL;
    assert_ok(pin_nested(NULL, (const pin_field *)(const void *)fields, 2, &batch));
    assert_memory_equal(view_of(batch, 1).values, "bc", 2);
    assert_int_equal(view_of(batch, 1).offsets_dtype, PIN_INT64);
    pin_batch_free(batch);
}

TEST_MAIN(RUN(the_stored_format_is_version_1), RUN(empty_batches_and_items_succeed),
          RUN(items_arrive_in_logical_order), RUN(padding_fills_every_dimension),
          RUN(small_batches_start_no_thread),
          RUN(items_and_the_batch_may_go_as_soon_as_the_upload_is_queued),
          RUN(an_array_of_shorter_fields_steps_by_their_size))
