#include "common/plan/output.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/plan/row_window.hpp"
#include "common/sdk/tensor_maps.hpp"

namespace kreg {
namespace {

bool is_whole(double value) { return std::isfinite(value) && value == std::rint(value); }
bool reads_c(const OutputProblem& problem) { return problem.beta != 0 || problem.beta_imag != 0; }
bool at_most_relu(const OutputProblem& problem) {
  return problem.activation == KREG_ACTIVATION_NONE || problem.activation == KREG_ACTIVATION_RELU;
}

// `scalars` is the problem itself, or the kreg_scalars of a run.
bool is_exact(const OutputProblem& problem, const auto& scalars) {
  return is_integer(problem.type) && problem.out_type == KREG_TYPE_S32 && is_whole(scalars.alpha) &&
         scalars.out_scale == 1 && !problem.row_scale && !problem.col_scale && at_most_relu(problem) &&
         (problem.bias == KREG_TYPE_NONE || (problem.bias == KREG_TYPE_S32 && scalars.bias_scale == 1)) &&
         (!reads_c(problem) || (is_integer(problem.c_type) && is_whole(scalars.beta)));
}

// A scalar that is planned as 0 or 1 keeps its value, so these hold for every run. But an exact s32 may stop being so,
// and only the general path rounds to s32.
bool scalars_suit_fast_paths(const OutputProblem& problem, const FastPath& fast) {
  if (problem.out_type == KREG_TYPE_S32) {
    const auto is_fixed = [](double scalar) { return scalar == 0 || scalar == 1; };
    return is_exact(problem, problem) && problem.out_zero == 0 &&
           (fast.general || (is_fixed(problem.alpha) && is_fixed(problem.beta)));
  }
  return problem.alpha_imag == 0 && problem.beta_imag == 0 && (problem.c_zero == 0 || is_integer(problem.out_type));
}

// Into the other factors, ahead of relu, which spares the fast paths a pass.
bool folds_out_scale(const OutputProblem& problem, const kreg_scalars& scalars) {
  const auto folds = [&](double factor) {
    return factor == 0 || std::isnormal(static_cast<float>(factor * scalars.out_scale));
  };
  return at_most_relu(problem) && scalars.out_scale > 0 && folds(scalars.alpha) && folds(scalars.beta) &&
         folds(scalars.bias_scale);
}

bool moves_in_groups(const OutputProblem& problem, const OutputShape& shape, const View& view, int count) {
  return view.vectorizable(count) && shape.columns % count == 0 && shape.columns_per_inner_batch % count == 0 &&
         problem.align >= bytes_of(part_type(problem.out_type), count);
}

// A 4-bit output is staged as bytes.
bool moves_in_units(const OutputProblem& problem, const OutputShape& shape, const View& view) {
  return moves_in_groups(problem, shape, view,
                         static_cast<int>(tma_alignment / bytes_of(part_type(problem.out_type), 1)));
}

bool terms_suit_fast_paths(const OutputProblem& problem, const OutputShape& shape) {
  if (problem.mask || problem.derivative != KREG_ACTIVATION_NONE || problem.pre_activation || problem.column_sums)
    return false;
  // A correction takes the place of the bias.
  if (needs_correction(problem) && (problem.out_type != KREG_TYPE_S32 || problem.bias != KREG_TYPE_NONE)) return false;
  if (problem.bias != KREG_TYPE_NONE && kreg_type_bits(problem.bias) < 16) return false;
  return !reads_c(problem) ||
         (problem.c_type == problem.out_type && !is_fp8(problem.c_type) && kreg_type_bits(problem.c_type) >= 8 &&
          shape.c.block_shift == View::unblocked && moves_in_units(problem, shape, shape.c));
}

// The types into which every kernel with TMA converts.
bool leaves_by_boxes(const OutputProblem& problem) {
  const kreg_type type = part_type(problem.out_type);
  const int bits = kreg_type_bits(type);
  if (bits == 8) return is_integer(type) == is_integer(problem.type);
  return (bits == 16 || bits == 32) && type != KREG_TYPE_TF32;
}

// The quantizer's bounds are all that tells the narrow integers apart.
bool converts_alike(const OutputProblem& problem, kreg_type fast_type) {
  const auto is_narrow = [](kreg_type type) { return is_integer(type) && kreg_type_bits(type) <= 8; };
  return part_type(problem.out_type) == fast_type || (is_narrow(problem.out_type) && is_narrow(fast_type));
}

// For an output that cannot move in 16-byte units.
StoreMode narrow_mode(const OutputProblem& problem, const OutputShape& shape) {
  const View& view = shape.out;
  if (view.block_shift == View::unblocked && view.row_strides[0] < view.column_stride) return StoreMode::planes;
  const bool in_quads = kreg_type_bits(problem.out_type) == 8 && view.block_shift == 2;
  return in_quads && moves_in_groups(problem, shape, view, 4) ? StoreMode::quads : StoreMode::elements;
}

int64_t rows_per_image(const OutputShape& shape) {
  return shape.row_radix.divisors == 0 ? shape.rows : shape.row_radix.sizes[0].value();
}

// A block's rows must lie side by side, and no strip may reach into a second image.
bool suits_blocked_boxes(const OutputProblem& problem, const OutputShape& shape, const FastPath& fast) {
  const View& view = shape.out;
  if (!fast.tma || kreg_type_bits(problem.out_type) != 8 || (view.block_shift != 2 && view.block_shift != 5) ||
      fast_chunk_bytes(fast.type, fast.warp_columns) != blocked_box_bytes) {
    return false;
  }
  const int block = 1 << view.block_shift;
  return view.row_strides[0] == block && shape.columns % block == 0 && shape.batches() == 1 &&
         shape.row_radix.divisors <= 1 && rows_per_image(shape) % strip_rows == 0 &&
         rows_per_image(shape) * block <= INT32_MAX && problem.align >= tma_alignment &&
         (view.block_stride | view.row_strides[1]) % tma_alignment == 0 &&
         std::max(view.block_stride, view.row_strides[1]) <= tma_max_stride_bytes;
}

TiledShape map_shape(const OutputShape& shape, kreg_type type) {
  if (const View& view = shape.out; view.block_shift != View::unblocked) {
    const int block = 1 << view.block_shift;
    const int64_t rows = rows_per_image(shape);
    return {.type = KREG_TYPE_U32,
            .sizes = {rows * block / 4, shape.columns / block, shape.rows / rows, 1},
            .stride_bytes = {view.block_stride, view.row_strides[1], 0}};
  }
  const int64_t bytes = bytes_of(type, 1);
  return {.type = type,
          .sizes = {shape.columns, shape.rows, shape.inner_batches, shape.outer_batches},
          .stride_bytes = {shape.out.row_strides[0] * bytes,
                           (shape.out.inner_stride + shape.columns_per_inner_batch) * bytes,
                           shape.out.outer_stride * bytes}};
}

bool suits_boxes(const OutputProblem& problem, const OutputShape& shape, const FastPath& fast) {
  const kreg_type type = part_type(problem.out_type);
  return fast.tma && leaves_by_boxes(problem) && moves_in_units(problem, shape, shape.out) &&
         shape.row_radix.divisors == 0 && shape.out.block_shift == View::unblocked &&
         std::ranges::max(map_shape(shape, type).stride_bytes) <= tma_max_stride_bytes;
}

Box chunk_box(const EpilogueParams& params, const FastPath& fast) {
  const View& view = params.out.view;
  if (view.block_shift != View::unblocked)
    return {(strip_rows << view.block_shift) / 4, blocked_box_bytes >> view.block_shift};
  const int row_bytes = fast_chunk_bytes(params.out.type, fast.warp_columns);
  return {row_bytes * 8 / kreg_type_bits(params.out.type), strip_rows, row_bytes};
}

// The same output, counted in its own columns.
OutputShape after_gate(OutputShape shape) {
  if (shape.gating.exists()) shape.columns /= 2;
  return shape;
}

// Of the GatingEpilogue, whose vectors are pairs of elements.
StoreMode gating_mode(const OutputProblem& problem, const OutputShape& shape, const FastPath& fast) {
  const bool is_straight = shape.gating.exists() || problem.activation == KREG_ACTIVATION_NONE;
  if (is_straight && problem.out_type == fast.type && suits_boxes(problem, after_gate(shape), fast))
    return StoreMode::boxes;
  return moves_in_groups(problem, after_gate(shape), shape.out, 2) ? StoreMode::vectors : StoreMode::elements;
}

TensorMap gating_map(const EpilogueParams& params, const OutputShape& shape, FastPath fast) {
  if (shape.gating.exists()) fast.warp_columns /= 2;
  TiledShape rows = map_shape(after_gate(shape), params.out.type);
  if (shape.out.outer_stride == 0) rows.sizes[3] = 1;
  return encode(with_row_window(rows, std::min<int64_t>(shape.rows, strip_rows)), chunk_box(params, fast),
                params.out.data);
}

// Its direct path has neither terms nor gelu, and takes it that a RowWindow fits.
Path gating_path(const EpilogueParams& params, const OutputShape& shape) {
  const bool is_direct = params.store == StoreMode::boxes && !params.fast.by_scales && !params.fast.by_columns &&
                         params.activation != KREG_ACTIVATION_GELU && !shape.grouped_rows;
  return is_direct ? Path::direct : Path::fused;
}

Quantizer quantizer(kreg_type type, int32_t zero) {
  if (!is_integer(type)) return {};
  const int64_t span = int64_t{1} << kreg_type_bits(type);
  const int64_t lowest = is_signed_integer(type) ? -span / 2 : 0;
  const auto less_zero = [zero](int64_t bound) {
    return static_cast<int32_t>(std::clamp<int64_t>(bound - zero, INT32_MIN, INT32_MAX));
  };
  return {less_zero(lowest), less_zero(lowest + span - 1), zero};
}

Quantizer::Fit fit_of(const Quantizer& wanted, kreg_type fast_type) {
  const Quantizer plain = quantizer(fast_type, 0);
  if (wanted.zero != 0 || wanted.lowest < plain.lowest || wanted.highest > plain.highest) return Quantizer::Fit::other;
  return wanted.highest == plain.highest ? Quantizer::Fit::same : Quantizer::Fit::narrower;
}

template <int N>
DeviceFactors<N> device_factors(const void* const (&numbers)[N]) {
  DeviceFactors<N> factors;
  std::ranges::remove_copy(numbers, factors.numbers, nullptr);
  return factors;
}

// Appends terms in the order in which the kernel must apply them.
class TermList {
 public:
  TermList(EpilogueParams& params, const OutputShape& shape) : params_(params), shape_(shape) {}

  int add(const Term& term) {
    if (term.tensor.data == nullptr) return FastTerms::absent;
    params_.terms[params_.term_count] = term;
    return params_.term_count++;
  }

  int add(const void* data, kreg_type type, const View& view, TermRole role, double factor = 1, int32_t zero = 0) {
    return add({{const_cast<void*>(data), view, part_type(type)}, role, static_cast<float>(zero), number(factor)});
  }

  void add_vector(const void* data, kreg_type type, bool of_problem_rows, TermRole role, double factor = 1) {
    if (data == nullptr) return;
    const bool along_rows = of_problem_rows != shape_.transposed;
    FastTerms& fast = params_.fast;
    int& slot = role == TermRole::add ? (along_rows ? fast.row_add : fast.column_add)
                                      : (along_rows ? fast.row_scale : fast.column_scale);
    slot = add(data, type, along_rows ? shape_.row_vector : shape_.column_vector, role, factor);
  }

 private:
  EpilogueParams& params_;
  const OutputShape& shape_;
};

Path quickest_path(const EpilogueParams& params, const FastPath& own) {
  const FastTerms& fast = params.fast;
  const bool by_boxes = params.store == StoreMode::boxes;
  const bool by_units = own.unrolls_units && moves_in_units(params.store);
  const bool has_residual = fast.residual != FastTerms::absent;
  if (!(by_boxes || by_units) || params.on_device.exist() || fast.scales_last ||
      (fast.residual_last && params.activation != KREG_ACTIVATION_NONE))
    return Path::fused;

  const bool is_own_type = params.out.type == own.type;
  const auto unswitched = [&](Path path) { return by_boxes && own.has(path) ? path : Path::fused; };
  if (kreg_type_bits(own.type) == 8) {
    const bool by_rows = std::max(fast.row_scale, fast.row_add) != FastTerms::absent || params.integer_offset != 0;
    const bool direct = is_own_type && params.quantizer.fit == Quantizer::Fit::same && !by_rows && !has_residual &&
                        params.activation <= KREG_ACTIVATION_RELU;
    return direct ? Path::direct : Path::fused;
  }
  if (fast.by_scales) {
    const bool scaled = fast.row_scale != FastTerms::absent && fast.column_scale != FastTerms::absent &&
                        kreg_type_bits(params.out.type) == 16 && !has_residual &&
                        params.activation == KREG_ACTIVATION_NONE;
    return scaled ? unswitched(Path::scaled) : Path::fused;
  }
  if (!is_own_type) return params.out.type == KREG_TYPE_F32 && !fast.activates ? unswitched(Path::wide) : Path::fused;
  switch (params.activation) {
    case KREG_ACTIVATION_NONE:
    case KREG_ACTIVATION_RELU:
      return !has_residual ? Path::direct : fast.activates ? Path::fused : unswitched(Path::residual);
    case KREG_ACTIVATION_SILU:
    case KREG_ACTIVATION_GELU_TANH: return has_residual ? Path::fused : unswitched(Path::logistic);
    case KREG_ACTIVATION_GELU: return has_residual ? Path::fused : unswitched(Path::gelu);
    default: return Path::fused;
  }
}

// Of the fast paths, once the terms are known.
void choose_passes(EpilogueParams& params, const FastPath& own) {
  FastTerms& fast = params.fast;
  const auto addend = [&](int term) {
    return term == FastTerms::absent ? Addend{} : Addend{params.terms[term].tensor.type, params.terms[term].factor};
  };
  fast.column_addend = addend(fast.column_add);
  fast.row_addend = addend(fast.row_add);

  const bool scales = params.exact ? params.integer_factor != 1 : params.alpha.f32 != 1;
  fast.fetches = params.store != StoreMode::general && params.term_count > 0;
  fast.by_scales = std::max({fast.row_scale, fast.column_scale, fast.row_add}) != FastTerms::absent ||
                   params.integer_offset != 0 || params.on_device.alpha.exist();
  fast.by_columns = fast.column_add != FastTerms::absent || (scales && !fast.by_scales);
  fast.scales_last = params.out_scale.f32 != 1 || params.on_device.out_scale.exist();
  fast.rectifies = params.store != StoreMode::general && params.activation == KREG_ACTIVATION_RELU &&
                   params.out.type == own.type && kreg_type_bits(own.type) == 16 && !fast.residual_last &&
                   !fast.scales_last;
  fast.activates = params.activation != KREG_ACTIVATION_NONE && !fast.rectifies;
  fast.plain = params.term_count == 0 && params.pre_activation == nullptr && !fast.by_scales && !fast.by_columns &&
               !fast.activates && !fast.scales_last;

  fast.path = quickest_path(params, own);
  // The direct path has no pass for the rows, which would take alpha along.
  if (fast.path == Path::direct) fast.by_columns = fast.column_add != FastTerms::absent || scales;
}

}  // namespace

int32_t wrapped(int64_t value) { return static_cast<int32_t>(static_cast<uint32_t>(value)); }

Number number(double value) {
  constexpr double span = 4294967296.0;
  const double residue = std::abs(value) < span ? value : std::isfinite(value) ? std::fmod(value, span) : 0;
  return {value, static_cast<float>(value), wrapped(static_cast<int64_t>(residue))};
}

DeviceScalars device_scalars(const kreg_operands& operands) {
  return {device_factors({operands.device_alpha, operands.a_scale, operands.b_scale}),
          device_factors({operands.device_beta, operands.c_scale}), device_factors({operands.d_scale})};
}

const char* epilogue_objection(const OutputProblem& problem) {
  const bool wide_sums = accumulator_type(problem.type) == KREG_TYPE_F64;
  for (const kreg_type type : {problem.out_type, problem.c_type, problem.bias}) {
    const kreg_type part = part_type(type);
    if (wide_sums && part != KREG_TYPE_NONE && part != KREG_TYPE_F64 && part != KREG_TYPE_F32) {
      return "with f64 sums, out_type, c_type and bias must be f64 or f32";
    }
    if (!wide_sums && part == KREG_TYPE_F64) return "an f64 out_type, c_type or bias needs f64 inputs";
  }
  return nullptr;
}

bool needs_correction(const OutputProblem& problem) {
  return problem.a_zero != 0 || problem.b_zero != 0 ||
         (problem.type == KREG_TYPE_B1 && problem.bit_op == KREG_BIT_OP_XOR);
}

StoreMode store_mode(const OutputProblem& problem, const OutputShape& shape, const FastPath& fast) {
  if (fast.gates) return gating_mode(problem, shape, fast);
  if (!terms_suit_fast_paths(problem, shape) || !scalars_suit_fast_paths(problem, fast)) return StoreMode::general;
  const bool alike = converts_alike(problem, fast.type);
  const bool reads_residual = alike || kreg_type_bits(part_type(problem.out_type)) == 32;
  if (suits_boxes(problem, shape, fast) && (reads_residual || !reads_c(problem))) return StoreMode::boxes;
  if (!alike) return StoreMode::general;
  if (kreg_type_bits(problem.out_type) == 4) {
    const int per_lane = fast_chunk_bytes(fast.type, fast.warp_columns) / 2;
    return moves_in_groups(problem, shape, shape.out, per_lane) ? StoreMode::nibbles : StoreMode::general;
  }
  if (suits_blocked_boxes(problem, shape, fast)) return StoreMode::boxes;
  return moves_in_units(problem, shape, shape.out) ? StoreMode::vectors : narrow_mode(problem, shape);
}

EpilogueParams bind_output(const OutputProblem& problem, const OutputShape& shape, const FastPath& fast, StoreMode mode,
                           const kreg_operands& operands, const Correction& correction) {
  const kreg_scalars& scalars = *operands.scalars;
  EpilogueParams params{};
  params.out = {operands.out, shape.out, part_type(problem.out_type)};
  params.rows = static_cast<int>(shape.rows);
  params.columns = static_cast<int>(shape.columns);
  params.inner_batches = static_cast<int>(shape.inner_batches);
  params.columns_per_inner_batch = static_cast<int>(shape.columns_per_inner_batch);
  params.row_radix = shape.row_radix;
  params.missing_rows = shape.missing_rows;
  params.gating = shape.gating;
  params.exact = is_exact(problem, scalars);
  params.store = problem.out_type != KREG_TYPE_S32 || params.exact ? mode : StoreMode::general;
  params.on_device = device_scalars(operands);
  if (fast.gates && params.store == StoreMode::boxes && params.on_device.out_scale.exist())
    params.store = StoreMode::vectors;
  params.fast.element_shift = std::countr_zero(static_cast<uint64_t>(bytes_of(params.out.type, 1)));
  if (params.store == StoreMode::boxes) {
    params.out_map = fast.gates ? gating_map(params, shape, fast)
                                : encode(map_shape(shape, params.out.type), chunk_box(params, fast), operands.out);
    params.box_rows = Divisor(rows_per_image(shape));
  }
  params.activation = problem.activation;
  params.derivative = problem.derivative;
  params.slope = number(problem.slope);
  params.pre_activation = operands.pre_activation;
  params.quantizer = quantizer(params.out.type, scalars.out_zero);
  params.quantizer.fit = fit_of(params.quantizer, kreg_type_bits(fast.type) == 8 ? fast.type : KREG_TYPE_S8);

  const bool folds = params.store != StoreMode::general && folds_out_scale(problem, scalars);
  const double folded = folds ? scalars.out_scale : 1;
  params.alpha = number(scalars.alpha * folded);
  params.alpha_imag = number(scalars.alpha_imag);
  params.beta_imag = number(scalars.beta_imag);
  params.out_scale = number(folds ? 1 : scalars.out_scale);

  // In the exact case alpha joins the correction, and every term is an integer one.
  const int64_t whole_alpha = params.exact ? params.alpha.s32 : 1;
  const int64_t c_offset = params.exact ? wrapped(int64_t{number(scalars.beta).s32} * scalars.c_zero) : 0;
  params.integer_factor = wrapped(whole_alpha * correction.factor);
  params.integer_offset = wrapped(whole_alpha * correction.offset - c_offset);
  TermList terms(params, shape);
  const auto add_correction = [&](Term term) {
    term.factor.s32 = wrapped(whole_alpha * term.factor.s32);
    return terms.add(term);
  };
  params.fast.row_add = add_correction(correction.row_term);
  params.fast.column_add = add_correction(correction.column_term);
  const int corrections = params.term_count;

  terms.add_vector(operands.row_scale, KREG_TYPE_F32, true, TermRole::multiply);
  terms.add_vector(operands.col_scale, KREG_TYPE_F32, false, TermRole::multiply);
  terms.add_vector(operands.bias, problem.bias, false, TermRole::add, scalars.bias_scale * folded);
  const auto add_residual = [&] {
    params.fast.residual =
        terms.add(operands.c, problem.c_type, shape.c, TermRole::add, scalars.beta * folded, scalars.c_zero);
  };
  if (!problem.residual_last) add_residual();
  params.early_terms = params.term_count;
  terms.add(operands.mask, problem.out_type, shape.out,
            problem.derivative > KREG_ACTIVATION_RELU ? TermRole::derivative : TermRole::mask);
  if (problem.residual_last) add_residual();

  params.integer_terms = params.exact ? params.term_count : corrections;
  if (params.fast.residual != FastTerms::absent) {
    const Term& residual = params.terms[params.fast.residual];
    params.fast.residual_last = problem.residual_last != 0;
    params.fast.residual_zero = residual.zero;
    params.fast.beta = residual.factor;
    params.fast.residual_data = static_cast<const char*>(operands.c);
    params.fast.residual_view = shape.c;
  }
  choose_passes(params, fast);
  if (fast.gates) params.fast.path = gating_path(params, shape);
  return params;
}

}  // namespace kreg
