// Brings a product's inputs into the form that a kernel loads, by way of the workspace where they are not in it.
#pragma once

#include "common/plan/gemm/product.hpp"
#include "common/plan/steps.hpp"

namespace kreg {

enum class ComplexInputs : int32_t {
  real_product,  // for a kernel that knows only real numbers: A as pairs, and B as doubled pairs in twice the rows
  pairs,         // each number as (re, im)
  as_stored,     // plain matrices only, conjugation and planes left to the kernel
};

enum class Contiguous : int32_t { either, depth, rows };

// What a mainloop asks of its inputs. Each is at least a byte wide or b1, and has one contiguous side.
struct InputRules {
  int alignment = 16;                                         // bytes, of addresses and strides; 0: an element's own
  Contiguous a = Contiguous::either, b = Contiguous::either;  // which side must be
  bool whole_lines = false;  // a line's length must be a multiple of the alignment too, or be padded to one
  ComplexInputs complex = ComplexInputs::real_product;

  bool operator==(const InputRules&) const = default;
};

// One input as the kernel finds it.
struct Input {
  Matrix matrix;
  bool k_major = true;
  bool repacked = false;

  // The elements between neighbouring lines: rows if k_major, else steps along the depth.
  [[nodiscard]] int64_t line_stride() const { return k_major ? matrix.view.row_strides[0] : matrix.view.column_stride; }
};

struct InputRoutes {
  Input a, b;
  int64_t depth;  // as the kernel counts it: twice the product's if complex numbers become real ones
  const char* objection = nullptr;

  // Adds the steps that copy the inputs, and that sum them for zero points.
  InputRoutes(const kreg_problem& problem, const Product& product, const InputRules& rules, const kreg_device& device,
              Steps& steps);

  [[nodiscard]] double bytes() const;
};

}  // namespace kreg
