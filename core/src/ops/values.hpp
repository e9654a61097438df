// The values of the enumerations, as sets and by name.
#pragma once

#include <kreg/problem.h>

#include <array>
#include <string_view>

namespace kreg::core {

// Bit i stands for the value i of an enumeration.
using ValueSet = uint32_t;

template <class... Values>
constexpr ValueSet set_of(Values... values) {
  return ((ValueSet{1} << values) | ...);
}
constexpr bool contains(ValueSet set, int32_t value) { return value >= 0 && value < 32 && (set >> value & 1U) != 0; }

inline constexpr ValueSet convolutions = set_of(KREG_OP_CONV, KREG_OP_DWCONV);
inline constexpr ValueSet reductions = set_of(KREG_OP_ALL_REDUCE, KREG_OP_REDUCE, KREG_OP_REDUCE_SCATTER);
inline constexpr ValueSet collectives = reductions | set_of(KREG_OP_ALL_GATHER, KREG_OP_BROADCAST, KREG_OP_SENDRECV);
inline constexpr ValueSet matrix_layouts = set_of(KREG_LAYOUT_ROW, KREG_LAYOUT_COL, KREG_LAYOUT_ROW32,
                                                  KREG_LAYOUT_COL32, KREG_LAYOUT_ROW64, KREG_LAYOUT_COL64);
inline constexpr ValueSet tensor_layouts =
    set_of(KREG_LAYOUT_NCHW, KREG_LAYOUT_NHWC, KREG_LAYOUT_NCHW4, KREG_LAYOUT_NCHW32, KREG_LAYOUT_NCHW64);

template <class... Words>
constexpr auto names(Words... words) {
  return std::array{std::string_view(words)...};
}

inline constexpr auto op_names =
    names("gemm", "conv", "dwconv", "all_reduce", "reduce", "reduce_scatter", "all_gather", "broadcast", "sendrecv");
inline constexpr auto pass_names = names("fprop", "dgrad", "wgrad");
inline constexpr auto type_names =
    names("none", "f16", "bf16", "tf32", "f32", "f64", "e4m3", "e5m2", "cf16", "cf32", "cf64", "s8", "u8", "s4", "u4",
          "b1", "s32", "u32", "s64", "u64", "e2m1", "nf4", "e8m0");
inline constexpr auto layout_names = names("none", "row", "col", "row32", "col32", "row64", "col64", "nchw", "nhwc",
                                           "nchw4", "nchw32", "nchw64", "tiled");
inline constexpr auto activation_names =
    names("none", "relu", "hswish", "gelu", "gelu_tanh", "silu", "relu6", "leaky_relu", "sigmoid", "hardsigmoid");
inline constexpr auto mode_names = names("cross", "convolution");
inline constexpr auto bit_op_names = names("xor", "and");
inline constexpr auto split_mode_names = names("parallel", "serial");
inline constexpr auto group_offset_names = names("none", "zero", "min");
inline constexpr auto ragged_names = names("none", "m", "k");
inline constexpr auto gate_names = names("none", "halves", "pairs");
inline constexpr auto reduction_names = names("sum", "prod", "min", "max", "avg", "premulsum");

constexpr std::string_view type_name(kreg_type type) { return type_names.at(type); }
constexpr std::string_view op_name(kreg_op op) { return op_names.at(op); }

}  // namespace kreg::core
