// Calls the installed adapter as PyTorch's CUDA code would, where there is no GPU to do so.
#include <pinalloc/pinalloc.h>

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <cstring>
#include <string>

namespace {

constexpr size_t mib = size_t{1} << 20;

int streams_asked_for = 0;

struct Streams final : c10::impl::DeviceGuardImplInterface {
    c10::DeviceType type() const override {
        return at::kCUDA;
    }
    c10::Device exchangeDevice(c10::Device device) const override {
        return device;
    }
    c10::Device getDevice() const override {
        return {at::kCUDA, 0};
    }
    void setDevice(c10::Device /*device*/) const override {}
    void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}
    c10::Stream getStream(c10::Device device) const override {
        return c10::Stream(c10::Stream::DEFAULT, device);
    }
    c10::Stream exchangeStream(c10::Stream stream) const override {
        return stream;
    }
    c10::DeviceIndex deviceCount() const noexcept override {
        return 1;
    }
    void *getStreamNativeHandle(const c10::Stream /*stream*/) const override {
        streams_asked_for++;
        return nullptr;
    }
};

void use_blocks(at::HostAllocator &allocator) {
    const c10::Stream stream(c10::Stream::DEFAULT, c10::Device(at::kCUDA, 0));
    at::DataPtr block = allocator.allocate(3 * mib);
    char *data = static_cast<char *>(block.get());
    std::memset(data, 1, 3 * mib);
    TORCH_CHECK(allocator.record_event(data + 5, nullptr, stream));
    char pageable = 0;
    TORCH_CHECK(!allocator.record_event(&pageable, &pageable, stream));
    TORCH_CHECK(allocator.allocate(0).get() == nullptr);
    TORCH_CHECK(*static_cast<char *>(allocator.clone(data, 1).get()) == 1);
    TORCH_CHECK(allocator.get_stats().active_bytes.current == 3 * mib);
    try {
        allocator.allocate(6 * mib);
        TORCH_CHECK(false, "the limit was passed");
    } catch (const c10::OutOfMemoryError &error) {
        TORCH_CHECK(std::strstr(error.what(), "advice") != nullptr);
    }
}

void use_statistics(at::HostAllocator &allocator) {
    allocator.empty_cache();
    at::HostStats stats = allocator.get_stats();
    TORCH_CHECK(stats.active_requests.current == 0 && stats.active_requests.allocated == 2);
    TORCH_CHECK(stats.allocated_bytes.current == 0 &&
                stats.allocated_bytes.peak >= int64_t{3 * mib});
    TORCH_CHECK(stats.num_host_alloc > 0 && stats.num_host_free == stats.num_host_alloc);
    allocator.reset_peak_stats();
    stats = allocator.get_stats();
    TORCH_CHECK(stats.allocated_bytes.peak == 0 && stats.num_host_alloc > 0);
    allocator.reset_accumulated_stats();
    TORCH_CHECK(allocator.get_stats().num_host_alloc == 0);
}

void use_a_capture(at::HostAllocator &allocator) {
    for (const bool is_ours : {false, true}) {
        streams_asked_for = 0;
        allocator.begin_allocate_to_pool({1, 0}, [=](c10::Stream /*stream*/) { return is_ours; });
        allocator.allocate(1);
        allocator.end_allocate_to_pool({1, 0});
        allocator.allocate(1);
        allocator.release_pool({1, 0});
        TORCH_CHECK(streams_asked_for == (is_ours ? 1 : 0));
    }
}

} // namespace

// What went wrong, or nothing.
extern "C" PIN_API const char *use_adapter() {
    static std::string failure;
    static const c10::impl::DeviceGuardImplRegistrar registrar(at::kCUDA, new Streams);
    try {
        at::HostAllocator &allocator = *at::getHostAllocator(at::kCUDA);
        use_blocks(allocator);
        use_statistics(allocator);
        use_a_capture(allocator);
    } catch (const std::exception &error) {
        failure = error.what();
    }
    return failure.c_str();
}
