// The keys and operands of a matrix product.
#pragma once

#include "src/ops/product.hpp"

namespace kreg::core::gemm {

using namespace key_table;

// clang-format off
inline constexpr auto keys = joined(
    op,
    product::types,
    integer(KREG_FIELD(m)),
    product::n,
    product::k,
    integer(KREG_FIELD(batch)),
    integer(KREG_FIELD(heads)),
    flag(KREG_FIELD(pointer_arrays)),
    choice(KREG_FIELD(ragged), ragged_names),
    plain(KREG_FIELD(a_rows), Kind::int32, 0, INT32_MAX),

    choice(KREG_FIELD(a_layout), layout_names, matrix_layouts),
    choice(KREG_FIELD(b_layout), layout_names, matrix_layouts | set_of(KREG_LAYOUT_TILED)),
    product::out_layout,
    integer(KREG_FIELD(lda)),
    integer(KREG_FIELD(ldb)),
    integer(KREG_FIELD(ldc)),
    integer(KREG_FIELD(ldo)),
    integer(KREG_FIELD(a_batch_stride)),
    integer(KREG_FIELD(b_batch_stride)),
    integer(KREG_FIELD(c_batch_stride)),
    integer(KREG_FIELD(out_batch_stride)),
    integer(KREG_FIELD(a_head_stride)),
    integer(KREG_FIELD(b_head_stride)),
    integer(KREG_FIELD(c_head_stride)),
    integer(KREG_FIELD(out_head_stride)),
    flag(KREG_FIELD(planar)),
    integer(KREG_FIELD(a_plane_stride)),
    integer(KREG_FIELD(b_plane_stride)),
    integer(KREG_FIELD(c_plane_stride)),
    integer(KREG_FIELD(out_plane_stride)),
    flag(KREG_FIELD(conj_a)),
    flag(KREG_FIELD(conj_b)),
    choice(KREG_FIELD(bit_op), bit_op_names),

    choice(KREG_FIELD(scale_type), type_names, scale_types | set_of(KREG_TYPE_NONE)),
    integer(KREG_FIELD(group_size), 1),
    integer(KREG_FIELD(group_columns), 1),
    choice(KREG_FIELD(group_offset), group_offset_names),

    product::epilogue,
    choice(KREG_FIELD(gate), gate_names),
    flag(KREG_FIELD(mask)),
    flag(KREG_FIELD(column_sums)),

    integer(KREG_FIELD(split_k), 1),
    choice(KREG_FIELD(split_mode), split_mode_names),
    steering);
// clang-format on

void resolve(Resolver& resolver);

inline constexpr Operation operation{set_of(KREG_OP_GEMM), keys, product::operands, resolve};

}  // namespace kreg::core::gemm
