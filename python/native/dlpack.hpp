// Reads an export: a DLPack capsule, or an array whose type has DLPack's exchange table. Capsules are borrowed, never
// consumed, so each one's own destructor releases its array.
#pragma once

#include "interpreter.hpp"

namespace kreg::python {

// The address of the first element; null for None.
void* address_of(PyObject* exported);

// layouts(*exports): for each, all that a plan may depend on, as the bytes that kreg/_view.py decodes.
PyObject* layouts(PyObject* arguments);

// set_gpu(capsule, ordinal): corrects the GPU that an unversioned capsule names.
PyObject* set_gpu(PyObject* arguments);

// has_exchange_table(type): whether its arrays are their own exports.
PyObject* has_exchange_table(PyObject* arguments);

}  // namespace kreg::python
