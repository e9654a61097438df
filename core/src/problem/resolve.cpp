#include "src/problem/resolve.hpp"

#include <bit>
#include <cmath>

#include "src/ops/resolver.hpp"
#include "src/problem/operations.hpp"
#include "src/problem/scalars.hpp"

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

// The table's order makes `axes` sound before it is relied on.
void check_given_keys(const Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  const KeySet given = differing_keys(problem, default_problem);
  const std::span<const Key> keys = all_keys();
  for (size_t i = 0; i < keys.size(); ++i) {
    if (!given[i]) continue;
    if (!contains(keys[i].ops, problem.op)) {
      refuse(problem.op, keys[i].name, "is not a key of ", op_name(problem.op));
    }
    check_limits(resolver, keys[i]);
  }
  resolver.require(std::has_single_bit(static_cast<uint32_t>(problem.align)), "align", "must be a power of two, not ",
                   problem.align);
}

// An empty output needs none. Another output may remain, as the column sums of no rows do.
void forget_inputs(Resolved& empty) {
  for (const Operand& operand : empty.operation->operands) {
    if (operand.access != Operand::Access::output) empty.footprints[operand.id] = {};
  }
}

}  // namespace

const Operation& operation_of(kreg_op op) {
  for (const Operation* operation : operations) {
    if (contains(operation->ops, op)) return *operation;
  }
  refuse(op, "op", "must be one of ", join(op_names, ", "), ", not ", static_cast<int32_t>(op));
}

Resolved resolve(const kreg_problem& problem) {
  Resolved result{.problem = problem, .operation = &operation_of(problem.op)};
  for (const char** pin : {&result.problem.plugin, &result.problem.kernel}) {
    if (*pin != nullptr && **pin == '\0') *pin = nullptr;
  }
  Resolver resolver(result, all_keys());
  check_given_keys(resolver);
  result.operation->resolve(resolver);
  if (!contains(collectives, problem.op)) check_scalar_ranges(result.problem, scalars_of(result.problem));
  if (result.is_empty()) forget_inputs(result);
  result.used = differing_keys(result.problem, resolver.implied());
  return result;
}

}  // namespace kreg::core
