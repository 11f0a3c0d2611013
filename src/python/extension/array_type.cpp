#include "array_type.hpp"

#include <utility>

namespace pin_python {
namespace {

ArrayType inspect(nb::handle type) {
    ArrayType found;
    found.type = nb::borrow(type);
    found.has_dlpack = nb::hasattr(type, "__dlpack__");
    found.has_mask = nb::hasattr(type, "mask") && nb::hasattr(type, "filled");
    found.is_tensor = nb::hasattr(type, "untyped_storage") && nb::hasattr(type, "resolve_neg");
    if (found.is_tensor) {
        nb::object usual = nb::module_::import_("torch").attr("Tensor").attr("__torch_dispatch__");
        found.is_virtual_tensor = !usual.is(nb::getattr(type, "__torch_dispatch__", usual));
        found.untyped_storage = type.attr("untyped_storage");
        found.storage_offset = type.attr("storage_offset");
        found.is_neg = type.attr("is_neg");
    }
    nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
    if (const auto *table = dlpack::open<dlpack::ExchangeTable>(capsule, "dlpack_exchange_api")) {
        found.describe = table->describe;
    }
    return found;
}

} // namespace

// Caches the last type, because inspecting one takes longer than packing a small batch.
ArrayType ArrayType::of(nb::handle object) {
    static ArrayType &last = *new ArrayType; // leaked: static destructors run after Python exits
    static nb::ft_mutex mutex;               // no Python code may run under it
    {
        const nb::ft_lock_guard lock(mutex);
        if (last.is_type_of(object)) {
            return last;
        }
    }
    ArrayType found = inspect(object.type());
    ArrayType evicted = found;
    const nb::ft_lock_guard lock(mutex);
    std::swap(last, evicted);
    return found;
}

} // namespace pin_python
