// Reads part of a factor as a dense matrix. This is all that tells a convolution from a gemm.
#pragma once

#include "cpu/kernels/access.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

template <class Number>
class Gatherer {
 public:
  static constexpr int most_lines = 16;

  Gatherer(const Factor& factor, const Task<ProductJob>& task, int64_t batch)
      : factor_(factor),
        input_(Input::of(factor.operand, task.job.formats, task.operands)),
        origin_(factor.origin + factor.batch.at(batch)) {}

  [[nodiscard]] const Input& input() const { return input_; }
  [[nodiscard]] int64_t offset() const { return origin_.offset(); }

  // Each line of `to` is a stretch of the depth, or of the side. A line may be overrun by less than a vector.
  void by_depth(Number* to, int64_t pitch, Range side, Range depth) const {
    gather(to, pitch, factor_.side, side, factor_.depth, depth);
  }
  void by_side(Number* to, int64_t pitch, Range side, Range depth) const {
    gather(to, pitch, factor_.depth, depth, factor_.side, side);
  }

  [[gnu::noinline]] void announce(Range side, Range depth, Upcoming& upcoming) const {
    if (!factor_.along_depth || factor_.depth.step().offset() != 1) return;
    for_each_run(factor_.side, side, factor_.depth, depth,
                 [&](int64_t /*line*/, Range /*run*/, Range data, int64_t at) {
                   if (data.count > 0) upcoming.add(input_.data, input_.type, at, data.count);
                 });
  }

 private:
  // The part of a run that is not padding. A run moves along one axis at most, and forwards.
  static Range clip(const Position& first, const Position& step, int64_t count, const Position& bounds) {
    Range data{0, count};
    for (size_t axis = 1; axis <= KREG_MAX_AXES; ++axis) {
      if (step[axis] != 0) {
        data = Range::between(first[axis], step[axis], count, 0, bounds[axis]);
      } else if (first[axis] < 0 || first[axis] >= bounds[axis]) {
        return {};
      }
    }
    return data;
  }

  // visit(line, the run's place in the line, the place of its data, the offset of that data)
  template <class Visit>
  KREG_ALWAYS_INLINE void for_each_run(const Index& across, Range lines, const Index& along, Range range,
                                       Visit visit) const {
    Position starts[most_lines];
    across.for_each_run(lines, [&](const Position& first, int64_t done, int64_t count) {
      for (int64_t i = 0; i < count; ++i) starts[done + i] = origin_ + first + across.step() * i;
    });
    const Position step = along.step();
    const Position bounds = factor_.bounds;
    along.for_each_run(range, [&](const Position& run, int64_t done, int64_t count) {
      // The whole run is data if each coordinate of its start is below this.
      const Position room = bounds + step * (1 - count);
      const auto fits = [&](const Position& first, size_t axis) {
        return first[axis] >= 0 && first[axis] < room[axis];
      };
      for (int64_t line = 0; line < lines.count; ++line) {
        const Position first = starts[line] + run;
        const Range data =
            fits(first, 1) && fits(first, 2) && fits(first, 3) ? Range{0, count} : clip(first, step, count, bounds);
        visit(line, Range{done, count}, Range{done + data.begin, data.count},
              first.offset() + data.begin * step.offset());
      }
    });
  }

  [[gnu::noinline]] void gather(Number* to, int64_t pitch, const Index& across, Range lines, const Index& along,
                                Range range) const {
    with_codec<Number>(input_.type, [&]<class Codec>(Codec /*codec*/) {
      const auto* from = static_cast<const typename Codec::Raw*>(input_.data);
      const int64_t step = along.step().offset();
      const int32_t zero = input_.zero;
      // From left to right, so that each write covers what the last one spilled.
      for_each_run(across, lines, along, range, [=](int64_t line, Range run, Range data, int64_t at) {
        Number* numbers = to + line * pitch;
        clear(numbers + run.begin, data.begin - run.begin);
        if (data.count > 0) read_run<Codec>(numbers + data.begin, from + at, step, data.count, zero);
        clear(numbers + data.end(), run.end() - data.end());
      });
    });
  }

  const Factor& factor_;
  Input input_;
  Position origin_;
};

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
