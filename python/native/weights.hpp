// kreg/weights.h on addresses in the host's memory. kreg/_native.pyi has the signatures.
#pragma once

#include "interpreter.hpp"

namespace kreg::python {

PyObject* import_weights(PyObject* arguments);
PyObject* dequantize(PyObject* arguments);

}  // namespace kreg::python
