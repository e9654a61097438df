// Reads DLPack capsules. They are borrowed, never consumed, so each one's own destructor releases its array.
#pragma once

#include "interpreter.hpp"

namespace kreg::python {

// The address of the first element; null for None.
void* address_of(PyObject* capsule);

// layouts(*capsules): for each, all that a plan may depend on, as the bytes that kreg/_view.py decodes.
PyObject* layouts(PyObject* arguments);

}  // namespace kreg::python
