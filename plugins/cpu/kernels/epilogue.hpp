// From finished sums to stored elements. It works on a small patch at a time, one pass for each part that the problem
// has, so that no choice is made inside a loop and everything stays in the first cache.
#pragma once

#include "cpu/kernels/access.hpp"
#include "cpu/kernels/activation.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

// Lines of evenly spaced results.
struct Patch {
  Position first;
  int64_t lines;
  Position line_step;
  int64_t count;
  Position step;

  [[nodiscard]] Grid grid(size_t part) const { return {first[part], lines, line_step[part], count, step[part]}; }
};

template <class Sum>
class Epilogue {
 public:
  Epilogue(const Formats& formats, const kreg_operands& operands)
      : formats_(formats),
        operands_(operands),
        scalars_(scalars_of(operands)),
        stays_whole_(whole_sums && formats.out == KREG_TYPE_S32 && is_whole(scalars_.alpha) &&
                     scalars_.out_scale == 1 && !formats.has_scales &&
                     (!formats.has_bias || (formats.bias == KREG_TYPE_S32 && scalars_.bias_scale == 1)) &&
                     (!formats.has_c || (is_integer(formats.c) && is_whole(scalars_.beta))) &&
                     formats.activation <= KREG_ACTIVATION_RELU),
        only_converts_((stays_whole_ || !whole_sums) && scalars_.alpha == 1 && scalars_.out_scale == 1 &&
                       !formats.has_scales && !formats.has_bias && !formats.has_c && operands.mask == nullptr &&
                       operands.pre_activation == nullptr && formats.activation == KREG_ACTIVATION_NONE) {}

  // The output, if a kernel may store its sums there as they are; else null.
  [[nodiscard]] Sum* bare_output() const {
    const kreg_type own = whole_sums ? KREG_TYPE_S32 : (sizeof(Sum) == 8 ? KREG_TYPE_F64 : KREG_TYPE_F32);
    return only_converts_ && formats_.out == own && scalars_.out_zero == 0 ? static_cast<Sum*>(operands_.out) : nullptr;
  }

  // Asks for the lines that `finish` will touch.
  void announce(const Patch& patch, Upcoming& upcoming) const {
    if (patch.step.offset() != 1) return;
    for (int64_t line = 0; line < patch.lines; ++line) {
      const Position first = patch.first + patch.line_step * line;
      upcoming.add(operands_.out, formats_.out, first.offset(), patch.count);
      if (formats_.has_c && operands_.c != operands_.out)
        upcoming.add(operands_.c, formats_.c, first[c_offset], patch.count);
    }
  }

  // Reads whole vectors of `sums`.
  [[gnu::noinline]] void finish(const Sum* sums, int64_t pitch, const Patch& patch) const {
    if (only_converts_) return write_grid(operands_.out, formats_.out, scalars_.out_zero, patch.grid(0), sums, pitch);
    for (int64_t i = 0; i < patch.count; i += longest_line) {
      const int64_t count = std::min(longest_line, patch.count - i);
      const int64_t most_lines = patch_numbers / round_up(count, lanes<Sum>);
      for (int64_t line = 0; line < patch.lines; line += most_lines) {
        const Patch part{patch.first + patch.line_step * line + patch.step * i,
                         std::min(most_lines, patch.lines - line), patch.line_step, count, patch.step};
        if (stays_whole_) {
          apply<Sum>(sums + line * pitch + i, pitch, part);
        } else {
          apply<Real>(sums + line * pitch + i, pitch, part);
        }
      }
    }
  }

 private:
  static constexpr bool whole_sums = std::is_integral_v<Sum>;
  using Real = std::conditional_t<whole_sums, float, Sum>;
  static constexpr int64_t longest_line = 256;
  static constexpr int64_t patch_numbers = 1024;

  // With those that lie in the operands' memory multiplied in.
  static kreg_scalars scalars_of(const kreg_operands& operands) {
    const auto read = [](const void* scalar) {
      return scalar != nullptr ? double{*static_cast<const Real*>(scalar)} : 1;
    };
    kreg_scalars scalars = *operands.scalars;
    scalars.alpha *= read(operands.device_alpha) * read(operands.a_scale) * read(operands.b_scale);
    scalars.beta *= read(operands.device_beta) * read(operands.c_scale);
    scalars.out_scale *= read(operands.d_scale);
    return scalars;
  }

  static bool is_whole(double scalar) { return scalar == std::trunc(scalar); }

  template <class Number>
  static Number scalar_as(double scalar) {
    if constexpr (std::is_integral_v<Number>) {
      return static_cast<Number>(static_cast<int64_t>(std::fmod(scalar, 0x1p32)));
    } else {
      return static_cast<Number>(scalar);
    }
  }

  // What a number's sign is read from.
  template <class Number>
  static auto with_sign(Vector<Number> vector) {
    if constexpr (std::is_integral_v<Number>) {
      return Ints(vector);
    } else {
      return vector;
    }
  }

  template <class Number>
  void apply(const Sum* sums, int64_t sums_pitch, const Patch& patch) const {
    using V = Vector<Number>;
    alignas(line_bytes) Number values[patch_numbers];
    alignas(line_bytes) Number terms[patch_numbers];
    const int64_t lines = patch.lines;
    const int64_t pitch = round_up(patch.count, lanes<Number>);

    const auto update = [&](const auto* others, int64_t others_pitch, auto combine) {
      for (int64_t line = 0; line < lines; ++line) {
        for (int64_t i = 0; i < pitch; i += lanes<Number>) {
          Number* value = values + line * pitch + i;
          store(value, combine(value, load(others + line * others_pitch + i)));
        }
      }
    };
    const auto bring_in = [&](const Input& input, size_t part, auto combine) {
      Grid grid = patch.grid(part);
      if (grid.line_step == 0) grid.lines = 1;
      read_grid(terms, pitch, input, grid);
      update(terms, grid.line_step == 0 ? 0 : pitch, [=](const Number* v, V term) { return combine(load(v), term); });
    };
    const auto multiply = [](V v, V factor) { return v * factor; };
    const auto add_times = [](double scalar) {
      return [weight = scalar_as<Number>(scalar)](V v, V term) { return v + weight * term; };
    };

    const auto add_residual = [&] {
      if (!formats_.has_c || scalars_.beta == 0) return;
      bring_in({operands_.c, formats_.c, scalars_.c_zero}, c_offset, add_times(scalars_.beta));
    };

    update(sums, sums_pitch, [alpha = scalar_as<Number>(scalars_.alpha)](const Number* /*v*/, Vector<Sum> sum) {
      return alpha * __builtin_convertvector(with_sign<Sum>(sum), V);
    });
    if (scalars_.alpha == 0) std::fill_n(values, lines * pitch, Number{});  // whatever the sums are
    if (operands_.row_scale != nullptr) bring_in({operands_.row_scale, KREG_TYPE_F32}, row_number, multiply);
    if (operands_.col_scale != nullptr) bring_in({operands_.col_scale, KREG_TYPE_F32}, column_number, multiply);
    if (formats_.has_bias) bring_in({operands_.bias, formats_.bias}, column_number, add_times(scalars_.bias_scale));
    if (!formats_.residual_last) add_residual();
    if (operands_.pre_activation != nullptr) {
      write_grid(operands_.pre_activation, formats_.out, 0, patch.grid(0), values, pitch);
    }
    if (formats_.activation == KREG_ACTIVATION_RELU) {
      update(values, pitch, [](const Number* /*v*/, V v) { return with_sign<Number>(v) < 0 ? V{} : v; });
    }
    if constexpr (!std::is_integral_v<Number>) {
      const auto slope = static_cast<Number>(formats_.slope);
      if (formats_.activation > KREG_ACTIVATION_RELU) {
        update(values, pitch, [=, activation = formats_.activation](const Number* /*v*/, V v) {
          return activate<Number>(activation, slope, v);
        });
      }
      if (formats_.derivative > KREG_ACTIVATION_RELU) {
        bring_in({operands_.mask, formats_.out}, 0, [=, activation = formats_.derivative](V v, V mask) {
          const V factor = derivative_at<Number>(activation, slope, mask);
          return factor == 0 ? V{} : v * factor;
        });
      }
    }
    if (operands_.mask != nullptr && formats_.derivative <= KREG_ACTIVATION_RELU) {
      bring_in({operands_.mask, formats_.out}, 0, [](V v, V mask) { return with_sign<Number>(mask) > 0 ? v : V{}; });
    }
    if (formats_.residual_last) add_residual();
    if (scalars_.out_scale != 1) {
      update(values, pitch,
             [scale = scalar_as<Number>(scalars_.out_scale)](const Number* /*v*/, V v) { return v * scale; });
    }
    write_grid(operands_.out, formats_.out, scalars_.out_zero, patch.grid(0), values, pitch);
  }

  const Formats& formats_;
  const kreg_operands& operands_;
  kreg_scalars scalars_;
  bool stays_whole_;  // an integer sum reaches an s32 output through whole numbers alone
  bool only_converts_;
};

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
