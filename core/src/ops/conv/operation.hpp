// The keys and operands of a convolution, dense or depthwise.
#pragma once

#include "src/ops/product.hpp"

namespace kreg::core::conv {

using namespace key_table;

// clang-format off
inline constexpr auto keys = joined(
    op,
    choice(KREG_FIELD(pass), pass_names),
    product::types,
    product::n,
    integer(KREG_FIELD(c)),
    product::k,

    with_role(Role::hidden, plain(KREG_FIELD(axes), Kind::int32, 1, KREG_MAX_AXES)),
    plain(KREG_FIELD(size), Kind::spatial, 1),
    plain(KREG_FIELD(filter), Kind::spatial, 1),
    plain(KREG_FIELD(stride), Kind::spatial, 1, INT32_MAX),
    plain(KREG_FIELD(pad), Kind::spatial, 0, INT32_MAX),
    plain(KREG_FIELD(pad_end), Kind::spatial, 0, INT32_MAX),
    plain(KREG_FIELD(dilation), Kind::spatial, 1, INT32_MAX),
    integer(KREG_FIELD(groups), 1),
    only_in(set_of(KREG_OP_DWCONV), integer(KREG_FIELD(multiplier), 1)),
    choice(KREG_FIELD(mode), mode_names),
    integer(KREG_FIELD(w_format)),

    choice(KREG_FIELD(layout), layout_names, tensor_layouts),
    product::out_layout,
    product::epilogue,
    steering);
// clang-format on

void resolve(Resolver& resolver);

inline constexpr Operation operation{convolutions, keys, product::operands, resolve};

}  // namespace kreg::core::conv
