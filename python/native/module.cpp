// kreg._native: the few calls that the package makes into the library.
#include "communicators.hpp"
#include "dlpack.hpp"
#include "plans.hpp"
#include "weights.hpp"

namespace kreg::python {
namespace {

PyObject* version(PyObject* /*arguments*/) { return PyUnicode_FromString(kreg_version()); }

template <auto function>
constexpr PyMethodDef method(const char* name) {
  return {name, entry<function>, METH_VARARGS, nullptr};
}

PyMethodDef methods[] = {
    method<version>("version"),
    method<layouts>("layouts"),
    method<has_exchange_table>("has_exchange_table"),
    method<set_gpu>("set_gpu"),
    method<operands>("operands"),
    method<plan>("plan"),
    method<choice>("choice"),
    method<run>("run"),
    method<explain>("explain"),
    method<reopen_registry>("reopen_registry"),
    method<import_weights>("import_weights"),
    method<dequantize>("dequantize"),
    method<new_id>("new_id"),
    method<join>("join"),
    method<join_all>("join_all"),
    method<split>("split"),
    method<check_status>("check_status"),
    method<abort_all>("abort_all"),
    method<close_rank>("close_rank"),
    method<end_waits_on_interrupt>("end_waits_on_interrupt"),
    method<register_buffer>("register_buffer"),
    method<deregister_buffer>("deregister_buffer"),
    method<communicate_group>("communicate_group"),
    {},
};

PyModuleDef definition{PyModuleDef_HEAD_INIT, "kreg._native", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace kreg::python

PyMODINIT_FUNC PyInit__native() { return PyModuleDef_Init(&kreg::python::definition); }
