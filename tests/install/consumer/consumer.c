/* A user's C program: packs a batch and prints its offsets. */
#include <pinalloc/pinalloc.h>

#include <stdio.h>

int main(void) {
    const int32_t values[] = {1, 2, 3, 4, 5};
    const int64_t lengths[] = {3, 2};
    const pin_tensor items[] = {{values, &lengths[0], NULL}, {values + 3, &lengths[1], NULL}};
    pin_field field = PIN_FIELD_INIT;
    field.dtype = PIN_INT32;
    field.ndim = 1;
    field.items = items;
    field.count = 2;

    pin_batch *batch = NULL;
    pin_view view = PIN_VIEW_INIT;
    if (pin_nested(NULL, &field, 1, &batch) != PIN_OK ||
        pin_batch_view(batch, 0, NULL, &view) != PIN_OK) {
        fprintf(stderr, "%s\n", pin_last_error());
        return 1;
    }
    const int64_t *offsets = view.offsets;
    printf("pinalloc %s: offsets %d %d %d\n", pin_version(), (int)offsets[0], (int)offsets[1],
           (int)offsets[2]);
    pin_batch_free(batch);
    return 0;
}
