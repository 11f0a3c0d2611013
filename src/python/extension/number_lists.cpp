#include "number_lists.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

namespace pin_python {
namespace {

constexpr int64_t exact_in_a_double = int64_t{1} << std::numeric_limits<double>::digits;
// Numbers lie scattered over the heap, and reading them is bound by cache misses.
constexpr int64_t prefetch_distance = 96;

bool is_sequence(nb::handle value) {
    return PyList_CheckExact(value.ptr()) || PyTuple_CheckExact(value.ptr());
}

bool read_integer(PyObject *number, int64_t &value) {
    if (!PyLong_CheckExact(number) && !PyBool_Check(number)) {
        return false;
    }
    const auto *integer = reinterpret_cast<PyLongObject *>(number);
#if PY_VERSION_HEX >= 0x030C0000
    if (PyUnstable_Long_IsCompact(integer)) {
        value = PyUnstable_Long_CompactValue(integer);
        return true;
    }
#else
    if (const Py_ssize_t sign = Py_SIZE(number); sign >= -1 && sign <= 1) {
        value = sign == 0 ? 0 : sign * static_cast<int64_t>(integer->ob_digit[0]);
        return true;
    }
#endif
    int overflow = 0;
    value = PyLong_AsLongLongAndOverflow(number, &overflow);
    return overflow == 0;
}

// False if `Element` cannot hold the number. A float type may round it.
template <typename Element> bool read_number(PyObject *number, Element &element) {
    int64_t integer = 0;
    if constexpr (std::is_same_v<Element, bool>) {
        element = number == Py_True;
        return PyBool_Check(number);
    } else if constexpr (std::is_integral_v<Element>) {
        return read_integer(number, integer) && !__builtin_add_overflow(integer, 0, &element);
    } else if (PyFloat_CheckExact(number)) {
        const double real = PyFloat_AS_DOUBLE(number);
        element = static_cast<Element>(real);
        return std::isinf(element) == std::isinf(real);
    } else {
        const bool is_integer = read_integer(number, integer);
        element = static_cast<Element>(integer);
        return is_integer && integer > -exact_in_a_double && integer < exact_in_a_double;
    }
}

// Checks each length again, because another thread may have changed a list since it was measured.
template <typename Element>
// NOLINTNEXTLINE(misc-no-recursion): at most PIN_MAX_NDIM deep
bool read_item(nb::handle item, const int64_t *shape, size_t ndim, Element *&next) {
    if (ndim == 0) {
        return read_number(item.ptr(), *next++);
    }
    if (!is_sequence(item)) {
        return false;
    }
    if (ndim > 1) {
        const nb::tuple rows(item);
        bool is_read = static_cast<int64_t>(rows.size()) == shape[0];
        for (size_t i = 0; is_read && i < rows.size(); i++) {
            is_read = read_item(rows[i], shape + 1, ndim - 1, next);
        }
        return is_read;
    }
    const nb::ft_object_guard guard(item);
    const int64_t length = PySequence_Fast_GET_SIZE(item.ptr());
    if (length != shape[0]) {
        return false;
    }
    PyObject **numbers = PySequence_Fast_ITEMS(item.ptr());
    Element *elements = next;
    for (int64_t i = 0; i < length; i++) {
        // Into L2, which allows more lines in flight than L1.
        __builtin_prefetch(numbers[std::min(i + prefetch_distance, length - 1)], 0, 2);
        if (!read_number(numbers[i], elements[i])) {
            return false;
        }
    }
    next += length;
    return true;
}

template <typename Element> bool read_as(const nb::tuple &items, size_t total, DenseItems &dense) {
    dense.values.reset(new char[total * sizeof(Element)]);
    auto *next = reinterpret_cast<Element *>(dense.values.get());
    const int64_t *shape = dense.shapes.data();
    for (nb::handle item : items) {
        if (!read_item(item, shape, dense.ndim, next)) {
            return false;
        }
        shape += dense.ndim;
    }
    return true;
}

bool read_values(const nb::tuple &items, size_t total, pin_dtype dtype, DenseItems &dense) {
    dense.dtype = &dtype_of(dtype);
    switch (dtype) {
    case PIN_BOOL:
        return read_as<bool>(items, total, dense);
    case PIN_INT8:
        return read_as<int8_t>(items, total, dense);
    case PIN_UINT8:
        return read_as<uint8_t>(items, total, dense);
    case PIN_INT16:
        return read_as<int16_t>(items, total, dense);
    case PIN_UINT16:
        return read_as<uint16_t>(items, total, dense);
    case PIN_INT32:
        return read_as<int32_t>(items, total, dense);
    case PIN_UINT32:
        return read_as<uint32_t>(items, total, dense);
    case PIN_INT64:
        return read_as<int64_t>(items, total, dense);
    case PIN_UINT64:
        return read_as<uint64_t>(items, total, dense);
    case PIN_FLOAT32:
        return read_as<float>(items, total, dense);
    case PIN_FLOAT64:
        return read_as<double>(items, total, dense);
    default:
        return false;
    }
}

// The shape that an item has if it is rectangular, from the first entry at each depth.
struct Shape {
    size_t ndim = 0;
    int64_t extents[PIN_MAX_NDIM] = {};
    size_t elements = 1;

    bool measure(nb::handle item) {
        nb::object part = nb::borrow(item);
        while (is_sequence(part)) {
            const nb::object sequence = part;
            const nb::ft_object_guard guard(sequence);
            const Py_ssize_t length = PySequence_Fast_GET_SIZE(sequence.ptr());
            if (ndim == PIN_MAX_NDIM || __builtin_mul_overflow(elements, length, &elements)) {
                return false;
            }
            extents[ndim++] = length;
            if (length == 0) {
                return ndim == 1;
            }
            part = nb::borrow(PySequence_Fast_GET_ITEM(sequence.ptr(), 0));
        }
        return PyLong_Check(part.ptr()) || PyFloat_CheckExact(part.ptr());
    }
};

// An empty list has the rank and the rows of the first item that is not empty.
bool measure_all(const nb::tuple &items, DenseItems &dense, size_t &total) {
    Shape model;
    for (nb::handle item : items) {
        model = {};
        if (!model.measure(item)) {
            return false;
        }
        if (model.elements > 0) {
            break;
        }
    }
    dense.ndim = model.ndim;
    dense.shapes.reserve(items.size() * model.ndim);
    model.extents[0] = 0;
    for (nb::handle item : items) {
        Shape shape;
        if (!shape.measure(item) || (shape.elements > 0 && shape.ndim != model.ndim) ||
            (shape.elements == 0 && model.ndim == 0) ||
            __builtin_add_overflow(total, shape.elements, &total)) {
            return false;
        }
        const int64_t *extents = shape.elements > 0 ? shape.extents : model.extents;
        dense.shapes.insert(dense.shapes.end(), extents, extents + model.ndim);
    }
    return total <= PTRDIFF_MAX / sizeof(int64_t);
}

} // namespace

std::optional<DenseItems> read_number_lists(const nb::tuple &items, const Dtype *dtype) {
    DenseItems dense;
    size_t total = 0;
    if (!measure_all(items, dense, total)) {
        return std::nullopt;
    }
    auto read = [&](pin_dtype as) { return read_values(items, total, as, dense); };
    // A type that is too narrow nearly always fails at the first number.
    if (dtype != nullptr ? read(dtype->id)
                         : (total > 0 && read(PIN_BOOL)) || read(PIN_INT64) || read(PIN_FLOAT64)) {
        return dense;
    }
    return std::nullopt;
}

} // namespace pin_python
