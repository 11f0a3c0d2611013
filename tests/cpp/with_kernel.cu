// Must compile under nvcc without a warning: the header beside a kernel, on CUDA's own streams.
#include <pinalloc/pinalloc.hpp>

#include <vector>

template class pinalloc::buffer<float4>;
template class pinalloc::allocator<float4>;

static_assert(std::is_same_v<pin_stream, cudaStream_t>);

__global__ void measure(pin_view view, int64_t *lengths) {
    const auto *offsets = static_cast<const int64_t *>(view.offsets);
    lengths[threadIdx.x] = offsets[threadIdx.x + 1] - offsets[threadIdx.x];
}

int64_t first_length(const pin_field &field, void *device, size_t capacity, cudaStream_t stream) {
    const pinalloc::pool pool("limit=1GiB");
    pinalloc::memory_resource resource(pool);
    const std::pmr::vector<pin_field> fields(1, field, &resource);
    std::vector<int64_t, pinalloc::allocator<int64_t>> lengths(field.count, pool);
    const pinalloc::batch batch =
        pinalloc::nested_to_device(pool, fields, device, capacity, stream);
    measure<<<1, static_cast<unsigned>(field.count), 0, stream>>>(batch.view(0, device),
                                                                  lengths.data());
    pinalloc::fence(lengths.data(), stream);
    pinalloc::wait(lengths.data());
    return lengths.at(0);
}
