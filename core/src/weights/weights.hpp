// The two directions behind weights.h.
#pragma once

#include <kreg/weights.h>

#include <memory>
#include <span>
#include <vector>

#include "src/ops/resolved.hpp"

namespace kreg::core {

struct ImportedWeights : kreg_weights {
  std::vector<uint8_t> codes, scales, offsets;
  std::vector<float> col_scales;
  std::vector<int32_t> sorted_inputs;
};

std::unique_ptr<ImportedWeights> import_weights(const kreg_weights_source& given);

void dequantize(const kreg_weights& weights, std::span<float> values);

void set_keys(const kreg_weights& weights, kreg_problem& problem);

// A product by weights of this form. Resolving it checks the form, and gives the sizes of its memory.
Resolved product_by(const kreg_weights& form);

}  // namespace kreg::core
