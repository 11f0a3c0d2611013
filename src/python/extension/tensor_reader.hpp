// PyTorch's part of ArrayReader. It uses DLPack's C exchange API and PyTorch's stable C ABI,
// and public methods in the releases that lack them.
#ifndef PIN_PYTHON_TENSOR_READER_HPP
#define PIN_PYTHON_TENSOR_READER_HPP

#include "array.hpp"
#include "array_type.hpp"

#include <vector>

namespace pin_python {

class TensorReader {
  public:
    void read(nb::handle tensor, const ArrayType &type, Use use, Array &array);

  private:
    const Dtype *dtype_of(nb::handle tensor);
    const Dtype *describe(nb::handle tensor, const ArrayType &type, Array &array);

    nb::object torch_dtype_; // of the last tensor
    const Dtype *dtype_ = nullptr;
    std::vector<nb::object> copies_;
};

} // namespace pin_python

#endif
