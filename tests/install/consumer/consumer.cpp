// A user's C++ program: packs a batch and prints its offsets.
#include <pinalloc/pinalloc.hpp>

#include <cstdio>
#include <vector>

int main() try {
    const pinalloc::pool pool("limit=64MiB");
    const std::vector<int32_t, pinalloc::allocator<int32_t>> values({1, 2, 3, 4, 5}, pool);
    const int64_t lengths[] = {3, 2};
    const pin_tensor items[] = {{&values[0], &lengths[0], nullptr},
                                {&values[3], &lengths[1], nullptr}};
    pin_field field = PIN_FIELD_INIT;
    field.dtype = PIN_INT32;
    field.ndim = 1;
    field.items = items;
    field.count = 2;

    const pinalloc::batch batch = pinalloc::nested(pool, field);
    const auto *offsets = static_cast<const int64_t *>(batch.view(0).offsets);
    std::printf("pinalloc %s: offsets %d %d %d\n", pin_version(), static_cast<int>(offsets[0]),
                static_cast<int>(offsets[1]), static_cast<int>(offsets[2]));
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
