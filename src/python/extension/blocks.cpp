#include "blocks.hpp"

#include "borrowed_blocks.hpp"
#include "fields.hpp"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <new>
#include <optional>

namespace pin_python {
namespace {

std::atomic<bool> torch_fences = false; // the adapter is loaded
thread_local bool is_dropping_uploaded = false;

// Without our adapter, PyTorch queues asynchronous copies from any pinned tensor, but tracks only
// the tensors that it allocated.
bool may_have_unfenced_copies(const Block &block) {
    if (!block.exposed || is_dropping_uploaded) {
        return false;
    }
    PyObject *modules = PySys_GetObject("modules");
    return modules != nullptr && PyDict_Check(modules) &&
           PyDict_GetItemString(modules, "torch") != nullptr;
}

} // namespace

void Block::expose() {
    if (!torch_fences) {
        exposed = true;
    }
}

Block::~Block() {
    bool must_wait = may_have_unfenced_copies(*this);
    if (lender != nullptr) {
        if (must_wait) {
            lender->has_unfenced_copies = true;
        }
        pin_batch_free(batch);
        return;
    }
    const GilRelease released;
    if (must_wait && pin_wait_for_devices(pool->handle) == PIN_ERR_DEVICE) {
        return; // a copy may still run, so the memory must never be reused
    }
    pin_batch_free(batch);
    pin_free(own);
}

namespace {

// Where one field's parts lie in any copy of its batch, with its tables for use on the host.
struct Parts {
    const char *dtype;
    int32_t layout;
    int32_t ndim;
    bool narrow_offsets;
    size_t count;
    size_t slots;
    size_t listed; // the slots in `offsets` and `sizes`: all, or the first of equal items
    int64_t max_rows;
    std::vector<int64_t> shape;
    size_t values_at;
    size_t values_bytes;
    size_t offsets_at;
    size_t sizes_at;
    nb::bytes offsets; // empty if the layout has none
    nb::bytes sizes;
};

Parts parts_of_field(const Block &block, size_t field) {
    pin_view view = PIN_VIEW_INIT;
    check(pin_batch_view(block.batch, field, nullptr, &view));
    auto position = [&](const void *part) {
        return part != nullptr ? static_cast<size_t>(static_cast<const char *>(part) - block.data())
                               : 0;
    };
    auto table = [](const void *part, size_t bytes) {
        return part != nullptr ? nb::bytes(part, bytes) : nb::bytes("");
    };
    bool narrow = view.offsets_dtype == PIN_INT32;
    // For short rows, copying a whole table on one thread would take half as long as packing.
    bool are_equal = field < block.has_equal_items.size() && block.has_equal_items[field];
    size_t listed = are_equal && view.count > 0 ? 1 : view.slots;
    return {dtype_of(view.dtype).name,
            view.layout,
            view.ndim,
            narrow,
            view.count,
            view.slots,
            listed,
            view.max_rows,
            {view.values_shape, view.values_shape + view.values_ndim},
            position(view.values),
            view.values_bytes,
            position(view.offsets),
            position(view.sizes),
            table(view.offsets, (listed + 1) * (narrow ? sizeof(int32_t) : sizeof(int64_t))),
            table(view.sizes, listed * static_cast<size_t>(view.ndim) * sizeof(int64_t))};
}

nb::list parts_of(const Block &block) {
    nb::list all;
    for (size_t field = 0; field < pin_batch_field_count(block.batch); field++) {
        all.append(parts_of_field(block, field));
    }
    return all;
}

std::unique_ptr<Block> allocate(const SharedPool &pool, size_t bytes) {
    auto block = std::make_unique<Block>(pool);
    check_without_gil([&] { return pin_alloc(pool->handle, bytes, &block->own); });
    block->own_bytes = bytes;
    return block;
}

void note_equal_items(Block &block, const std::vector<pin_field> &fields) {
    for (size_t i = 0; i < fields.size(); i++) {
        if (fields[i].column != nullptr && fields[i].column->offsets_dtype == 0) {
            block.has_equal_items.resize(fields.size());
            block.has_equal_items[i] = true;
        }
    }
}

std::unique_ptr<Block> pack(const SharedPool &pool, const nb::tuple &fields) {
    std::vector<pin_field> plain = unwrap(fields);
    auto block = std::make_unique<Block>(pool);
    pin_status status = without_gil(
        [&] { return pin_nested(pool->handle, plain.data(), plain.size(), &block->batch); });
    check_packing(status, fields);
    note_equal_items(*block, plain);
    return block;
}

// Gets an upload's device buffer from Python, between the library's planning and its packing.
struct BufferRequest {
    nb::handle allocate;
    nb::object buffer;
    std::exception_ptr error;
    std::optional<GilRelease> released;

    static void *answer(void *context, size_t bytes) {
        auto &request = *static_cast<BufferRequest *>(context);
        void *device = nullptr;
        request.released.reset();
        try {
            nb::object buffer_and_address = request.allocate(bytes);
            request.buffer = buffer_and_address[0];
            device = pointer_at(nb::cast<uintptr_t>(buffer_and_address[1]));
        } catch (const std::exception &) {
            request.error = std::current_exception();
        }
        request.released.emplace();
        return device;
    }
};

// Planning this many items takes less time than winning the GIL back from a busy thread.
constexpr size_t most_items_planned_with_gil = 1024;

// `allocate(bytes)` returns a device buffer and its address. This returns that buffer and each
// field's Parts, and frees the pinned block at once. It is one function because each call from
// Python is a large part of a small batch's time.
nb::tuple pack_and_upload(const Pool &pool, const nb::tuple &fields, nb::handle allocate,
                          uintptr_t stream) {
    std::vector<pin_field> plain = unwrap(fields);
    Block block(nullptr);
    BufferRequest request;
    request.allocate = allocate;
    if (std::any_of(plain.begin(), plain.end(), [](const pin_field &field) {
            return field.count > most_items_planned_with_gil;
        })) {
        request.released.emplace();
    }
    const pin_status status =
        pin_nested_upload(pool.handle, plain.data(), plain.size(), BufferRequest::answer, &request,
                          pointer_at<pin_stream>(stream), &block.batch);
    request.released.reset();
    if (request.error) {
        std::rethrow_exception(request.error);
    }
    check_packing(status, fields);
    note_equal_items(block, plain);
    return nb::make_tuple(request.buffer, parts_of(block));
}

std::unique_ptr<Block>
open_copy(const SharedPool &pool,
          const nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu> &packed) {
    std::unique_ptr<Block> block = allocate(pool, packed.size());
    check_without_gil([&] {
        if (block->own != nullptr) {
            std::memcpy(block->own, packed.data(), packed.size());
        }
        return pin_batch_open(block->own, packed.size(), &block->batch);
    });
    return block;
}

nb::ndarray<nb::numpy, uint8_t> bytes_of(nb::pointer_and_handle<Block> self, bool expose) {
    if (expose) {
        self.p->expose();
    }
    return {self.p->data(), {self.p->size()}, self.h};
}

// The buffer protocol, which costs less than an array of the bytes.
int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    Block &block = *nb::inst_ptr<Block>(self);
    block.expose();
    return PyBuffer_FillInfo(view, self, block.data(), static_cast<Py_ssize_t>(block.size()), 0,
                             flags);
}

// Implements __dlpack__(), whose other arguments are `options`. It exports as kDLCPU with explicit
// strides, the form that every consumer accepts.
nb::object export_values(nb::pointer_and_handle<Block> self, size_t field, bool copy,
                         const nb::dict &options) {
    pin_view view = PIN_VIEW_INIT;
    check(pin_batch_view(self.p->batch, field, nullptr, &view));
    const Dtype &dtype = dtype_of(view.dtype);
    std::vector<size_t> shape(view.values_shape, view.values_shape + view.values_ndim);
    nb::object owner = nb::borrow(self.h);
    void *values = view.values;
    if (copy) {
        constexpr std::align_val_t alignment{256}; // DLPack's
        values = operator new(view.values_bytes, alignment);
        owner = nb::capsule(values, [](void *own) noexcept { operator delete(own, alignment); });
        without_gil([&] {
            std::copy_n(static_cast<char *>(view.values), view.values_bytes,
                        static_cast<char *>(values));
        });
    } else {
        self.p->expose();
    }
    nb::ndarray<nb::array_api> array(
        values, shape.size(), shape.data(), owner, nullptr,
        nb::dlpack::dtype{static_cast<uint8_t>(dtype.kind), dtype.bits, 1}, nb::device::cpu::value);
    nb::object capsule = nb::cast(array).attr("__dlpack__")(**options);
    if (dlpack::Versioned *versioned = dlpack::open_versioned(capsule); versioned && copy) {
        versioned->flags |= dlpack::Versioned::is_copied;
    }
    return capsule;
}

// False for a loader's batch that could not be pinned.
bool is_in_a_pool(const Block &block) {
    pin_block info = PIN_BLOCK_INIT;
    return block.lender == nullptr || pin_block_info(block.data(), &info) == PIN_OK;
}

void upload(const Block &block, const Pool &pool, size_t at, size_t bytes, uintptr_t device,
            uintptr_t stream) {
    const pin_copy copy{pointer_at(device), block.data() + at, bytes};
    auto *on = pointer_at<pin_stream>(stream);
    check_without_gil([&] {
        return is_in_a_pool(block) ? pin_copy_to_device(copy.to, copy.from, bytes, on)
                                   : pin_upload(pool.handle, &copy, 1, on, nullptr);
    });
}

// The collector is paused, since it could free other blocks on this thread meanwhile.
void drop_uploaded(const nb::list &objects) {
    const bool was_collecting = PyGC_Disable() != 0;
    is_dropping_uploaded = true;
    PyList_SetSlice(objects.ptr(), 0, PY_SSIZE_T_MAX, nullptr);
    is_dropping_uploaded = false;
    if (was_collecting) {
        PyGC_Enable();
    }
}

} // namespace

void bind_blocks(nb::module_ &module) {
    nb::class_<Parts>(module, "Parts")
        .def_ro("dtype", &Parts::dtype)
        .def_ro("layout", &Parts::layout)
        .def_ro("ndim", &Parts::ndim)
        .def_ro("narrow_offsets", &Parts::narrow_offsets)
        .def_ro("count", &Parts::count)
        .def_ro("slots", &Parts::slots)
        .def_ro("listed", &Parts::listed)
        .def_ro("max_rows", &Parts::max_rows)
        .def_ro("shape", &Parts::shape)
        .def_ro("values_at", &Parts::values_at)
        .def_ro("values_bytes", &Parts::values_bytes)
        .def_ro("offsets_at", &Parts::offsets_at)
        .def_ro("sizes_at", &Parts::sizes_at)
        .def_ro("offsets", &Parts::offsets)
        .def_ro("sizes", &Parts::sizes);
    static const PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void *>(get_buffer)},
                                        {}};
    nb::class_<Block> blocks(module, "Block", nb::type_slots(slots));
    blocks.def_static("allocate", allocate)
        .def_static("pack", pack)
        .def_static("open_copy", open_copy)
        .def_prop_ro("size", &Block::size)
        .def_prop_ro("pinned",
                     [](const Block &block) { return pin_is_pinned(block.data(), block.size()); })
        .def("parts", parts_of)
        .def("as_bytes", bytes_of, nb::arg("expose"))
        .def("export_values", export_values)
        .def("upload", upload)
        .def("wait", [](const Block &block) {
            if (is_in_a_pool(block)) {
                check_without_gil([&] { return pin_wait(block.data(), -1); });
            }
        });
    bind_borrowed_blocks(blocks);
    module.def("drop_uploaded", drop_uploaded);
    module.def("pack_and_upload", pack_and_upload);
    module.def("trust_torch_to_fence", [] { torch_fences = true; });
}

} // namespace pin_python
