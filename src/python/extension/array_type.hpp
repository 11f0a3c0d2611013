// What one Python type offers for finding its objects' memory.
#ifndef PIN_PYTHON_ARRAY_TYPE_HPP
#define PIN_PYTHON_ARRAY_TYPE_HPP

#include "dlpack.hpp"
#include "errors.hpp"

namespace pin_python {

struct ArrayType {
    nb::object type;
    bool is_tensor = false;
    bool is_virtual_tensor = false; // __torch_dispatch__ decides its values, not its memory
    bool has_mask = false;
    bool has_dlpack = false;
    dlpack::Describe *describe = nullptr; // from DLPack's C exchange API
    // A tensor's methods, which cost less unbound.
    nb::object untyped_storage;
    nb::object storage_offset;
    nb::object is_neg;

    static ArrayType of(nb::handle object);

    bool is_type_of(nb::handle object) const {
        return object.type().is(type);
    }
};

} // namespace pin_python

#endif
