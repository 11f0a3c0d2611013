/* Steps on nested batches. */
#include "fuzz/calls.h"
#include "nested/samples.h"

#define MAX_FIELDS 3
#define MAX_ITEMS 8
#define MAX_ELEMENTS 2048 /* so that the largest batch fits a lane */

static pin_status reserve_and_write(pin_pool *pool, const pin_field *fields, const sample *samples,
                                    size_t count, pin_batch **batch) {
    pin_status status = pin_nested_reserve(pool, fields, count, batch);
    for (size_t i = 0; status == PIN_OK && i < count; i++) {
        write_in_place(*batch, i, &samples[i]);
    }
    return status;
}

static pin_status pack_and_upload(model *state, const pin_field *fields, size_t count, size_t bytes,
                                  pin_batch **batch) {
    lane *path = choose_lane(state);
    char *to = lane_destination(path, bytes);
    assert_int_equal(
        pin_nested_to_device(state->pool, fields, count, to, bytes - 1, path->stream, batch),
        PIN_ERR_INVALID);
    pin_status status =
        pin_nested_to_device(state->pool, fields, count, to, bytes, path->stream, batch);
    if (status == PIN_OK) {
        expect_upload(path, (extent){pin_batch_data(*batch), bytes});
    }
    return status;
}

static sample choose_field(model *state, uint64_t *seed) {
    size_t elements = choose_size(state, MAX_ELEMENTS);
    size_t kind = choose(state, 4);
    sample made = (kind % 2 == 0 ? sample_make : sample_make_column)(seed, MAX_ITEMS, elements);
    if (kind >= 2) {
        sample_add_conversion(seed, &made);
    }
    return made;
}

void step_pack(model *state) {
    slot *place = choose_empty_slot(state);
    if (place == NULL) {
        return;
    }
    sample samples[MAX_FIELDS];
    pin_field fields[MAX_FIELDS];
    size_t count = 1 + choose(state, MAX_FIELDS);
    for (size_t i = 0; i < count; i++) {
        uint64_t seed = choose(state, 1 << 24);
        samples[i] = choose_field(state, &seed);
        fields[i] = samples[i].field;
    }
    size_t bytes = 0;
    assert_ok(pin_nested_size(fields, count, &bytes));
    pin_batch *batch = NULL;
    size_t way = choose(state, 3);
    if (had_room(way == 0   ? pin_nested(state->pool, fields, count, &batch)
                 : way == 1 ? reserve_and_write(state->pool, fields, samples, count, &batch)
                            : pack_and_upload(state, fields, count, bytes, &batch))) {
        assert_int_equal(pin_batch_bytes(batch), bytes);
        check_batch(batch, pin_batch_data(batch), samples, count);
        occupy(state, place, BATCH, (extent){pin_batch_data(batch), bytes});
        place->batch = batch;
        choose_sample(state, place);
        memcpy(place->sample_copy, place->sample.start, place->sample.bytes);
    }
    for (size_t i = 0; i < count; i++) {
        sample_free(&samples[i]);
    }
}

/* Over a block that uploads may still be reading, which the call must wait for. */
void step_pack_into(model *state) {
    slot *place = choose_slot(state);
    if (place->kind != BLOCK || is_held(state, place->whole)) {
        return;
    }
    uint64_t seed = choose(state, 1 << 24);
    sample made = choose_field(state, &seed);
    if (choose(state, 2) == 0) {
        sample_add_capacity(&seed, &made);
    }
    size_t bytes = 0;
    assert_ok(pin_nested_size(&made.field, 1, &bytes));
    extent block = place->whole;
    pin_status status = pin_nested_into(&made.field, 1, block.start, block.bytes, NULL);
    assert_int_equal(status, bytes <= block.bytes ? PIN_OK : PIN_ERR_INVALID);
    if (status == PIN_OK) {
        pin_batch *opened = NULL;
        assert_ok(pin_batch_open(block.start, bytes, &opened));
        check_batch(opened, block.start, &made, 1);
        pin_batch_free(opened);
        memcpy(place->sample_copy, place->sample.start, place->sample.bytes);
    }
    sample_free(&made);
}

static int64_t choose_odd_number(model *state) {
    static const int64_t edges[] = {-1,        INT64_MIN,        INT64_MAX,        INT64_MAX / 2,
                                    INT32_MAX, INT64_C(1) << 31, INT64_C(1) << 32, 3037000500};
    size_t choice = choose(state, 64);
    return choice < PIN_COUNT_OF(edges) ? edges[choice] : (int64_t)(choice % 4);
}

/* Every item of a batch that was accepted must have its shape, and lie within the batch. */
static void check_items(const pin_batch *batch, const pin_field *field) {
    for (size_t i = 0; i < field->count; i++) {
        pin_item item = PIN_ITEM_INIT;
        assert_ok(pin_batch_item(batch, 0, i, &item));
        assert_memory_equal(item.shape, field->items[i].shape,
                            (size_t)field->ndim * sizeof *item.shape);
        REQUIRE((uintptr_t)item.data - (uintptr_t)pin_batch_data(batch) <= pin_batch_bytes(batch));
    }
    pin_item beyond = PIN_ITEM_INIT;
    assert_int_equal(pin_batch_item(batch, 0, field->count, &beyond), PIN_ERR_INVALID);
}

/* Shapes that no memory could back, so it goes to the calls that read no values. */
void step_odd_field(model *state) {
    int64_t shapes[MAX_ITEMS][PIN_MAX_NDIM];
    pin_tensor items[MAX_ITEMS];
    pin_field field = PIN_FIELD_INIT;
    field.dtype = (int32_t)choose(state, PIN_COMPLEX128 + 2);
    field.ndim = (int32_t)choose(state, PIN_MAX_NDIM + 3) - 1;
    field.layout = (int32_t)choose(state, PIN_PADDED + 2);
    field.offsets_dtype = PIN_INT32 + (int32_t)choose(state, 3);
    field.count = choose(state, 4);
    field.items = items;
    for (size_t i = 0; i < field.count; i++) {
        for (int32_t axis = 0; axis < PIN_MAX_NDIM; axis++) {
            shapes[i][axis] = axis < field.ndim ? choose_odd_number(state) : 0;
        }
        items[i] = (pin_tensor){NULL, shapes[i], NULL};
    }
    size_t bytes = 0;
    pin_batch *batch = NULL;
    pin_status sized = pin_nested_size(&field, 1, &bytes);
    pin_status reserved = pin_nested_reserve(state->pool, &field, 1, &batch);
    if (sized != PIN_OK) {
        REQUIRE((sized == PIN_ERR_INVALID || sized == PIN_ERR_OVERFLOW) && reserved == sized);
        assert_null(batch);
    } else if (bytes > LARGEST_LIMIT) {
        REQUIRE(reserved == PIN_ERR_OUT_OF_MEMORY || reserved == PIN_ERR_OVERFLOW);
    } else if (had_room(reserved)) {
        assert_int_equal(pin_batch_bytes(batch), bytes);
        check_items(batch, &field);
        pin_batch_free(batch);
    }
}

#define ODD_CHUNKS 4
#define ODD_ROWS 3

/* A chunk whose offsets may be anything. Its arrays have no slack, and value N is N + 1. */
static pin_chunk choose_odd_chunk(model *state, size_t items, size_t end) {
    size_t rows = choose(state, ODD_ROWS + 1);
    int16_t *values = rows > 0 ? malloc(rows * sizeof *values) : NULL;
    int64_t *offsets = malloc((items + 1) * sizeof *offsets);
    REQUIRE(offsets != NULL && (values != NULL || rows == 0));
    for (size_t i = 0; i < rows; i++) {
        values[i] = (int16_t)(i + 1);
    }
    for (size_t i = 0; i <= items; i++) {
        offsets[i] = choose_odd_number(state);
    }
    return (pin_chunk){values, rows, offsets, end, NULL, 0};
}

/* Appends the item's values the plain way. Returns false if it must be refused. */
static bool expect_item(const pin_column *column, int64_t index, int16_t **next) {
    const pin_chunk *chunk = column->chunks;
    if (index < 0 || (size_t)index >= chunk[column->chunk_count - 1].end) {
        return false;
    }
    int64_t first = 0;
    for (; (size_t)index >= chunk->end; chunk++) {
        first = (int64_t)chunk->end;
    }
    const int64_t in_table[] = {index - first, index - first + 1};
    const int64_t *range =
        column->offsets_dtype == 0 ? in_table : (const int64_t *)chunk->offsets + (index - first);
    if (range[0] < 0 || range[1] < range[0] || range[1] > (int64_t)chunk->rows) {
        return false;
    }
    for (int64_t row = range[0]; row < range[1]; row++) {
        *(*next)++ = (int16_t)(row + 1);
    }
    return true;
}

void step_odd_column(model *state) {
    pin_chunk chunks[ODD_CHUNKS] = {0};
    bool is_table = choose(state, 2) == 0;
    const size_t count = 1 + choose(state, ODD_CHUNKS);
    pin_column column = {sizeof column, chunks, count, NULL, NULL, is_table ? 0 : PIN_INT64};
    for (size_t i = 0, end = 0; i < count; i++) {
        size_t items = choose(state, 4);
        end += items;
        chunks[i] = choose_odd_chunk(state, items, end);
    }
    int64_t indices[MAX_ITEMS];
    pin_field field = field_of(PIN_INT16, !is_table, PIN_JAGGED, NULL, choose(state, MAX_ITEMS));
    field.column = &column;
    field.indices = choose(state, 2) == 0 ? NULL : indices;
    int16_t wanted[MAX_ITEMS * ODD_ROWS];
    int16_t *next = wanted;
    char text[32] = "";
    for (size_t i = 0; i < field.count; i++) {
        indices[i] = field.indices != NULL ? choose_odd_number(state) : (int64_t)i;
        if (text[0] == '\0' && !expect_item(&column, indices[i], &next)) {
            snprintf(text, sizeof text, "item %zu: ", i);
        }
    }
    _Alignas(PIN_CACHE_LINE) char packed[KIB];
    assert_fails(pin_nested_write(&field, 1, packed, sizeof packed),
                 text[0] == '\0' ? PIN_OK : PIN_ERR_INVALID, text);
    if (text[0] == '\0') {
        pin_batch *batch = NULL;
        assert_ok(pin_batch_open(packed, sizeof packed, &batch));
        pin_view view = view_of(batch, 0);
        assert_int_equal(view.values_bytes, (size_t)(next - wanted) * sizeof *wanted);
        assert_memory_equal(view.values, wanted, view.values_bytes);
        pin_batch_free(batch);
    }
    for (size_t i = 0; i < count; i++) {
        free((void *)chunks[i].values);
        free((void *)chunks[i].offsets);
    }
}
