// Plans, made from a problem's words and run on DLPack exports. kreg/_native.pyi has the signatures.
#pragma once

#include "interpreter.hpp"

namespace kreg::python {

// The process's one registry, opened when first needed.
const Registry& registry();

PyObject* operands(PyObject* arguments);
PyObject* plan(PyObject* arguments);
PyObject* run(PyObject* arguments);

}  // namespace kreg::python
