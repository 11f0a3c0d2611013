// The parts of the extension that nothing else in it uses.
#ifndef PIN_PYTHON_MODULE_HPP
#define PIN_PYTHON_MODULE_HPP

#include <nanobind/nanobind.h>

namespace pin_python {

void bind_files(nanobind::module_ &module);
void bind_rings(nanobind::module_ &module);

} // namespace pin_python

#endif
