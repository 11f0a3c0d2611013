// PyTorch's part of ArrayReader. It uses DLPack's C exchange API and PyTorch's stable C ABI,
// and public methods in the releases that lack them.
#ifndef PIN_PYTHON_TENSOR_READER_HPP
#define PIN_PYTHON_TENSOR_READER_HPP

#include "array.hpp"
#include "array_type.hpp"
#include "torch_abi.hpp"

#include <vector>

namespace pin_python {

class TensorReader {
  public:
    void read(nb::handle tensor, const ArrayType &type, Use use, Array &array);

  private:
    const Dtype *dtype_of(nb::handle tensor);
    const Dtype *describe(nb::handle tensor, const ArrayType &type, Array &array);
    TensorState state_of(nb::handle tensor, const ArrayType &type, Use use, const Array &array);

    // These four are of the last tensor.
    nb::object torch_dtype_;
    const Dtype *dtype_ = nullptr;
    uintptr_t storage_start_ = 0;
    int64_t storage_bytes_ = 0;

    std::vector<nb::object> copies_;
};

} // namespace pin_python

#endif
