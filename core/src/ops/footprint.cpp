#include "src/ops/footprint.hpp"

#include <algorithm>

namespace kreg::core {
namespace {

// More than any address space holds. Beneath it, the bits of two operands can be counted together.
constexpr size_t max_bytes = size_t{1} << 57;

// A strided array of bits.
struct Box {
  int64_t first = 0;
  int64_t reach = 0;  // from its first bit to its last
  std::array<Axis, max_search_axes / 2> axes;

  [[nodiscard]] bool is_empty() const { return axes[0].count == 0 || axes[1].count == 0; }
};

Box box_of(const Footprint& footprint, int64_t first, int64_t run_length, Axis runs) {
  const int bits = footprint.element_bits;
  Box box{.first = first * bits, .axes = {{{run_length * bits, 1}, runs}}};
  std::copy(footprint.placement.axes.begin() + 1, footprint.placement.axes.end(), box.axes.begin() + 2);
  for (Axis& axis : std::span(box.axes).subspan(1)) axis.stride = axis.count > 1 ? axis.stride * bits : 0;
  for (const Axis& axis : box.axes) box.reach += (axis.count - 1) * axis.stride;
  return box;
}

// The whole lines, and the blocks of a padded one. Either may be empty.
std::array<Box, 2> boxes_of(const Footprint& footprint) {
  const auto& [line_length, axes, block, padding] = footprint.placement;
  if (padding == 0) return {box_of(footprint, 0, line_length, axes[0]), box_of(footprint, 0, 0, {})};
  const Axis whole{axes[0].count - 1, axes[0].stride};
  return {box_of(footprint, 0, line_length, whole),
          box_of(footprint, whole.count * whole.stride, block - padding, {line_length / block, block})};
}

// If one box is walked forwards from its first bit and the other backwards from its last, they meet where the two walks
// together span the distance between those bits.
Answer boxes_meet(const Box& box, const Box& other, int64_t bits_to_other) {
  if (box.is_empty() || other.is_empty()) return Answer::no;
  std::array<Axis, max_search_axes> both;
  std::copy(other.axes.begin(), other.axes.end(), std::copy(box.axes.begin(), box.axes.end(), both.begin()));
  return holds_offset(both, bits_to_other + other.first + other.reach - box.first);
}

}  // namespace

bool lie_alike(const Footprint& footprint, const Footprint& other) {
  const auto same = [](Axis left, Axis right) {
    return left.count == right.count && (left.count == 1 || left.stride == right.stride);
  };
  const Placement& ours = footprint.placement;
  const Placement& theirs = other.placement;
  return footprint.element_bits == other.element_bits && ours.line_length == theirs.line_length &&
         std::equal(ours.axes.begin(), ours.axes.end(), theirs.axes.begin(), same);
}

Answer elements_meet(uintptr_t start, const Footprint& footprint, uintptr_t other_start, const Footprint& other) {
  if (std::max(footprint.bytes, other.bytes) > max_bytes) return Answer::undecided;
  const int64_t bits_to_other = static_cast<int64_t>(other_start - start) * 8;
  const std::array<Box, 2> other_boxes = boxes_of(other);
  Answer answer = Answer::no;
  for (const Box& box : boxes_of(footprint)) {
    for (const Box& other_box : other_boxes) answer = std::max(answer, boxes_meet(box, other_box, bits_to_other));
  }
  return answer;
}

}  // namespace kreg::core
