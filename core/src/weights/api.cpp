// weights.h: checks what a host passes, and lets no exception out.
#include "src/problem/resolve.hpp"
#include "src/support/sized_struct.hpp"
#include "src/weights/weights.hpp"

namespace kreg::core {

void set_keys(const kreg_weights& weights, kreg_problem& problem) {
  problem.op = KREG_OP_GEMM;
  problem.batch = weights.batch;
  problem.n = weights.n;
  problem.k = weights.k;
  problem.b_layout = KREG_LAYOUT_TILED;
  problem.b_type = weights.b_type;
  problem.b_zero = weights.b_zero;
  problem.scale_type = weights.scale_type;
  problem.group_size = weights.group_size;
  problem.group_offset = weights.group_offset;
  problem.col_scale = static_cast<kreg_bool>(weights.col_scale != nullptr);
}

Resolved product_by(const kreg_weights& form) {
  for (const auto& [name, size] :
       {std::pair{"batch", form.batch}, {"n", form.n}, {"k", form.k}, {"group_size", form.group_size}}) {
    if (size < 1 || size > INT32_MAX) fail(KREG_INVALID, name, ": ", size, " is not from 1 to ", INT32_MAX);
  }
  if (form.b_type == KREG_TYPE_NONE || form.scale_type == KREG_TYPE_NONE) {
    fail(KREG_INVALID, "the weights need a b_type and a scale_type");
  }
  kreg_problem problem{.type = KREG_TYPE_F32, .m = 1};
  set_keys(form, problem);
  return resolve(problem);
}

}  // namespace kreg::core

using namespace kreg::core;

kreg_status kreg_weights_import(const kreg_weights_source* source, const kreg_weights** weights) {
  return guarded([&] {
    required(weights, "weights") = nullptr;
    *weights = import_weights(read_struct(source, "source")).release();
  });
}

void kreg_weights_destroy(const kreg_weights* weights) { delete static_cast<const ImportedWeights*>(weights); }

kreg_status kreg_weights_set_keys(const kreg_weights* weights, kreg_problem* problem) {
  return guarded([&] {
    const kreg_weights form = read_struct(weights, "weights");
    kreg_problem keys = read_struct(problem, "problem");
    if (problem->struct_size < offsetof(kreg_problem, group_offset) + sizeof keys.group_offset) {
      fail(KREG_INVALID, "problem: is of a release that has no keys for quantised weights");
    }
    product_by(form);
    set_keys(form, keys);
    write_struct(keys, problem, problem->struct_size);
  });
}

kreg_status kreg_weights_dequantize(const kreg_weights* weights, float* values, size_t count) {
  return guarded([&] { dequantize(read_struct(weights, "weights"), {&required(values, "values"), count}); });
}
