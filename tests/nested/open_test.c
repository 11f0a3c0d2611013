/* Batches from bytes: whole, stored by an earlier release, and damaged. */
#include "nested/samples.h"

static size_t read_stored(const char *name, char *bytes, size_t capacity) {
    char path[512];
    snprintf(path, sizeof path, "%s/%s", STORED_BATCHES, name);
    FILE *file = fopen(path, "rb");
    REQUIRE(file != NULL);
    size_t size = fread(bytes, 1, capacity, file);
    fclose(file);
    return size;
}

static void expect_item(const pin_batch *batch, size_t field, size_t index, const int64_t *shape,
                        const char *start) {
    pin_item item = PIN_ITEM_INIT;
    assert_ok(pin_batch_item(batch, field, index, &item));
    assert_memory_equal(item.shape, shape, (size_t)item.ndim * sizeof *shape);
    assert_memory_equal(item.data, start, strlen(start));
}

/* The file is never rewritten: it stands for what users have stored. */
TEST(a_stored_batch_of_version_1_opens_whole) {
    _Alignas(8) char bytes[4096];
    pin_batch *batch = NULL;
    assert_ok(pin_batch_open(bytes, read_stored("version-1", bytes, sizeof bytes), &batch));
    assert_int_equal(pin_batch_field_count(batch), 4);

    pin_view view = view_of(batch, 0);
    assert_true(view.layout == PIN_JAGGED && view.dtype == PIN_INT16 && view.count == 2);
    assert_true(view.slots == 3 && view.max_rows == 3 && view.offsets_dtype == PIN_INT32);
    assert_memory_equal(view.offsets, ((int32_t[]){0, 3, 4, 4}), 16);
    assert_memory_equal(view.values, "aabbccdd..", 10);
    expect_item(batch, 0, 1, SHAPE(1), "dd");

    assert_int_equal(view_of(batch, 1).layout, PIN_STRIDED);
    expect_item(batch, 1, 0, SHAPE(2, 3), "abcdef");
    expect_item(batch, 1, 1, SHAPE(1, 2), "gh");

    assert_int_equal(view_of(batch, 2).layout, PIN_PADDED);
    assert_memory_equal(view_of(batch, 2).values, "abcdefgh----", 12);
    expect_item(batch, 2, 1, SHAPE(1, 2), "gh");

    assert_true(view_of(batch, 3).dtype == PIN_FLOAT32 && view_of(batch, 3).ndim == 0);
    assert_memory_equal(view_of(batch, 3).values, ((float[]){0.5F, -2.0F}), 8);
    pin_batch_free(batch);
}

static void read_every_item(const pin_batch *batch, const char *start, size_t bytes) {
    for (size_t field = 0; field < pin_batch_field_count(batch); field++) {
        pin_view view = view_of(batch, field);
        assert_true((size_t)((char *)view.values - start) + view.values_bytes <= bytes);
        for (size_t i = 0; i < view.count; i++) {
            pin_item item = PIN_ITEM_INIT;
            assert_ok(pin_batch_item(batch, field, i, &item));
        }
    }
}

TEST(random_batches_open_from_a_copy_and_survive_damage) {
    uint64_t seed = 8;
    size_t refused = 0;
    for (size_t round = 0; round < 300; round++) {
        sample samples[] = {sample_make(&seed, 20, 30), sample_make(&seed, 20, 30)};
        sample_add_capacity(&seed, &samples[1]);
        pin_batch *packed = NULL;
        pin_batch *opened = NULL;
        assert_ok(pin_nested(NULL, (pin_field[]){samples[0].field, samples[1].field}, 2, &packed));
        size_t bytes = pin_batch_bytes(packed);
        char *copy = malloc(bytes + 1);
        REQUIRE(copy != NULL);
        memcpy(copy, pin_batch_data(packed), bytes);
        assert_ok(pin_batch_open(copy, bytes + 1, &opened));
        check_batch(opened, copy, samples, 2);
        memset(copy, 0xff, bytes);
        read_every_item(opened, copy, bytes);
        pin_batch_free(opened);

        for (size_t blow = 0; blow < 30; blow++) {
            memcpy(copy, pin_batch_data(packed), bytes);
            ((uint8_t *)copy)[random_below(&seed, pin_min(bytes, 1024))] ^=
                (uint8_t)(1U << blow % 8);
            refused += pin_batch_open(copy, bytes, &opened) != PIN_OK;
            read_every_item(opened, copy, bytes);
            pin_batch_free(opened);
        }
        free(copy);
        pin_batch_free(packed);
        sample_free(&samples[0]);
        sample_free(&samples[1]);
    }
    assert_true(refused > 2000);
}

static void expect_refusal(size_t at, char value, pin_status status, const char *text) {
    char bytes[4096];
    size_t size = read_stored("version-1", bytes, sizeof bytes);
    pin_batch *batch = NULL;
    bytes[at] = value;
    assert_fails(pin_batch_open(bytes, size, &batch), status, text);
    assert_null(batch);
}

TEST(damage_is_named) {
    expect_refusal(0, 'X', PIN_ERR_INVALID, "not a batch");
    expect_refusal(8, 2, PIN_ERR_UNSUPPORTED, "format version 2");
    expect_refusal(13, 9, PIN_ERR_INVALID, "fields do not fit");
    expect_refusal(18, 1, PIN_ERR_INVALID, "cut short");
    expect_refusal(24, 99, PIN_ERR_INVALID, "field 0: dtype 99");
    expect_refusal(24 + 16, 4, PIN_ERR_INVALID, "do not fit its 4 items");
    expect_refusal(24 + 24, 2, PIN_ERR_INVALID, "longest item has 3 rows, not 2");
    expect_refusal(24 + 152 + 65, 1, PIN_ERR_INVALID, "field 1: its parts are not where");
    expect_refusal(768, 1, PIN_ERR_INVALID, "do not begin with 0");
    expect_refusal(768 + 4, 5, PIN_ERR_INVALID, "field 0: item 1: its offsets");
    expect_refusal(768 + 12, 5, PIN_ERR_INVALID, "field 0: item 2: its offsets");
    expect_refusal(1536, 3, PIN_ERR_INVALID, "field 1: item 0: its offsets or sizes");
    pin_batch *batch = NULL;
    assert_fails(pin_batch_open("PINBATCH", 8, &batch), PIN_ERR_INVALID, "8 bytes are not a batch");
    assert_fails(pin_batch_open(NULL, 99, &batch), PIN_ERR_INVALID, "`data` is NULL");
}

TEST_MAIN(RUN(a_stored_batch_of_version_1_opens_whole),
          RUN(random_batches_open_from_a_copy_and_survive_damage), RUN(damage_is_named))
