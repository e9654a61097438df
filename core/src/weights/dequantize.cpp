// The way back. A host may have filled in the struct, so nothing in it is trusted.
#include <algorithm>
#include <numeric>
#include <utility>

#include "src/support/sized_struct.hpp"
#include "src/weights/reader.hpp"
#include "src/weights/tiling.hpp"
#include "src/weights/weights.hpp"

namespace kreg::core {
namespace {

void check_memory(const kreg_weights& weights, size_t count) {
  const Resolved product = product_by(weights);
  const auto check = [&](kreg_operand operand, const char* name, const void* data, size_t bytes) {
    const size_t wanted = product.footprints[operand].bytes;
    if (bytes != wanted) fail(KREG_INVALID, name, ": has ", bytes, " bytes, but the weights' form needs ", wanted);
    if (bytes != 0 && data == nullptr) fail(KREG_INVALID, name, " is null");
  };
  check(KREG_OPERAND_B, "b", weights.b, weights.b_bytes);
  check(KREG_OPERAND_B_GROUP_SCALES, "b_group_scales", weights.b_group_scales, weights.b_group_scales_bytes);
  check(KREG_OPERAND_B_GROUP_OFFSETS, "b_group_offsets", weights.b_group_offsets, weights.b_group_offsets_bytes);
  const auto wanted = static_cast<size_t>(weights.batch * weights.n * weights.k);
  if (count != wanted) fail(KREG_INVALID, "count: is ", count, ", but there are ", wanted, " weights");
}

std::vector<int32_t> order_of(const kreg_weights& weights) {
  std::vector<int32_t> natural(weights.k);
  std::iota(natural.begin(), natural.end(), 0);
  if (weights.order == nullptr) return natural;
  std::vector<int32_t> order(weights.order, weights.order + weights.k), sorted = order;
  std::ranges::sort(sorted);
  if (sorted != natural) fail(KREG_INVALID, "order: must name each input once");
  return order;
}

}  // namespace

void dequantize(const kreg_weights& weights, std::span<float> values) {
  check_memory(weights, values.size());
  const std::vector<int32_t> order = order_of(weights);
  std::array<float, 256> table{};
  for (int code = 0; code < 1 << kreg_type_bits(weights.b_type); ++code) table[code] = code_value(weights.b_type, code);

  const int64_t n = weights.n, k = weights.k, groups = groups_of(weights);
  const bool has_zeros = weights.group_offset == KREG_GROUP_OFFSET_ZERO;
  const bool has_mins = weights.group_offset == KREG_GROUP_OFFSET_MIN;
  StripCodes strip(weights);
  const auto* tiled = static_cast<const uint8_t*>(weights.b);
  for (int64_t line = 0; line < weights.batch * n; ++line) {
    const int64_t matrix = line / n, column = line % n;
    if (column % KREG_TILED_COLUMNS == 0) strip.read_tiled(std::exchange(tiled, tiled + strip.tiled_bytes()));
    const uint8_t* const codes = strip.column(column % KREG_TILED_COLUMNS);
    float* const row = &values[line * k];
    const float factor = weights.col_scale != nullptr ? weights.col_scale[line] : 1;
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t at = (matrix * groups + group) * n + column, first = group * weights.group_size;
      const float scale = load_number(weights.b_group_scales, weights.scale_type, at);
      const float zero =
          has_zeros ? load_number(weights.b_group_offsets, KREG_TYPE_U8, at) : static_cast<float>(weights.b_zero);
      const float min = has_mins ? load_number(weights.b_group_offsets, weights.scale_type, at) : 0;
      const int64_t end = first + std::min(weights.group_size, k - first);
      for (int64_t i = first; i < end; ++i) row[order[i]] = (scale * (table[codes[i]] - zero) + min) * factor;
    }
  }
}

}  // namespace kreg::core
