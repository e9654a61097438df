// The keys and operands of the collectives.
#pragma once

#include "src/ops/key_table.hpp"
#include "src/ops/operation.hpp"

namespace kreg::core::collective {

using namespace key_table;
using namespace operand_table;

// clang-format off
inline constexpr auto keys = joined(
    op,
    type,
    plain(KREG_FIELD(ranks), Kind::int64, 1, INT32_MAX),
    integer(KREG_FIELD(elements)),
    only_in(set_of(KREG_OP_REDUCE, KREG_OP_BROADCAST), integer(KREG_FIELD(root))),
    only_in(reductions, choice(KREG_FIELD(reduction), reduction_names)),
    only_in(reductions, real(KREG_FIELD(scalar))),
    only_in(~set_of(KREG_OP_SENDRECV), flag(KREG_FIELD(in_place))),
    steering);
// clang-format on

// What one rank sends, and what it receives.
inline constexpr std::array<Operand, 2> operands{{
    {KREG_OPERAND_A, KREG_POINTER(a), input, KREG_SHAPE_OWN, type_in<&kreg_problem::type>, always<true>},
    {KREG_OPERAND_OUT, KREG_POINTER(out), output, KREG_SHAPE_OUTPUT, type_in<&kreg_problem::type>, always<true>},
}};

void resolve(Resolver& resolver);

inline constexpr Operation operation{collectives, keys, operands, resolve};

}  // namespace kreg::core::collective
