#include "harness/recipe.hpp"

#include <algorithm>
#include <cmath>

namespace kreg::harness {
namespace {

bool is_whole(double scalar) { return scalar == std::trunc(scalar); }

// Every whole number up to this one is a number of the format.
double whole_range(const Format& format) {
  return format.is_integer() ? format.highest : std::ldexp(1, format.precision);
}

// Whole numbers within `reach` of a zero point.
Distribution integers(const Format& format, double zero, double reach) {
  Distribution d{.centre = zero,
                 .low = std::clamp(format.lowest - zero, -reach, 0.0),
                 .high = std::clamp(format.highest - zero, 0.0, reach),
                 .quantum = 1};
  // Zeros would hide a dropped term, so they are left out of short ranges unless only one other value remains.
  const double values = d.high - d.low;
  if (values == 1 || values > 6) d.density = values / (values + 1);
  return d;
}

// How large a sum of independent terms gets, and any partial sum on the way.
struct Spread {
  double typical;  // 99 in 100 stay below
  double extreme;  // none of billions goes above
};

// Of the numbers that are multiplied: an input's deviations, with its groups' scales and offsets.
struct Moments {
  double mean;
  double mean_square;
  double peak;

  [[nodiscard]] Moments plus(const Distribution& symmetric) const {
    return {mean, mean_square + symmetric.mean_square(), peak + symmetric.peak()};
  }
  [[nodiscard]] Moments times(double scale) const { return {mean * scale, mean_square * scale * scale, peak * scale}; }
};

Moments moments_of(const Distribution& d) { return {d.mean(), d.mean_square(), d.peak()}; }

Routing routing_for(const Problem& problem, Data data) {
  return data == Data::timing ? typical_routing(problem) : lopsided_routing(problem, static_cast<uint64_t>(data));
}

class Cook {
 public:
  Cook(const Problem& problem, Data data)
      : problem_(problem),
        out_(format_of(problem.out_type)),
        terms_(static_cast<double>(terms_per_output(problem)) * (is_complex(problem.type) ? 2 : 1)),
        recipe_{.data = data,
                .operands = std::vector<Distribution>(operand_table().size()),
                .scalars = {},
                .routing = routing_for(problem, data)} {}

  Recipe cook() {
    choose_scalars();
    choose_scales();
    choose_device_scalars();
    a() = factor(problem_.type, problem_.a_zero);
    b() = quantized() ? codes() : factor(problem_.b_type, problem_.b_zero);
    if (problem_.scale_type != KREG_TYPE_NONE) choose_groups();
    if (recipe_.data != Data::timing && !wraps()) {
      fit_accumulator();
      fit_output();
    }
    if (problem_.bias != KREG_TYPE_NONE) operand(KREG_OPERAND_BIAS) = addend(problem_.bias, 0, bias_weight());
    if (c_weight() != 0) operand(KREG_OPERAND_C) = addend(problem_.c_type, problem_.c_zero, c_weight());
    operand(KREG_OPERAND_MASK) = {.low = out_.lowest < 0 ? -1.0 : 0.0, .high = 3, .quantum = 1, .density = 0.75};
    if (problem_.derivative != KREG_ACTIVATION_NONE) {
      // Past every bend, and with small integers also exactly on each.
      operand(KREG_OPERAND_MASK) = {.low = -4, .high = 7, .quantum = exact() ? 1.0 : 0.0, .density = 0.9};
    }
    if (!wraps()) bound_errors();
    return recipe_;
  }

 private:
  Distribution& operand(kreg_operand which) { return recipe_.operands.at(which); }
  Distribution& a() { return operand(KREG_OPERAND_A); }
  Distribution& b() { return operand(KREG_OPERAND_B); }
  Scalars& scalars() { return recipe_.scalars; }

  // No multiple of nf4's values is whole.
  [[nodiscard]] bool exact() const { return recipe_.data == Data::small_integers && problem_.b_type != KREG_TYPE_NF4; }
  [[nodiscard]] bool quantized() const { return problem_.b_layout == KREG_LAYOUT_TILED; }
  [[nodiscard]] bool gated() const { return problem_.gate != KREG_GATE_NONE; }
  [[nodiscard]] bool integer_sums() const { return format_of(problem_.type).is_integer(); }
  [[nodiscard]] bool fp8_sums() const { return !integer_sums() && kreg_type_bits(problem_.type) == 8; }
  [[nodiscard]] bool curved() const {
    return std::max(problem_.activation, problem_.derivative) > KREG_ACTIVATION_RELU;
  }
  // Of the accumulator and the epilogue alike.
  [[nodiscard]] double roundoff() const { return format_of(problem_.type).bits == 64 ? 0x1p-53 : 0x1p-24; }

  // The all-integer epilogue, which is exact on any data.
  [[nodiscard]] bool wraps() const {
    const Problem& p = problem_;
    return integer_sums() && p.out_type == KREG_TYPE_S32 && is_whole(p.alpha) && is_whole(p.beta) &&
           (p.beta == 0 || format_of(p.c_type).is_integer()) && (p.bias == KREG_TYPE_NONE || p.bias == KREG_TYPE_S32) &&
           p.bias_scale == 1 && p.out_scale == 1 && p.row_scale == 0 && p.col_scale == 0 && p.column_sums == 0 &&
           p.activation == KREG_ACTIVATION_NONE;
  }

  // A plan knows a fraction only as "other", so a run may put a power of two in its place.
  void choose_scalars() {
    const auto choose = [&](double given) { return exact() && !is_whole(given) ? std::copysign(0.5, given) : given; };
    scalars() = {.alpha = choose(problem_.alpha),
                 .alpha_imag = choose(problem_.alpha_imag),
                 .beta = choose(problem_.beta),
                 .beta_imag = choose(problem_.beta_imag),
                 .bias_scale = choose(problem_.bias_scale),
                 .out_scale = choose(problem_.out_scale),
                 .a_zero = problem_.a_zero,
                 .b_zero = problem_.b_zero,
                 .c_zero = problem_.c_zero,
                 .out_zero = problem_.out_zero};
  }

  void choose_scales() {
    const Distribution scale{
        .centre = 1, .low = -0.5, .high = 0.5, .quantum = exact() ? 0.5 : 0, .density = exact() ? 0.7 : 1};
    const Distribution unused{.centre = 1, .low = 0, .high = 0};
    operand(KREG_OPERAND_ROW_SCALE) = problem_.row_scale != 0 ? scale : unused;
    operand(KREG_OPERAND_COL_SCALE) = problem_.col_scale != 0 ? scale : unused;
  }

  // Those of alpha multiply to -1, as do those of beta, so no bound changes. To leave any of them out gives another
  // product.
  void choose_device_scalars() {
    for (const auto& [which, value] : {std::pair{KREG_OPERAND_DEVICE_ALPHA, -8.0},
                                       {KREG_OPERAND_A_SCALE, 0.5},
                                       {KREG_OPERAND_B_SCALE, 0.25},
                                       {KREG_OPERAND_DEVICE_BETA, 4.0},
                                       {KREG_OPERAND_C_SCALE, -0.25},
                                       {KREG_OPERAND_D_SCALE, 0.5}}) {
      operand(which) = {.centre = value, .low = 0, .high = 0};
    }
    // These have no scales. Both parts of a complex factor get the value, and its parts' sizes add up to 1.
    if (is_complex(problem_.type) || problem_.out_type == KREG_TYPE_S32) {
      operand(KREG_OPERAND_DEVICE_ALPHA).centre = is_complex(problem_.type) ? -0.5 : -3;
      operand(KREG_OPERAND_DEVICE_BETA).centre = is_complex(problem_.type) ? 0.5 : 5;
    }
  }

  Distribution factor(kreg_type type, double zero) {
    const Format& format = format_of(type);
    if (exact()) return integers(format, zero, 3);
    if (format.is_integer()) return integers(format, zero, INFINITY);
    if (recipe_.data == Data::timing || terms_ == 0 || gain() == 0) return {};
    // Sums near 1 meet the bends of the activations; an integer output needs more to show anything.
    const double deviation = out_.is_integer() ? std::min(room(), 128.0) / 3 : 1.5;
    const double reach = std::clamp(std::sqrt(3 * deviation / (std::sqrt(terms_) * gain())), 1.0 / 16, 16.0);
    // A kernel that rounds to tf32 and one that keeps all of f32 see nearly the same numbers. One that truncates
    // loses a whole step of every other one.
    return {.low = -reach, .high = reach, .nudged = type == KREG_TYPE_TF32};
  }

  // Centred on the code that stands for zero.
  Distribution codes() {
    const Format& format = format_of(problem_.b_type);
    if (problem_.b_type == KREG_TYPE_NF4) return integers(format, 7, INFINITY);
    if (!exact() && !format.is_integer()) return {.low = format.lowest, .high = format.highest};
    const double zero = problem_.group_offset == KREG_GROUP_OFFSET_ZERO ? 8 : problem_.b_zero;
    return integers(format, zero, format.is_integer() ? INFINITY : 4);
  }

  // Quantised weights become about as large as the activations. Every scale is a normal number of its type.
  void choose_groups() {
    const bool zeros = problem_.group_offset == KREG_GROUP_OFFSET_ZERO;
    Distribution& offsets = operand(KREG_OPERAND_B_GROUP_OFFSETS);
    offsets = integers(format_of(KREG_TYPE_S8), zeros ? 8 : 0, exact() ? 2 : 8);
    Distribution scales{.centre = 1, .low = 0, .high = 1, .quantum = 1, .density = 0.5};
    if (!exact()) {
      const double least = std::ldexp(1, 2 - format_of(problem_.scale_type).exponent_bias);
      const double wanted = quantized() ? std::sqrt(a().mean_square() / unscaled_b().mean_square) : 1;
      const double centre = std::exp2(std::round(std::log2(std::max(wanted, least))));
      scales = {.centre = centre, .low = -centre / 2, .high = centre / 4};
      if (!zeros) offsets = {.low = -a().peak(), .high = a().peak()};
    }
    operand(KREG_OPERAND_A_GROUP_SCALES) = operand(KREG_OPERAND_B_GROUP_SCALES) = scales;
  }

  double largest_scale() {
    const Distribution& scales = operand(KREG_OPERAND_B_GROUP_SCALES);
    return problem_.scale_type == KREG_TYPE_NONE ? 1 : scales.centre + scales.high;
  }

  Moments unscaled_b() {
    if (problem_.b_type == KREG_TYPE_NF4) return {.mean = 0, .mean_square = 0.3, .peak = 1};
    const bool zeros = problem_.group_offset == KREG_GROUP_OFFSET_ZERO;
    return zeros ? moments_of(b()).plus(operand(KREG_OPERAND_B_GROUP_OFFSETS)) : moments_of(b());
  }

  Moments scaled_a() { return moments_of(a()).times(quantized() ? 1 : largest_scale()); }
  Moments scaled_b() {
    const Moments scaled = unscaled_b().times(largest_scale());
    return problem_.group_offset == KREG_GROUP_OFFSET_MIN ? scaled.plus(operand(KREG_OPERAND_B_GROUP_OFFSETS)) : scaled;
  }

  Spread sums(double terms) {
    const Moments left = scaled_a();
    const Moments right = scaled_b();
    double mean = left.mean * right.mean;
    double mean_square = left.mean_square * right.mean_square;
    if (problem_.type == KREG_TYPE_B1 && problem_.bit_op == KREG_BIT_OP_XOR) {
      mean = mean_square = a().mean() + b().mean() - 2 * mean;
    }
    const double drift = terms * std::abs(mean);
    const double deviation = std::sqrt(terms * (mean_square - mean * mean));
    const double term = left.peak * right.peak;
    return {std::min(terms * term, drift + 2.5 * deviation), std::min(terms * term, drift + 7 * deviation + 4 * term)};
  }
  Spread sums() { return sums(terms_); }

  // The most that the epilogue multiplies a sum by, before the activation.
  double gain() {
    double gain = std::abs(scalars().alpha) + std::abs(scalars().alpha_imag);
    for (const kreg_operand which : {KREG_OPERAND_ROW_SCALE, KREG_OPERAND_COL_SCALE}) {
      gain *= operand(which).centre + operand(which).high;
    }
    return gain;
  }
  double bias_weight() { return problem_.bias == KREG_TYPE_NONE ? 0 : std::abs(scalars().bias_scale); }
  double c_weight() { return std::abs(scalars().beta) + std::abs(scalars().beta_imag); }

  // How large a typical value may be before `out_scale`. What does not saturate overflows, and so needs a margin.
  double room() {
    const double zero = problem_.out_zero;
    const double range = std::max(out_.highest - zero, zero - out_.lowest);
    const double scale = std::max(std::abs(scalars().out_scale), problem_.pre_activation != 0 ? 1.0 : 0.0);
    return (gated() ? std::sqrt(range) : range) / (out_.bits > 8 ? 8 : 1) / scale;
  }

  bool narrow_factors() {
    return a().peak() > b().peak() ? a().narrow() || b().narrow() : b().narrow() || a().narrow();
  }
  bool shrink_factors() { return narrow_factors() || (a().density > b().density ? a() : b()).thin_out(); }

  // Halves something that scales the sums before the activation, and that the plan's identity does not hold.
  bool lower_gain() {
    for (const kreg_operand which : {KREG_OPERAND_COL_SCALE, KREG_OPERAND_ROW_SCALE}) {
      Distribution& scale = operand(which);
      if (scale.high == 0) continue;
      for (double* part : {&scale.centre, &scale.low, &scale.high, &scale.quantum}) *part /= 2;
      return true;
    }
    return scalars().alpha_imag == 0 && halve_fraction(scalars().alpha);
  }

  static bool halve_fraction(double& scalar) {
    if (is_whole(scalar) || !std::isfinite(scalar)) return false;
    scalar /= 2;
    return true;
  }

  void fit_accumulator() {
    double limit = integer_sums() ? 0x1p31 : INFINITY;
    if (exact()) {
      // fp8 tensor cores keep about 14 bits of a sum. f32 keeps 24, of which the epilogue needs a few.
      limit = problem_.acc_type == KREG_TYPE_F16 ? 0x1p11 : (fp8_sums() ? 0x1p12 : 0x1p19);
      // A dropped term must outlast the output's rounding. Zeros would hide more terms than they help to show.
      while (sums().typical > whole_range(out_) && narrow_factors()) continue;
    }
    while (sums().extreme >= limit && shrink_factors()) continue;
  }

  void fit_output() {
    const auto product = [&] { return sums().typical * gain(); };
    if (!std::isfinite(product())) return;
    while (curved() && !exact() && product() > 8 && lower_gain()) continue;
    const double share = bias_weight() + c_weight() == 0 ? 1 : 0.7;
    while (product() > share * room()) {
      if (problem_.pre_activation == 0 && halve_fraction(scalars().out_scale)) continue;
      if (!lower_gain() && !shrink_factors()) break;
    }
  }

  // A bias or C, large enough to show beside the product.
  Distribution addend(kreg_type type, double zero, double weight) {
    const Format& format = format_of(type);
    const double wanted = std::max(sums().typical * gain() / 2, exact() ? 4.0 : 1.0);
    const double reach =
        std::min(std::min(wanted, room() / 3) / weight, exact() ? whole_range(format) : format.highest);
    if (!exact() && !format.is_integer()) return {.low = -reach, .high = reach};
    Distribution whole = integers(format, zero, std::max(1.0, std::floor(reach)));
    if (reach < 1) whole.density *= reach * reach;
    return whole;
  }

  // Each addition errs by up to `unit` times the partial sum. Rounding to nearest errs both ways, so its errors add
  // as a random walk does. Tensor cores truncate once for each instruction of 8 or more terms, always toward zero.
  double sum_error() {
    if (exact() || integer_sums()) return 0;
    const auto walk = [](double unit, double terms) { return 4 * unit * std::sqrt(terms); };
    double relative = walk(problem_.acc_type == KREG_TYPE_F16 ? 0x1p-11 : roundoff(), terms_);
    if (format_of(problem_.type).precision < 24) relative += walk(0x1p-24, terms_) + 0x1p-23 * terms_ / 8;
    if (a().nudged) relative += 2 * 0x1p-23;
    double error = relative * sums().extreme;
    // A kernel may round a weight to the activations' type, and its scale and minimum before that.
    if (quantized()) error += std::ldexp(2, -format_of(problem_.type).precision) * (sums().extreme + sums(1).extreme);
    if (fp8_sums() && terms_ > 0) {
      const double run = problem_.fast_accum != 0 ? terms_ : std::min(terms_, 128.0);  // terms between promotions
      error += (walk(0x1p-14, run) + 0x1p-13 * run / 32) * sums(run).extreme * std::sqrt(terms_ / run);
    }
    return error;
  }

  // In the pass on small integers, every value in the epilogue is a multiple of this power of two.
  double epilogue_quantum() {
    const auto of = [](double scalar) { return is_whole(scalar) ? 1 : std::abs(scalar); };
    double product = std::min(of(scalars().alpha), of(scalars().alpha_imag));
    if (problem_.row_scale != 0) product *= operand(KREG_OPERAND_ROW_SCALE).quantum;
    if (problem_.col_scale != 0) product *= operand(KREG_OPERAND_COL_SCALE).quantum;
    const double on_device = is_complex(problem_.type) && problem_.device_scalars != 0 ? 0.5 : 1;
    return on_device * std::min({product, of(scalars().beta), of(scalars().beta_imag), of(scalars().bias_scale)});
  }

  void bound_errors() {
    const double addends =
        bias_weight() * operand(KREG_OPERAND_BIAS).peak() + c_weight() * operand(KREG_OPERAND_C).peak();
    const bool lifts_zero =
        problem_.activation == KREG_ACTIVATION_SIGMOID || problem_.activation == KREG_ACTIVATION_HARDSIGMOID;
    const double largest = std::max(sums().extreme * gain() + addends, lifts_zero ? 1.0 : 0.0);
    const auto is_exact = [&](double value) {
      return exact() && !curved() && value * roundoff() <= epilogue_quantum();
    };
    // Several roundings in a row; a curve adds those of exp or erf, and has slopes up to 1.5.
    const double error = (sum_error() * gain() + 8 * roundoff() * largest) * (curved() ? 2 : 1) *
                         std::max(1.0, std::abs(problem_.slope)) * (gated() ? std::max(1.0, largest) : 1);
    const double out_scale = std::abs(scalars().out_scale);
    recipe_.out_error = is_exact(largest * std::max(1.0, out_scale)) ? 0 : error * out_scale;
    recipe_.pre_activation_error = is_exact(largest) ? 0 : error;

    const auto rows = static_cast<double>(problem_.m);
    if (problem_.column_sums == 0 || is_exact(rows * largest)) return;
    recipe_.column_sum_error = rows * (error + roundoff() * largest * std::sqrt(rows));
  }

  const Problem& problem_;
  const Format& out_;
  double terms_;
  Recipe recipe_;
};

}  // namespace

Recipe make_recipe(const Problem& problem, Data data) { return Cook(problem, data).cook(); }

}  // namespace kreg::harness
