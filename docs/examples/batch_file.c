/* Caches a batch in a file, and loads it straight to the GPU. */
#include "check.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const int32_t text[] = {11, 12, 13, 21, 22};

static void save(const char *path) {
    const int64_t lengths[] = {3, 2};
    const pin_tensor items[] = {{&text[0], &lengths[0], NULL}, {&text[3], &lengths[1], NULL}};
    pin_field field = PIN_FIELD_INIT;
    field.dtype = PIN_INT32;
    field.ndim = 1;
    field.items = items;
    field.count = 2;

    pin_batch *batch = NULL;
    pin_file *file = NULL;
    check(pin_nested(NULL, &field, 1, &batch));
    check(pin_file_open(NULL, path, PIN_FILE_WRITE | PIN_FILE_CREATE | PIN_FILE_TRUNCATE, &file));
    check(pin_file_write(file, pin_batch_data(batch), pin_batch_bytes(batch), 0, NULL, NULL));
    check(pin_file_close(file));
    pin_batch_free(batch);
}

/* Returns the device's copy, and in `view` the addresses of its first field. */
static void *load(int fd, pin_view *view) {
    pin_file *file = NULL;
    uint64_t bytes = 0;
    void *device = NULL;
    pin_file_result result = PIN_FILE_RESULT_INIT;
    check(pin_file_from_fd(NULL, fd, PIN_FILE_READ | PIN_FILE_DIRECT, &file));
    check(pin_file_size(file, &bytes));
    check_cuda(cudaMalloc(&device, bytes));
    check(pin_file_read(file, device, bytes, 0, NULL, &result));
    check(pin_file_close(file));
    printf("%s: %s\n", result.route == PIN_ROUTE_CUFILE ? "cuFile" : "staged", result.reason);

    /* Opening reads only the header and the tables, so the values never enter this mapping. */
    void *mapped = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, fd, 0);
    expect(mapped != MAP_FAILED, "cannot map the file");
    pin_batch *batch = NULL;
    check(pin_batch_open(mapped, bytes, &batch));
    check(pin_batch_view(batch, 0, device, view));
    pin_batch_free(batch);
    munmap(mapped, bytes);
    return device;
}

int main(void) {
    skip_without_gpu();
    char path[] = "batch-XXXXXX";
    int fd = mkstemp(path);
    expect(fd >= 0, "cannot create a file in the current directory");
    save(path);
    unlink(path);
    pin_view view = PIN_VIEW_INIT;
    void *device = load(fd, &view);
    close(fd);

    /* A kernel would now read view.values and view.offsets. */
    void *values = NULL;
    check(pin_alloc(NULL, view.values_bytes, &values));
    check(pin_copy_to_host(values, view.values, view.values_bytes, NULL));
    check(pin_wait(values, -1));
    expect(view.values_bytes == sizeof text && memcmp(values, text, sizeof text) == 0,
           "the values are wrong");
    check(pin_free(values));
    check_cuda(cudaFree(device));
    return 0;
}
