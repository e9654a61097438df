#include "src/ops/offsets.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace kreg::core {
namespace {

// Tries the steps along each axis, widest stride first. Where each stride clears all narrower axes, nothing branches.
class Search {
 public:
  explicit Search(std::span<const Axis> given) {
    std::array<Axis, max_search_axes> sorted;
    const auto end = std::partial_sort_copy(given.begin(), given.end(), sorted.begin(), sorted.end(),
                                            [](Axis left, Axis right) { return left.stride < right.stride; });
    std::for_each(sorted.begin(), end, [this](Axis axis) { add(axis); });
    for (size_t i = 0; i < count_; ++i) {
      reach_[i + 1] = reach_[i] + (axes_[i].count - 1) * axes_[i].stride;
      if (i > 0) period_[i + 1] = std::gcd(period_[i], axes_[i].stride);
    }
  }

  Answer find(int64_t offset) { return find(count_, offset); }

 private:
  // An axis that carries on a narrower one without a gap only lengthens it, so views of one array share their axes.
  void add(Axis axis) {
    if (axis.count == 1 || axis.stride == 0) return;
    for (Axis& narrower : std::span(axes_).first(count_)) {
      const int64_t ratio = axis.stride / narrower.stride;
      if (ratio <= narrower.count && axis.stride % narrower.stride == 0) {
        narrower.count += (axis.count - 1) * ratio;
        return;
      }
    }
    axes_[count_++] = axis;
  }

  // Along the narrowest `depth` axes.
  Answer find(size_t depth, int64_t offset) {
    if (offset < 0 || offset > reach_[depth]) return Answer::no;
    if (depth == 0) return Answer::yes;
    if (depth > 1 && offset % period_[depth] > reach_[1]) return Answer::no;

    const auto [count, stride] = axes_[depth - 1];
    for (int64_t steps = std::min(count - 1, offset / stride); steps >= 0; --steps) {
      const int64_t rest = offset - steps * stride;
      if (rest > reach_[depth - 1]) break;
      if (--budget_ < 0) return Answer::undecided;
      if (const Answer answer = find(depth - 1, rest); answer != Answer::no) return answer;
    }
    return Answer::no;
  }

  std::array<Axis, max_search_axes> axes_;  // narrowest stride first
  size_t count_ = 0;
  // By depth: the last offset that those axes reach, and what divides all of their strides but the narrowest.
  std::array<int64_t, max_search_axes + 1> reach_{};
  std::array<int64_t, max_search_axes + 1> period_{};
  int budget_ = 1 << 22;
};

}  // namespace

Answer holds_offset(std::span<const Axis> axes, int64_t offset) { return Search(axes).find(offset); }

// The distances between two elements form a strided array too: at least one step along the last axis, and any number
// of steps in either direction along the others. The elements meet if it holds 0.
Answer last_axis_collides(std::span<const Axis> axes) {
  const Axis last = axes.back();
  if (last.count == 1) return Answer::no;
  std::array<Axis, max_search_axes> distances{{{last.count - 1, last.stride}}};
  int64_t least = last.stride;
  for (size_t i = 0; i + 1 < axes.size(); ++i) {
    distances.at(i + 1) = {2 * axes[i].count - 1, axes[i].stride};
    least -= (axes[i].count - 1) * axes[i].stride;
  }
  return holds_offset(distances, -least);
}

}  // namespace kreg::core
