#include "src/problem/coincidence.hpp"

#include <algorithm>

namespace kreg::core {
namespace {

// Whether steps along `axes`, widest stride first, can cancel `offset`. Until a step is taken, only forward ones are
// tried, and taking none at all does not count. Where each stride clears all narrower axes, nothing branches.
bool can_cancel(std::span<const Axis> axes, int64_t offset, bool moved, int& budget) {
  if (axes.empty()) return moved && offset == 0;
  const auto [count, stride] = axes.front();
  if (count == 1) return can_cancel(axes.subspan(1), offset, moved, budget);
  int64_t reach = 0;
  for (const Axis& axis : axes.subspan(1)) reach += (axis.count - 1) * axis.stride;

  // Division rounds toward zero, which can only add a step that fails.
  const int64_t first = std::max(moved ? 1 - count : 0, (-reach - offset) / stride);
  const int64_t last = std::min(count - 1, (reach - offset) / stride);
  for (int64_t steps = first; steps <= last; ++steps) {
    if (--budget < 0 || can_cancel(axes.subspan(1), offset + steps * stride, moved || steps != 0, budget)) return true;
  }
  return false;
}

}  // namespace

bool may_coincide(std::span<Axis> axes) {
  if (std::any_of(axes.begin(), axes.end(), [](Axis axis) { return axis.count > 1 && axis.stride == 0; })) return true;
  std::sort(axes.begin(), axes.end(), [](Axis left, Axis right) { return left.stride > right.stride; });
  int budget = 1 << 20;
  return can_cancel(axes, 0, false, budget);
}

}  // namespace kreg::core
