#include "tensor_reader.hpp"

#include <string_view>
#include <utility>

namespace pin_python {
namespace {

// Interned once, since these are looked up for every tensor.
struct Names {
    PyObject *dtype = PyUnicode_InternFromString("dtype");
    PyObject *is_conj = PyUnicode_InternFromString("is_conj");
    PyObject *is_cpu = PyUnicode_InternFromString("is_cpu");
    PyObject *shape = PyUnicode_InternFromString("shape");
    PyObject *stride = PyUnicode_InternFromString("stride");
    PyObject *data_ptr = PyUnicode_InternFromString("data_ptr");
    PyObject *nbytes = PyUnicode_InternFromString("nbytes");
};

const Names &names() {
    static const Names interned;
    return interned;
}

nb::object owned(PyObject *result) {
    if (result == nullptr) {
        throw nb::python_error();
    }
    return nb::steal(result);
}

nb::object call(nb::handle object, PyObject *method) {
    return owned(PyObject_CallMethodNoArgs(object.ptr(), method));
}

nb::object call_unbound(nb::handle method, nb::handle object) {
    return owned(PyObject_CallOneArg(method.ptr(), object.ptr()));
}

bool is_true(nb::handle value) {
    return value.ptr() == Py_True;
}

// For a PyTorch without the exchange API, and for dtypes that DLPack lacks or mistakes.
void describe_by_methods(nb::handle tensor, const Dtype *dtype, Array &array) {
    if (is_true(nb::getattr(tensor, names().is_cpu))) {
        array.gpu = Array::host;
    } else {
        array.set_device(is_true(tensor.attr("is_cuda")) ? nb::device::cuda::value : 0,
                         nb::cast<int32_t>(tensor.attr("get_device")()));
    }
    array.dtype = dtype;
    array.itemsize =
        dtype != nullptr ? dtype->bits / 8 : nb::cast<int64_t>(tensor.attr("itemsize"));
    array.data = pointer_at<char *>(nb::cast<uintptr_t>(call(tensor, names().data_ptr)));
    nb::object shape = nb::getattr(tensor, names().shape);
    nb::object steps = call(tensor, names().stride);
    array.set_ndim(static_cast<int64_t>(nb::len(shape)));
    for (int32_t axis = 0; axis < array.ndim; axis++) {
        array.shape[axis] = nb::cast<int64_t>(shape[axis]);
        array.strides[axis] = nb::cast<int64_t>(steps[axis]);
    }
    array.set_axes(array.ndim, array.shape, array.strides, array.itemsize);
}

// From the first element to the end of the last. PyTorch has no negative strides.
uint64_t bytes_spanned(const Array &array) {
    auto bytes = static_cast<uint64_t>(array.itemsize);
    for (int32_t axis = 0; axis < array.ndim; axis++) {
        uint64_t reach = 0;
        if (__builtin_mul_overflow(array.shape[axis] - 1, array.strides[axis], &reach) ||
            __builtin_add_overflow(bytes, reach, &bytes)) {
            return UINT64_MAX;
        }
    }
    return bytes;
}

uint64_t byte_offset(const Array &array, const TensorState &state) {
    return static_cast<uint64_t>(state.storage_offset) * static_cast<uint64_t>(array.itemsize);
}

bool lies_in_storage(const Array &array, const TensorState &state) {
    auto size = static_cast<uint64_t>(state.storage_bytes);
    uint64_t offset = byte_offset(array, state);
    return offset <= size && bytes_spanned(array) <= size - offset;
}

// A tensor keeps its shape and offset when its storage is freed or shrunk, as sharded training
// does, and a tensor of 4-bit elements claims more bytes than it has.
void check_storage(const Array &array, const TensorState &state) {
    uint64_t offset = byte_offset(array, state);
    // PyTorch adds the offset even to a null pointer.
    if (array.data == nullptr || reinterpret_cast<uintptr_t>(array.data) == offset) {
        throw BadArray{PyExc_ValueError, "is not empty, but has no storage"};
    }
    if (!lies_in_storage(array, state)) {
        throw BadArray{PyExc_ValueError, "spans " + std::to_string(bytes_spanned(array)) +
                                             " bytes from byte " + std::to_string(offset) +
                                             ", but its storage has " +
                                             std::to_string(state.storage_bytes)};
    }
}

} // namespace

// By name, because DLPack reports torch.uint4 and its like as 8-bit integers.
const Dtype *TensorReader::dtype_of(nb::handle tensor) {
    nb::object dtype = nb::getattr(tensor, names().dtype);
    if (!dtype.is(torch_dtype_)) {
        nb::str text(dtype);
        std::string_view name = text.c_str();
        dtype_ = find_dtype(name.substr(name.find('.') + 1));
        torch_dtype_ = std::move(dtype);
    }
    return dtype_;
}

const Dtype *TensorReader::describe(nb::handle tensor, const ArrayType &type, Array &array) {
    nb::dlpack::dltensor described;
    // Most tensors have the dtype of the one before, and DLPack mistakes none above 8 bits.
    if (type.describe != nullptr && dtype_ != nullptr && dtype_->bits > 8) {
        const nb::dlpack::dtype last{static_cast<uint8_t>(dtype_->kind), dtype_->bits, 1};
        if (type.describe(tensor.ptr(), &described) != 0) {
            PyErr_Clear(); // if the cause is not its dtype, it recurs below
        } else if (described.dtype == last) {
            array.set_from(described);
            return dtype_;
        }
    }
    const Dtype *dtype = dtype_of(tensor);
    if (type.describe == nullptr || dtype == nullptr) {
        describe_by_methods(tensor, dtype, array);
    } else if (type.describe(tensor.ptr(), &described) == 0) {
        array.set_from(described);
    } else {
        throw nb::python_error();
    }
    return dtype;
}

TensorState TensorReader::state_of(nb::handle tensor, const ArrayType &type, Use use,
                                   const Array &array) {
    if (std::optional<TensorState> state = state_from_abi(tensor.ptr())) {
        return *state;
    }
    bool may_be_complex = dtype_ == nullptr || dtype_->kind == Kind::Complex;
    TensorState state{storage_bytes_, nb::cast<int64_t>(call_unbound(type.storage_offset, tensor)),
                      is_true(call_unbound(type.is_neg, tensor)),
                      may_be_complex && is_true(call(tensor, names().is_conj))};
    // Items are often slices of one tensor. A batch keeps them alive, so the same start means the
    // same memory, and its size need not be asked for again.
    uintptr_t start = reinterpret_cast<uintptr_t>(array.data) - byte_offset(array, state);
    if (use != Use::Pack || start != storage_start_ || !lies_in_storage(array, state)) {
        nb::object storage = call_unbound(type.untyped_storage, tensor);
        state.storage_bytes = storage_bytes_ = nb::cast<int64_t>(call(storage, names().nbytes));
        storage_start_ = start;
    }
    return state;
}

void TensorReader::read(nb::handle tensor, const ArrayType &type, Use use, Array &array) {
    if (type.is_virtual_tensor) {
        throw BadArray{PyExc_TypeError,
                       std::string("is a ") + Py_TYPE(tensor.ptr())->tp_name +
                           ", whose values are not its memory; convert it to a plain tensor"};
    }
    const Dtype *dtype = describe(tensor, type, array);
    if (array.is_empty()) {
        return;
    }
    TensorState state = state_of(tensor, type, use, array);
    check_storage(array, state); // first, because resolving a flag reads the memory
    // PyTorch negates and conjugates by setting a flag, which DLPack does not export.
    if (state.is_neg || state.is_conj) {
        if (use == Use::Write) {
            throw BadArray{PyExc_ValueError, "is a conjugated or negated view of its memory"};
        }
        nb::object resolved = tensor.attr("resolve_conj")().attr("resolve_neg")();
        describe_by_methods(resolved, dtype, array);
        copies_.push_back(std::move(resolved));
    }
}

} // namespace pin_python
