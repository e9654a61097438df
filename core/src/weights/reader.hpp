// What a format contributes to an import: it describes the weights, and unpacks them 16 columns at a time.
#pragma once

#include <functional>

#include "src/weights/source.hpp"

namespace kreg::core {

// The weights of one output, to be filled in.
struct Column {
  int64_t matrix;  // of the stack
  int64_t index;   // in its matrix
  int64_t line;    // among the columns of all matrices
  uint8_t* codes;  // a byte for each, in the source's order
  float* scales;
  float* offsets;  // the zero or the minimum of each group
  float* col_scale;
};

// Neighbours in one matrix, from a multiple of 16 on.
using Strip = std::span<const Column>;
using StripReader = std::function<void(Strip)>;

struct Reader {
  // Its sizes, types and kind of offset. A zero may be any number here.
  kreg_weights form;
  StripReader read;
  bool has_col_scale = false;
  std::vector<int32_t> order{};  // empty if the groups are runs of k
};

inline int64_t groups_of(const kreg_weights& form) { return ceil_div(form.k, form.group_size); }

template <class Read>
StripReader by_column(Read read) {
  return [read](Strip strip) {
    for (const Column& column : strip) read(column);
  };
}

// Each checks the source and reads no codes. Its reader borrows the source.
Reader read_gptq(Source& source);
Reader read_gptq_v2(Source& source);
Reader read_awq(Source& source);
Reader read_compressed_tensors(Source& source);
Reader read_matmul_nbits(Source& source);
Reader read_mxfp4(Source& source);
Reader read_nvfp4(Source& source);
Reader read_nf4(Source& source);
Reader read_plain(Source& source);
Reader read_float(Source& source);

Reader read_q4_0(Source& source);
Reader read_q4_1(Source& source);
Reader read_q8_0(Source& source);
Reader read_q4_k(Source& source);
Reader read_q6_k(Source& source);
Reader read_gguf_mxfp4(Source& source);

}  // namespace kreg::core
