#include "random_problems.hpp"

#include <algorithm>
#include <vector>

#include "harness/numbers.hpp"

namespace kreg::test {
namespace {

using harness::format_of;
using harness::is_complex;

bool is_fp8(kreg_type type) { return type == KREG_TYPE_E4M3 || type == KREG_TYPE_E5M2; }
bool has_zero_point(kreg_type type) { return kreg_type_bits(type) == 8 ? !is_fp8(type) : kreg_type_bits(type) == 4; }

int64_t round_up(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

// A matrix as runs of adjacent elements.
struct Lines {
  int64_t count;
  int64_t length;
};

Lines lines_of(kreg_layout layout, int64_t rows, int64_t columns) {
  switch (layout) {
    case KREG_LAYOUT_ROW: return {rows, columns};
    case KREG_LAYOUT_ROW32: return {round_up(rows, 32) / 32, columns * 32};
    case KREG_LAYOUT_ROW64: return {round_up(rows, 64) / 64, columns * 64};
    case KREG_LAYOUT_COL32: return {round_up(columns, 32) / 32, rows * 32};
    case KREG_LAYOUT_COL64: return {round_up(columns, 64) / 64, rows * 64};
    default: return {columns, rows};
  }
}

class Drawing {
 public:
  Drawing(kreg_op op, Dice& dice) : dice_(dice), plain_(dice.one_in(2)), problem_{.op = op} {}

  Problem draw() {
    draw_types();
    if (problem_.op == KREG_OP_GEMM) {
      draw_gemm();
    } else {
      draw_conv();
    }
    draw_epilogue();
    if (quirk(2)) problem_.align = dice_.pick({1, 1, 4, 8});
    if (quirk(10)) problem_.max_workspace = dice_.pick({0, 1 << 16});
    return problem_;
  }

  Problem draw_special() {
    Problem& p = problem_;
    p.ragged = dice_.pick({KREG_RAGGED_NONE, KREG_RAGGED_NONE, KREG_RAGGED_M, KREG_RAGGED_M, KREG_RAGGED_K});
    p.type = dice_.one_in(4) ? fp8_type() : common_type();
    p.m = extent(dice_.pick<int64_t>({4, 20, 300}));
    p.n = extent(dice_.pick<int64_t>({40, 300}));
    p.k = extent(dice_.pick<int64_t>({100, 700}));
    p.b_layout = dice_.pick({KREG_LAYOUT_ROW, KREG_LAYOUT_COL});
    if (p.ragged != KREG_RAGGED_M && quirk(2)) p.a_layout = KREG_LAYOUT_COL;
    if (p.ragged != KREG_RAGGED_NONE) p.batch = dice_.between(1, dice_.pick({4, 40}));
    if (p.ragged == KREG_RAGGED_M && dice_.one_in(3)) p.a_rows = dice_.pick({1, 7, 100});
    if (p.ragged != KREG_RAGGED_K && !dice_.one_in(3)) draw_scales();
    const bool is_plain_so_far = p.ragged == KREG_RAGGED_NONE && p.scale_type == KREG_TYPE_NONE;
    if (p.ragged != KREG_RAGGED_K && (is_plain_so_far || dice_.one_in(3))) {
      p.gate = dice_.pick({KREG_GATE_HALVES, KREG_GATE_PAIRS});
      p.n *= 2;
    } else if (p.ragged != KREG_RAGGED_M && quirk(3)) {
      p.out_layout = KREG_LAYOUT_COL;
    }
    if (p.ragged == KREG_RAGGED_NONE && !is_fp8(p.type) && quirk(3)) p.batch = extent(3);
    if (quirk(2)) p.out_type = common_type();
    if (p.b_layout == KREG_LAYOUT_TILED && p.ragged == KREG_RAGGED_NONE && p.gate == KREG_GATE_NONE) {
      draw_epilogue();
    } else {
      draw_short_epilogue();
    }
    const Problem packed = resolve(p);
    p.lda = packed.lda + gap();
    p.ldo = packed.ldo + gap();
    if (p.b_layout != KREG_LAYOUT_TILED) p.ldb = packed.ldb + gap();
    if (quirk(2)) p.align = dice_.pick({1, 4, 8});
    return p;
  }

 private:
  // Whether to leave the usual way, which a plain problem seldom does.
  bool quirk(int64_t chances) { return dice_.one_in(plain_ ? 6 * chances : chances); }

  // Sometimes empty or one; else ragged, or a multiple of 16 as wide loads want.
  int64_t extent(int64_t most) {
    if (quirk(8)) return dice_.pick({0, 1, 1});
    const int64_t ragged = dice_.between(1, most);
    return plain_ && most >= 16 ? round_up(ragged, 16) : ragged;
  }

  // Unused elements between lines, matrices or planes.
  int64_t gap() { return dice_.one_in(2) ? 0 : dice_.between(1, 5) * (plain_ ? 16 : 1); }

  kreg_type common_type() { return dice_.pick({KREG_TYPE_F16, KREG_TYPE_BF16, KREG_TYPE_F32}); }
  kreg_type fp8_type() { return dice_.pick({KREG_TYPE_E4M3, KREG_TYPE_E5M2}); }
  kreg_type complex_type() { return dice_.pick({KREG_TYPE_CF16, KREG_TYPE_CF32, KREG_TYPE_CF64}); }
  kreg_type narrow_integer() {
    return dice_.pick({KREG_TYPE_S8, KREG_TYPE_S8, KREG_TYPE_U8, KREG_TYPE_S4, KREG_TYPE_U4});
  }
  kreg_type real_type() {
    if (dice_.one_in(2)) return common_type();
    return dice_.pick({KREG_TYPE_TF32, KREG_TYPE_F64, KREG_TYPE_S32, fp8_type(), narrow_integer(), narrow_integer()});
  }
  kreg_type output_type() { return is_complex(problem_.type) ? complex_type() : real_type(); }

  void draw_types() {
    Problem& p = problem_;
    p.type = dice_.one_in(6) ? dice_.pick({complex_type(), complex_type(), KREG_TYPE_B1}) : real_type();
    if (p.op != KREG_OP_GEMM) p.pass = dice_.pick({KREG_PASS_FPROP, KREG_PASS_DGRAD, KREG_PASS_WGRAD});
    if (p.pass != KREG_PASS_WGRAD && quirk(2)) {
      if (is_fp8(p.type)) p.b_type = fp8_type();
      if (has_zero_point(p.type)) p.b_type = narrow_integer();
    }
    if (quirk(2)) p.out_type = output_type();
    if (p.type == KREG_TYPE_F16 && quirk(4)) p.acc_type = KREG_TYPE_F16;
    p.fast_accum = is_fp8(p.type) && dice_.one_in(3) ? 1 : 0;
  }

  int32_t zero_point(kreg_type type) {
    if (!has_zero_point(type) || !quirk(2)) return 0;
    const harness::Format& format = format_of(type);
    return static_cast<int32_t>((format.lowest + format.highest + 1) / 2) + dice_.pick({-2, 1, 3});
  }

  kreg_bool sometimes(int64_t chances) { return quirk(chances) ? 1 : 0; }

  void draw_epilogue() {
    Problem& p = problem_;
    if (dice_.one_in(3)) p.alpha = quirk(6) ? 0 : dice_.pick({-1.0, 2.0, 0.5, 0.3});
    if (dice_.one_in(3)) {
      p.beta = dice_.pick({1.0, 1.0, -2.0, 0.7});
      if (quirk(4)) p.c_type = output_type();
    }
    if (is_complex(p.type)) {
      p.alpha_imag = dice_.pick({0.0, 0.0, 1.0, -0.4});
      p.beta_imag = dice_.pick({0.0, 0.0, -1.0, 0.6});
      return;
    }
    if (dice_.one_in(3)) {
      p.activation = quirk(2) ? dice_.pick({KREG_ACTIVATION_HSWISH, KREG_ACTIVATION_GELU, KREG_ACTIVATION_GELU_TANH,
                                            KREG_ACTIVATION_SILU, KREG_ACTIVATION_RELU6, KREG_ACTIVATION_LEAKY_RELU,
                                            KREG_ACTIVATION_SIGMOID, KREG_ACTIVATION_HARDSIGMOID})
                              : KREG_ACTIVATION_RELU;
    }
    if (p.activation == KREG_ACTIVATION_LEAKY_RELU) p.slope = dice_.pick({0.01, -1.5});
    const Problem derived = resolve(p);
    if (derived.out_type != KREG_TYPE_S32) {
      p.residual_last = sometimes(4);
      p.device_scalars = sometimes(4);
    }
    if (derived.out_type == KREG_TYPE_F16 || derived.out_type == KREG_TYPE_F32) {
      p.pre_activation = sometimes(4);
      if (quirk(2)) std::swap(p.activation, p.derivative);
    }
    // The harness lowers a fractional scale until a narrow output has room.
    if (kreg_type_bits(derived.out_type) <= 8 || quirk(5)) p.out_scale = 0.75;
    p.a_zero = zero_point(p.type);
    if (p.b_layout != KREG_LAYOUT_TILED) p.b_zero = zero_point(derived.b_type);
    p.c_zero = zero_point(derived.c_type);
    p.out_zero = zero_point(derived.out_type);
    if (p.pass == KREG_PASS_WGRAD) return;

    if (dice_.one_in(3)) {
      p.bias = quirk(2) ? real_type() : derived.out_type;
      if (quirk(3)) p.bias_scale = dice_.pick({2.0, -0.3});
    }
    p.row_scale = sometimes(4);
    p.col_scale = sometimes(4);
    if (p.op != KREG_OP_GEMM) return;
    p.mask = sometimes(4);
    p.column_sums = sometimes(4);
  }

  void draw_scales() {
    Problem& p = problem_;
    if (is_fp8(p.type)) {
      p.scale_type = KREG_TYPE_F32;
      p.group_columns = dice_.pick({1, 128, 128});
      return;
    }
    p.b_layout = KREG_LAYOUT_TILED;
    p.b_type = dice_.pick({KREG_TYPE_U4, KREG_TYPE_U4, KREG_TYPE_S8, KREG_TYPE_E4M3, KREG_TYPE_E2M1, KREG_TYPE_NF4});
    p.scale_type = dice_.one_in(3) ? dice_.pick({KREG_TYPE_E4M3, KREG_TYPE_E8M0}) : common_type();
    p.group_size = dice_.pick({0, 16, 32, 64, 96, 128, 128, 256});
    if (p.b_type != KREG_TYPE_U4 && p.b_type != KREG_TYPE_S8) return;
    if (p.b_type == KREG_TYPE_U4 && dice_.one_in(3)) {
      p.group_offset = KREG_GROUP_OFFSET_ZERO;
    } else if (kreg_type_bits(p.scale_type) > 8 && dice_.one_in(2)) {
      p.group_offset = KREG_GROUP_OFFSET_MIN;
    } else {
      p.b_zero = dice_.pick({0, 8, 8, 3});
    }
  }

  void draw_short_epilogue() {
    Problem& p = problem_;
    if (dice_.one_in(3)) p.alpha = quirk(6) ? 0 : dice_.pick({-1.0, 2.0, 0.3});
    p.device_scalars = sometimes(4);
    if (p.ragged == KREG_RAGGED_K) return;
    if (p.gate != KREG_GATE_NONE || dice_.one_in(3)) {
      p.activation = dice_.pick({KREG_ACTIVATION_SILU, KREG_ACTIVATION_GELU, KREG_ACTIVATION_GELU_TANH});
    }
    if (dice_.one_in(3)) p.bias = common_type();
    p.row_scale = sometimes(2);
    p.col_scale = sometimes(2);
  }

  kreg_layout matrix_layout() {
    if (quirk(5)) return dice_.pick({KREG_LAYOUT_ROW32, KREG_LAYOUT_COL32, KREG_LAYOUT_ROW64, KREG_LAYOUT_COL64});
    return dice_.pick({KREG_LAYOUT_ROW, KREG_LAYOUT_COL});
  }

  // Nests the axes in a random order, which interleaves heads and batches with the lines. An input may be broadcast.
  void draw_strides(Lines lines, bool input, int64_t& ld, int64_t& head, int64_t& batch, int64_t& plane) {
    struct Axis {
      int64_t* stride;
      int64_t count;
    };
    std::vector<Axis> axes{{&ld, lines.count}, {&head, problem_.heads}, {&batch, problem_.batch}};
    if (problem_.planar != 0) axes.push_back({&plane, 2});
    if (dice_.one_in(3)) std::swap(axes[0], axes.at(dice_.between(1, std::ssize(axes) - 1)));
    if (dice_.one_in(4)) std::swap(axes[1], axes[2]);

    int64_t span = lines.length;
    for (const Axis& axis : axes) {
      const bool broadcast = input && (axis.stride == &head || axis.stride == &batch) && dice_.one_in(4);
      *axis.stride = broadcast ? 0 : span + gap();
      span = std::max(span, *axis.stride * axis.count);
    }
  }

  void draw_gemm() {
    Problem& p = problem_;
    const bool deep = dice_.one_in(5);
    if (!deep && dice_.one_in(3)) {
      p.batch = extent(3);
      p.heads = extent(3);
    }
    const int64_t side = deep || p.batch * p.heads > 1 ? 48 : 280;
    p.m = extent(dice_.pick<int64_t>({8, 48, side}));
    p.n = extent(dice_.pick<int64_t>({8, 48, side}));
    p.k = extent(deep ? 1200 : 100);
    p.a_layout = matrix_layout();
    p.b_layout = matrix_layout();
    p.out_layout = dice_.one_in(2) ? KREG_LAYOUT_ROW : matrix_layout();
    if (is_complex(p.type)) {
      for (kreg_bool* flag : {&p.planar, &p.conj_a, &p.conj_b}) *flag = dice_.one_in(3) ? 1 : 0;
    }
    if (p.type == KREG_TYPE_B1) p.bit_op = dice_.pick({KREG_BIT_OP_XOR, KREG_BIT_OP_AND});
    if (dice_.one_in(deep ? 2 : 10)) {
      p.split_k = dice_.between(1, 7);
      p.split_mode = dice_.pick({KREG_SPLIT_MODE_PARALLEL, KREG_SPLIT_MODE_SERIAL});
    }
    if (dice_.one_in(3)) return;

    const Lines out = lines_of(p.out_layout, p.m, p.n);
    draw_strides(lines_of(p.a_layout, p.m, p.k), true, p.lda, p.a_head_stride, p.a_batch_stride, p.a_plane_stride);
    draw_strides(lines_of(p.b_layout, p.k, p.n), true, p.ldb, p.b_head_stride, p.b_batch_stride, p.b_plane_stride);
    draw_strides(out, false, p.ldo, p.out_head_stride, p.out_batch_stride, p.out_plane_stride);
    if (dice_.one_in(2)) draw_strides(out, true, p.ldc, p.c_head_stride, p.c_batch_stride, p.c_plane_stride);
  }

  void draw_channels() {
    Problem& p = problem_;
    const int64_t block = quirk(5) ? dice_.pick({4, 4, 32, 64}) : 1;
    p.layout = dice_.pick({KREG_LAYOUT_NCHW, KREG_LAYOUT_NHWC});
    if (block > 1) p.layout = block == 4 ? KREG_LAYOUT_NCHW4 : (block == 32 ? KREG_LAYOUT_NCHW32 : KREG_LAYOUT_NCHW64);
    if (quirk(5)) p.out_layout = dice_.pick({KREG_LAYOUT_NCHW, KREG_LAYOUT_NHWC});
    if (p.op == KREG_OP_DWCONV) {
      p.c = round_up(extent(40), block);
      if (quirk(3)) p.multiplier = dice_.between(2, 3);
      return;
    }
    p.groups = block <= 4 && dice_.one_in(4) ? dice_.between(2, 4) : 1;
    p.c = p.groups * round_up(extent(64 / p.groups), block);
    p.k = p.groups * round_up(extent(64 / p.groups), block);
  }

  void draw_axis(int axis, int64_t widest_filter) {
    Problem& p = problem_;
    p.filter[axis] = dice_.one_in(2) ? std::min<int64_t>(3, widest_filter) : dice_.between(1, widest_filter);
    p.stride[axis] = quirk(4) ? dice_.between(3, 4) : dice_.pick({1, 1, 2});
    p.dilation[axis] = quirk(3) ? dice_.between(2, 3) : 1;
    const int64_t reach = p.dilation[axis] * (p.filter[axis] - 1) + 1;
    p.pad[axis] = quirk(2) ? dice_.between(0, reach) : reach / 2;
    p.pad_end[axis] = quirk(3) ? dice_.between(0, reach) : p.pad[axis];
    const int64_t least = std::max<int64_t>(1, reach - p.pad[axis] - p.pad_end[axis]);
    p.size[axis] = least + dice_.between(0, p.axes == 1 ? 80 : 24 / (p.axes * p.axes - 2));
  }

  void draw_conv() {
    Problem& p = problem_;
    p.n = extent(3);
    draw_channels();
    if (quirk(3)) p.mode = KREG_MODE_CONVOLUTION;
    if (quirk(2)) p.axes = dice_.pick({1, 3});
    const int64_t widest_filter = p.axes == 3 ? 3 : (p.op == KREG_OP_DWCONV ? 13 : 4);
    for (int axis = 0; axis < p.axes; ++axis) draw_axis(axis, widest_filter);
    // Square filters have kernels of their own.
    if (p.axes == 2 && !quirk(2)) {
      for (int64_t* key : {p.filter, p.stride, p.dilation, p.pad, p.pad_end}) key[1] = key[0];
      p.size[1] = p.size[0] + dice_.between(0, 4);
    }
  }

  Dice& dice_;
  bool plain_;
  Problem problem_;
};

}  // namespace

Problem random_problem(kreg_op op, Dice& dice) { return Drawing(op, dice).draw(); }
Problem random_special_gemm(Dice& dice) { return Drawing(KREG_OP_GEMM, dice).draw_special(); }

}  // namespace kreg::test
