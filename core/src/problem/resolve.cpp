#include <algorithm>
#include <bit>
#include <cmath>

#include "src/problem/resolver.hpp"
#include "src/problem/types.hpp"

namespace kreg::core {
namespace {

void check_range(const Resolver& resolver, const Key& key, int64_t value) {
  resolver.require(value >= key.min, key.name, "must be at least ", key.min, ", not ", value);
  resolver.require(value <= key.max, key.name, "must be at most ", key.max, ", not ", value);
}

void check_limits(const Resolver& resolver, const Key& key) {
  const kreg_problem& problem = resolver.problem();
  switch (key.kind) {
    case Key::Kind::choice: resolver.require_one_of(key.values, key.get<int32_t>(problem), key.name, {}); break;
    case Key::Kind::flag:
    case Key::Kind::int32: check_range(resolver, key, key.get<int32_t>(problem)); break;
    case Key::Kind::int64: check_range(resolver, key, key.get<int64_t>(problem)); break;
    case Key::Kind::real: resolver.require(std::isfinite(key.get<double>(problem)), key.name, "must be finite"); break;
    case Key::Kind::spatial:
      for (int axis = 0; axis < problem.axes; ++axis) {
        const auto value = key.get<int64_t>(problem, axis);
        if (value != key.get<int64_t>(default_problem, axis)) check_range(resolver, key, value);
      }
      break;
    case Key::Kind::text: resolver.require(is_pin_name(key.get<const char*>(problem)), key.name, pin_name_rule); break;
  }
}

// The table's order makes `op` and `axes` sound before they are relied on.
void check_given_keys(const Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  const KeySet given = differing_keys(problem, default_problem);
  const std::span<const Key> keys = all_keys();
  for (size_t i = 0; i < keys.size(); ++i) {
    if (!given[i]) continue;
    if (!contains(keys[i].ops, problem.op) && keys[i].name != "op") {
      refuse(problem.op, keys[i].name, "is not a key of ", op_name(problem.op));
    }
    check_limits(resolver, keys[i]);
  }
  resolver.require(std::has_single_bit(static_cast<uint32_t>(problem.align)), "align", "must be a power of two, not ",
                   problem.align);
}

}  // namespace

void Resolver::refuse_value(ValueSet allowed, int32_t value, std::string_view key, std::string_view context) const {
  const Key& choice = *find_key(key);
  const bool named = value >= 0 && value < std::ssize(choice.value_names);
  refuse(problem().op, key, "must be ", std::has_single_bit(allowed) ? "" : "one of ", list_values(choice, allowed),
         context, ", not ", named ? concat(value_name(choice, value)) : concat(value));
}

void Resolver::place(kreg_operand operand, kreg_type type, int64_t extent, const Placement& placement,
                     std::string_view key) {
  if (extent == 0 || !uses_operand(problem(), operand)) return;
  const int bits = problem().planar != 0 ? part_bits(type) : kreg_type_bits(type);
  result_.footprints[operand] = {.bytes = (static_cast<size_t>(times(extent, bits, key)) + 7) / 8,
                                 .alignment = static_cast<size_t>(std::max(part_bits(type) / 8, 1)),
                                 .element_bits = bits,
                                 .placement = placement};
}

bool uses_operand(const kreg_problem& problem, kreg_operand operand) {
  switch (operand) {
    case KREG_OPERAND_A:
    case KREG_OPERAND_B: return problem.alpha != 0 || problem.alpha_imag != 0;
    case KREG_OPERAND_C: return problem.beta != 0 || problem.beta_imag != 0;
    case KREG_OPERAND_OUT: return true;
    case KREG_OPERAND_BIAS: return problem.bias != KREG_TYPE_NONE;
    case KREG_OPERAND_ROW_SCALE: return problem.row_scale != 0;
    case KREG_OPERAND_COL_SCALE: return problem.col_scale != 0;
    case KREG_OPERAND_MASK: return problem.mask != 0;
    case KREG_OPERAND_COLUMN_SUMS: return problem.column_sums != 0;
  }
  return false;
}

Resolved resolve(const kreg_problem& problem) {
  Resolved result{.problem = problem, .used = {}, .footprints = {}, .c_may_be_out = true};
  for (const char** pin : {&result.problem.plugin, &result.problem.kernel}) {
    if (*pin != nullptr && **pin == '\0') *pin = nullptr;
  }
  Resolver resolver(result);
  check_given_keys(resolver);
  switch (problem.op) {
    case KREG_OP_GEMM: resolve_gemm(resolver); break;
    case KREG_OP_CONV:
    case KREG_OP_DWCONV: resolve_conv(resolver); break;
    default: resolve_collective(resolver); break;
  }
  if (result.is_empty()) {
    const Footprint sums = result.footprints[KREG_OPERAND_COLUMN_SUMS];  // those of no rows are still written
    result.footprints = {};
    result.footprints[KREG_OPERAND_COLUMN_SUMS] = sums;
  }
  result.used = differing_keys(result.problem, resolver.implied());
  return result;
}

}  // namespace kreg::core
