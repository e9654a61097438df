#include "harness/rare_keys.hpp"

#include <algorithm>

#include "harness/numbers.hpp"
#include "harness/words.hpp"

namespace kreg::harness {
namespace {

using Bundles = std::vector<Features>;

constexpr int64_t aligned_gap = 128;  // whole units of 16 bytes, in any type

// Joins the lists bundle by bundle, so that their features share problems.
Bundles side_by_side(Bundles first, const Bundles& second) {
  first.resize(std::max(first.size(), second.size()));
  for (size_t i = 0; i < second.size(); ++i) first[i].insert(first[i].end(), second[i].begin(), second[i].end());
  return first;
}

// Gaps, broadcasts, heads outside batches, outputs that interleave, strides that break alignment, a transposed output.
Bundles gemm_storage(const Problem& shape) {
  const int64_t a = shape.a_head_stride + aligned_gap;
  const int64_t b = shape.b_head_stride + aligned_gap;
  const int64_t out = shape.out_head_stride + aligned_gap;
  const auto strides = [](const std::string& operand, int64_t batch, int64_t head) {
    return "batch=2 heads=2" + word(operand + "_batch_stride", batch) + word(operand + "_head_stride", head);
  };
  return {{strides("a", a, 2 * a), strides("b", b, 0), strides("c", 0, out) + " beta=2", strides("out", 3 * out, out)},
          {strides("a", 0, a), strides("b", b, 2 * b),
           strides("out", 2 * out, shape.ldo) + word("ldo", 2 * shape.ldo) + " beta=1"},
          {strides("a", a + 1, 0), strides("b", 2 * b + 3, b), strides("c", out + 1, 0) + " beta=-1",
           strides("out", 2 * out + 7, out + 3)},
          {shape.out_layout == KREG_LAYOUT_ROW ? "out_layout=col" : "out_layout=row", "beta=0.5"}};
}

Bundles convolution_storage(const Problem& shape) {
  Bundles bundles{{shape.layout == KREG_LAYOUT_NHWC ? "out_layout=nchw" : "out_layout=nhwc", "beta=0.5"}};
  // The axes differ, and some windows hold only padding.
  if (shape.axes == 2) bundles.push_back({"stride=2,1", "dilation=1,2", "pad=0,5 pad_end=2,0"});
  if (shape.pass != KREG_PASS_WGRAD) bundles.push_back({"row_scale=true"});
  return bundles;
}

Bundles blocked_layouts(const Problem& shape) {
  if (shape.op != KREG_OP_GEMM) {
    return {{"layout=nchw4", "out_layout=nchw32"},
            {"layout=nchw32", "out_layout=nchw64"},
            {"layout=nchw64", "out_layout=nchw4"}};
  }
  return {{"a_layout=col32", "b_layout=row32", "out_layout=col64"},
          {"a_layout=col64", "b_layout=row64", "out_layout=col32"},
          {"a_layout=row32", "b_layout=col64", "out_layout=row32"},
          {"a_layout=row64", "b_layout=col32", "out_layout=row64"}};
}

// They go with the kernel's own types, for which it may have a fast path.
Bundles curves() {
  return {{"activation=silu"}, {"activation=hswish", "out_scale=0.7"}, {"activation=gelu_tanh"}, {"activation=gelu"}};
}

// What layers of a network ask for, forward and backward. An s32 output takes none of it.
Bundles layer_parts(const Problem& shape) {
  const bool gemm = shape.op == KREG_OP_GEMM;
  Bundles bundles{
      {"activation=leaky_relu slope=0.25", "beta=-1.25 residual_last=true", "out_scale=0.7"},
      {"device_scalars=true", shape.pass == KREG_PASS_WGRAD ? "alpha=0.3" : "bias=f32"},
      {"device_scalars=true beta=2", "activation=relu6"},
      {"activation=hardsigmoid"},
      {"activation=sigmoid", "pre_activation=true", gemm ? "mask=true" : "stride=2"},
      {"derivative=gelu_tanh", "device_scalars=true beta=1 residual_last=true", gemm ? "split_k=2" : "stride=2"}};
  if (shape.out_type == KREG_TYPE_S32) {
    for (Features& features : bundles) features.front() += " out_type=f32";
  }
  return bundles;
}

Bundles real_types(const Problem& shape) {
  const auto bundle = [&](const std::string& out, const std::string& c, const std::string& bias) {
    Features features{"out_type=" + out, "beta=1 c_type=" + c};
    if (shape.pass != KREG_PASS_WGRAD) features.push_back("bias=" + bias);
    // Or the whole alpha would leave a narrow output only sparse inputs.
    features.front() += " alpha=0.3";
    return features;
  };
  return {bundle("bf16", "f32", "bf16"),
          bundle("f16", "s8 c_zero=-3", "u8"),
          bundle("tf32", "bf16", "f16"),
          bundle("u8 out_zero=100", "u8 c_zero=120", "s8"),
          bundle("e4m3", "e5m2", "e4m3"),
          bundle("e5m2", "e4m3", "e5m2"),
          bundle("s4", "u4 c_zero=7", "u4"),
          bundle("u4 out_zero=8", "s4", "s4"),
          bundle("f32 out_scale=-2 activation=relu", "f16", "tf32"),
          bundle("f64", "f64", "f64"),
          {"beta=1 c_type=tf32"},
          {"out_type=s32 out_zero=9", "beta=2 c_type=s32 c_zero=-4"}};
}

Bundles complex_types() {
  return {{"out_type=cf32", "beta=1 c_type=cf16"},
          {"out_type=cf16", "beta=1 c_type=cf32"},
          {"out_type=cf64", "beta=1 c_type=cf64"}};
}

Bundles planes(const Problem& shape) {
  const auto apart = [](const char* key, int64_t matrix) { return "planar=true" + word(key, matrix + aligned_gap); };
  return {{"planar=true", "batch=2", "conj_a=true", "beta=1"},
          {apart("a_plane_stride", shape.a_head_stride), apart("b_plane_stride", shape.b_head_stride),
           apart("c_plane_stride", 2 * shape.out_head_stride) + " beta_imag=2",
           apart("out_plane_stride", shape.out_head_stride)}};
}

// What only some input types take.
Features ways_to_sum(const Problem& shape) {
  switch (shape.type) {
    case KREG_TYPE_F16:
    case KREG_TYPE_CF16: return {"acc_type=f16"};
    case KREG_TYPE_E4M3: return {"acc_type=f16", "fast_accum=true", "b_type=e5m2"};
    case KREG_TYPE_E5M2: return {"acc_type=f16", "fast_accum=true", "b_type=e4m3"};
    case KREG_TYPE_S8: return {"b_type=u8"};
    case KREG_TYPE_U8: return {"b_type=s8"};
    case KREG_TYPE_S4: return {"b_type=u4"};
    case KREG_TYPE_U4: return {"b_type=s4"};
    case KREG_TYPE_B1: return {"bit_op=and"};
    default: return {};
  }
}

Bundles weight_formats() {
  return {{"group_size=16", "scale_type=f32"},
          {"group_size=32", "scale_type=f16", "group_offset=min"},
          {"group_size=96", "scale_type=bf16", "group_offset=zero"},
          {"group_size=64", "scale_type=e4m3 group_offset=none"},
          {"group_size=256", "scale_type=e8m0 group_offset=none"},
          {"group_size=auto", "group_offset=none b_zero=5"}};
}

// Kernels for plain products get these too, which they must decline or compute.
Bundles special_kinds(const Problem& shape) {
  const bool fp8 = shape.type == KREG_TYPE_E4M3 || shape.type == KREG_TYPE_E5M2;
  if (!fp8 && shape.type != KREG_TYPE_F16 && shape.type != KREG_TYPE_BF16 && shape.type != KREG_TYPE_F32) return {};
  const std::string by_rows = " a_layout=row out_layout=row";
  Bundles bundles{{"gate=halves activation=gelu" + by_rows, "bias=f32", "col_scale=true"},
                  {"gate=pairs activation=gelu_tanh" + by_rows, "device_scalars=true"},
                  {"ragged=m batch=6" + by_rows, "bias=bf16", "col_scale=true"},
                  {"ragged=m batch=4 a_rows=50" + by_rows, "gate=halves activation=silu", "row_scale=true"}};
  const Bundles of_plain_weights{{"ragged=k batch=4"}};
  const Bundles more = shape.b_layout == KREG_LAYOUT_TILED ? weight_formats() : of_plain_weights;
  bundles.insert(bundles.end(), more.begin(), more.end());
  if (!fp8) return bundles;
  for (const int columns : {1, 128}) bundles.push_back({"scale_type=f32" + word("group_columns", columns)});
  return bundles;
}

}  // namespace

std::vector<Features> rare_keys(const Problem& shape) {
  const bool gemm = shape.op == KREG_OP_GEMM;
  const bool complex = is_complex(shape.type);
  Bundles all = side_by_side(gemm ? gemm_storage(shape) : convolution_storage(shape), complex ? Bundles{} : curves());
  const auto append = [&](const Bundles& more) { all.insert(all.end(), more.begin(), more.end()); };
  append(side_by_side(complex ? complex_types() : real_types(shape), blocked_layouts(shape)));
  if (!complex) append(layer_parts(shape));
  if (complex && gemm) append(planes(shape));
  if (gemm) append(special_kinds(shape));
  if (gemm) append({{"pointer_arrays=true batch=3", "heads=2", "beta=2"}});
  if (gemm && (complex || shape.out_type == KREG_TYPE_S32)) append({{"device_scalars=true beta=2"}});
  append(side_by_side({{"align=256", "max_workspace=0"}}, {ways_to_sum(shape)}));
  return all;
}

}  // namespace kreg::harness
