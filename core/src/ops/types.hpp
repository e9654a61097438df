// The families of element types.
#pragma once

#include "src/ops/values.hpp"

namespace kreg::core {

inline constexpr ValueSet fp8_types = set_of(KREG_TYPE_E4M3, KREG_TYPE_E5M2);
inline constexpr ValueSet float_types =
    fp8_types | set_of(KREG_TYPE_F16, KREG_TYPE_BF16, KREG_TYPE_TF32, KREG_TYPE_F32, KREG_TYPE_F64);
inline constexpr ValueSet complex_types = set_of(KREG_TYPE_CF16, KREG_TYPE_CF32, KREG_TYPE_CF64);
inline constexpr ValueSet narrow_integer_types = set_of(KREG_TYPE_S8, KREG_TYPE_U8, KREG_TYPE_S4, KREG_TYPE_U4);
inline constexpr ValueSet integer_types = narrow_integer_types | set_of(KREG_TYPE_S32);
// Those in which a network's activations are kept.
inline constexpr ValueSet layer_types = set_of(KREG_TYPE_F16, KREG_TYPE_BF16, KREG_TYPE_F32);
// Of quantised weights.
inline constexpr ValueSet code_types =
    set_of(KREG_TYPE_U4, KREG_TYPE_S8, KREG_TYPE_E4M3, KREG_TYPE_E2M1, KREG_TYPE_NF4);
inline constexpr ValueSet scale_types = layer_types | set_of(KREG_TYPE_E4M3, KREG_TYPE_E8M0);
inline constexpr ValueSet reducible_types =
    set_of(KREG_TYPE_F16, KREG_TYPE_BF16, KREG_TYPE_F32, KREG_TYPE_F64, KREG_TYPE_S8, KREG_TYPE_U8, KREG_TYPE_S32,
           KREG_TYPE_U32, KREG_TYPE_S64, KREG_TYPE_U64);
// What is only moved may be of any type that fills whole bytes.
inline constexpr ValueSet movable_types = reducible_types | float_types | complex_types;

// The bits of one real number: half of a complex element.
constexpr int part_bits(kreg_type type) { return kreg_type_bits(type) / (contains(complex_types, type) ? 2 : 1); }

}  // namespace kreg::core
