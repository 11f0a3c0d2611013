/* Bytes for pin_batch_open(). Whatever it accepts must lie within them. */
#include "fuzz/fuzz.h"

static void check_inside(const void *part, size_t bytes, const void *start, size_t size) {
    size_t at = (uintptr_t)part - (uintptr_t)start;
    REQUIRE(part == NULL || (at <= size && bytes <= size - at));
}

static void check_item(const pin_view *view, const pin_item *item) {
    size_t reach = (size_t)view->element_bytes;
    bool empty = false;
    for (int32_t axis = 0; axis < item->ndim; axis++) {
        REQUIRE(item->shape[axis] >= 0 && item->strides[axis] >= 0);
        empty |= item->shape[axis] == 0;
        reach += (size_t)(item->shape[axis] - 1) * (size_t)item->strides[axis];
    }
    REQUIRE(item->ndim == 0 || item->shape[0] <= view->max_rows);
    check_inside(item->data, empty ? 0 : reach, view->values, view->values_bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pin_batch *batch = NULL;
    pin_status status = pin_batch_open(data, size, &batch);
    REQUIRE(status == PIN_OK || status == PIN_ERR_INVALID || status == PIN_ERR_UNSUPPORTED);
    for (size_t field = 0; field < pin_batch_field_count(batch); field++) {
        pin_view view = view_of(batch, field);
        check_inside(view.values, view.values_bytes, data, size);
        check_inside(view.offsets, (view.slots + 1) * (view.offsets_dtype == PIN_INT32 ? 4 : 8),
                     data, size);
        check_inside(view.sizes, view.slots * (size_t)view.ndim * 8, data, size);
        for (size_t i = 0; i < view.count; i++) {
            pin_item item = PIN_ITEM_INIT;
            assert_ok(pin_batch_item(batch, field, i, &item));
            check_item(&view, &item);
        }
    }
    pin_batch_free(batch);
    return 0;
}
