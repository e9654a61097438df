// The tensor that a pass writes, as the rows and columns that an epilogue sees.
#pragma once

#include "common/plan/output.hpp"
#include "conv/lowering/geometry.hpp"

namespace kreg {

Stored written_tensor(const ConvProblem& problem, const ConvShape& geometry);
// An output whose rows are every `spacing`-th pixel of `tensor`. With `joined`, digits that run on from each other
// become one, because only rows of one digit can leave by TMA.
OutputShape pixel_output(const Stored& tensor, const Extents& rows, const Extents& spacing, bool joined);
OutputShape packed_output(int64_t rows, int64_t columns, int64_t groups = 1);
OutputShape whole_output(const ConvProblem& problem);
// A row for each pixel of the tensor that the pass writes, or for each tap of each filter, and a column for each
// channel.
OutputShape output_by_pixels(const ConvProblem& problem);

}  // namespace kreg
