// The innermost loop of every depthwise pass. A lane is a channel; a few neighbouring outputs stay in registers while
// the taps slide over them, so that each input vector is loaded once for up to seven multiplications.
#pragma once

#include "cpu/kernels/access.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

// Output o meets tap t at pixel `o * stride + t * dilation` of a staged row. Pixels and taps are whole vectors.
template <class Sum>
struct Slide {
  const int64_t* lines;  // for each line of taps, where its row starts, in numbers from `input`
  int64_t line_count;
  const Sum* input;
  int64_t stride, dilation;

  const Sum* taps;
  int64_t tap_count;
  int64_t tap_step, tap_line_step;  // in numbers

  Sum* to;
  int64_t to_step;
  int64_t outputs;
  bool accumulates;
  Lines upcoming;
};

inline constexpr int most_taps_held = 7;

// Taps that lie a stride apart see the same inputs, one output later.
template <int count, class Sum, int width>
KREG_ALWAYS_INLINE void slide_taps(Vector<Sum> (&sums)[width], const Sum* input, int64_t input_step, const Sum* taps,
                                   int64_t tap_step) {
  Vector<Sum> held[count];
  KREG_UNROLL
  for (int t = 0; t < count; ++t) held[t] = load(taps + t * tap_step);
  KREG_UNROLL
  for (int i = 0; i < width + count - 1; ++i) {
    const Vector<Sum> pixel = load(input);
    input += input_step;
    asm("" : "+r"(input));  // one running pointer: there are no registers for a multiple of the step for each pixel
    KREG_UNROLL
    for (int t = 0; t < count; ++t) {
      if (i - t >= 0 && i - t < width) sums[i - t] += pixel * held[t];
    }
  }
}

template <class Sum, int width>
[[gnu::noinline]] void slide(const Slide<Sum>& work) {
  const int64_t input_step = work.stride * lanes<Sum>;
  const int64_t tap_count = work.tap_count;
  // Without dilation, the taps of one remainder by the stride form a chain. With it, each is a chain of its own.
  const int64_t chains = work.dilation == 1 ? std::min(work.stride, tap_count) : tap_count;
  const int64_t chain_step = work.tap_step * chains;
  const int64_t shortest = chains <= 1 ? tap_count : tap_count / chains;
  const int64_t longer_chains = tap_count - shortest * chains;
  const uintptr_t* upcoming = work.upcoming.data();
  const uintptr_t* const upcoming_end = upcoming + work.upcoming.size();
  const uint32_t upcoming_per_line = ceil_div(uint32_t(work.upcoming.size()), uint32_t(work.line_count) + 1);

  Vector<Sum> sums[width]{};
  for (int64_t line = 0; line < work.line_count; ++line) {
    for (uint32_t i = 0; i < upcoming_per_line && upcoming != upcoming_end; ++i) prefetch(*upcoming++);
    for (int64_t chain = 0; chain < chains; ++chain) {
      const Sum* input = work.input + work.lines[line] + chain * work.dilation * lanes<Sum>;
      const Sum* taps = work.taps + line * work.tap_line_step + chain * work.tap_step;
      int64_t left = shortest + (chain < longer_chains ? 1 : 0);
      for (; left >= most_taps_held; left -= most_taps_held) {
        slide_taps<most_taps_held, Sum>(sums, input, input_step, taps, chain_step);
        input += most_taps_held * input_step;
        taps += most_taps_held * chain_step;
      }
      // 3, 2 and 1 make up any rest, with less code than a case for each.
      for (; left >= 3; left -= 3) {
        slide_taps<3, Sum>(sums, input, input_step, taps, chain_step);
        input += 3 * input_step;
        taps += 3 * chain_step;
      }
      if (left == 2) slide_taps<2, Sum>(sums, input, input_step, taps, chain_step);
      if (left == 1) slide_taps<1, Sum>(sums, input, input_step, taps, chain_step);
    }
  }
  while (upcoming != upcoming_end) prefetch(*upcoming++);

  Sum* const to = work.to;
  const int64_t to_step = work.to_step;
  const int64_t outputs = work.outputs;
  if (work.accumulates) {
    KREG_UNROLL
    for (int i = 0; i < width; ++i) {
      if (i < outputs) sums[i] += load(to + i * to_step);
    }
  }
  KREG_UNROLL
  for (int i = 0; i < width; ++i) {
    if (i < outputs) store(to + i * to_step, sums[i]);
  }
}

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
