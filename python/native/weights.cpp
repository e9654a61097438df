#include "weights.hpp"

#include <kreg/weights.h>

#include <vector>

namespace kreg::python {
namespace {

// The code "L" fills in an int64_t, a size_t or a pointer.
static_assert(sizeof(long long) == sizeof(void*));

struct OwnedWeights {
  static constexpr const char* capsule_name = "kreg.weights";
  std::unique_ptr<const kreg_weights, detail::Closer<kreg_weights_destroy>> weights;
};

PyObject* address(const void* pointer) { return PyLong_FromVoidPtr(const_cast<void*>(pointer)); }

kreg_tensor tensor_of(PyObject* fields) {
  kreg_tensor tensor;
  PyObject* shape = nullptr;
  parse(fields, "s(LL)iO!", &tensor.name, &tensor.data, &tensor.bytes, &tensor.type, &PyTuple_Type, &shape);
  tensor.axes = static_cast<int32_t>(PyTuple_Size(shape));
  // With more axes than fit, the library refuses the tensor by its name.
  if (tensor.axes <= KREG_MAX_TENSOR_AXES) {
    parse(shape, "|LLLL", &tensor.shape[0], &tensor.shape[1], &tensor.shape[2], &tensor.shape[3]);
  }
  return tensor;
}

}  // namespace

PyObject* import_weights(PyObject* arguments) {
  kreg_weights_source source;
  PyObject* given = nullptr;
  parse(arguments, "sO!LLLii", &source.format, &PyTuple_Type, &given, &source.n, &source.k, &source.group_size,
        &source.b_type, &source.scale_type);
  std::vector<kreg_tensor> tensors;
  for (Py_ssize_t i = 0; i < PyTuple_Size(given); ++i) tensors.push_back(tensor_of(PyTuple_GetItem(given, i)));
  source.tensors = tensors.data();
  source.tensor_count = tensors.size();

  auto owner = std::make_unique<OwnedWeights>();
  const kreg_weights* w = nullptr;
  without_gil([&] { check(kreg_weights_import(&source, &w)); });
  owner->weights.reset(w);
  return Py_BuildValue("N(LLiiLii)N(NNNNN)", wrap(std::move(owner)), w->n, w->k, w->b_type, w->scale_type,
                       w->group_size, w->group_offset, w->b_zero, w->stacked ? PyLong_FromLongLong(w->batch) : none(),
                       address(w->b), address(w->b_group_scales), address(w->b_group_offsets), address(w->col_scale),
                       address(w->order));
}

PyObject* dequantize(PyObject* arguments) {
  kreg_weights w;
  float* values = nullptr;
  parse(arguments, "(LLiiLii)L(LL)(LL)(LL)LLL", &w.n, &w.k, &w.b_type, &w.scale_type, &w.group_size, &w.group_offset,
        &w.b_zero, &w.batch, &w.b, &w.b_bytes, &w.b_group_scales, &w.b_group_scales_bytes, &w.b_group_offsets,
        &w.b_group_offsets_bytes, &w.col_scale, &w.order, &values);
  without_gil([&] { check(kreg_weights_dequantize(&w, values, w.batch * w.n * w.k)); });
  return none();
}

}  // namespace kreg::python
