/* Somebody's plug-in, which uses the library and is then unloaded. */
#include <pinalloc/pinalloc.h>

pin_status plugin_work(void);

/* Leaves a cache on the calling thread, and workers still lingering. */
pin_status plugin_work(void) {
    static char data[1 << 20];
    pin_tensor item = {data, &(int64_t){sizeof data}, NULL};
    pin_field field = PIN_FIELD_INIT;
    field.dtype = PIN_UINT8;
    field.ndim = 1;
    field.items = &item;
    field.count = 1;
    pin_batch *batch = NULL;
    pin_status status = pin_nested(NULL, &field, 1, &batch);
    pin_batch_free(batch);
    return status;
}
