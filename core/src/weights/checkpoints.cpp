// The formats that keep codes, scales and zeros in tensors of their own.
#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "src/weights/reader.hpp"

namespace kreg::core {
namespace {

constexpr ValueSet zero_types = layer_types | index_types | set_of(KREG_TYPE_S8, KREG_TYPE_U8);

// ---- Unsigned codes of 4 or 8 bits, lowest first. kreg's 8-bit codes are signed, so those and their zeros lose 128.

void require_bits(const Tensor& tensor, int64_t bits) {
  if (bits != 4 && bits != 8) {
    fail(KREG_UNSUPPORTED, tensor.name, ": its shape implies codes of ", bits, " bits, and kreg takes 4 or 8");
  }
}

inline void unpack(const uint8_t* bytes, int64_t bits, int64_t count, uint8_t* __restrict codes) {
  if (bits == 8) {
    for (int64_t i = 0; i < count; ++i) codes[i] = bytes[i] ^ 128;
    return;
  }
  for (int64_t i = 0; i < count / 2; ++i) {
    codes[2 * i] = bytes[i] & 15;
    codes[2 * i + 1] = bytes[i] >> 4;
  }
  if (count % 2 != 0) codes[count - 1] = bytes[count / 2] & 15;
}

int field_at(const uint8_t* bytes, int64_t bits, int64_t index) {
  return bits == 8 ? bytes[index] : bytes[index / 2] >> index % 2 * 4 & 15;
}

float as_zero(float unsigned_zero, int64_t bits) { return bits == 8 ? unsigned_zero - 128 : unsigned_zero; }
float zero_at(const uint8_t* bytes, int64_t bits, int64_t index) {
  return as_zero(static_cast<float>(field_at(bytes, bits, index)), bits);
}

// With no zeros of their own, codes are centred on their range.
kreg_weights integer_form(int64_t n, int64_t k, int64_t bits, const Tensor& scales, bool has_zeros) {
  return {.n = n,
          .k = k,
          .b_type = bits == 4 ? KREG_TYPE_U4 : KREG_TYPE_S8,
          .scale_type = scales.type,
          .group_offset = has_zeros ? KREG_GROUP_OFFSET_ZERO : KREG_GROUP_OFFSET_NONE,
          .b_zero = bits == 4 && !has_zeros ? 8 : 0};
}

// ---- Groups

// Sets the groups' size, and sorts k by group if the tensor `index_name` scatters them.
void find_groups(Source& source, std::string_view index_name, int64_t groups, Reader& reader) {
  const int64_t k = reader.form.k;
  const Tensor* index = source.find(index_name, index_types);
  if (index != nullptr) index->require_shape(source.stacked({k}));
  std::vector<int64_t> group_of(index != nullptr ? index->count : 0);
  for (int64_t i = 0; i < std::ssize(group_of); ++i) group_of[i] = index->integer(i);
  // compressed-tensors marks an index that is not in use with -1.
  if (std::ranges::count(group_of, -1) == std::ssize(group_of)) {
    reader.form.group_size = source.group_size(k, groups);
    return;
  }
  if (!std::equal(group_of.begin() + k, group_of.end(), group_of.begin())) {
    fail(KREG_UNSUPPORTED, index_name, ": differs between the experts; import them one by one");
  }
  std::vector<int32_t> order(k);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t i) { return group_of[i]; });
  const int64_t size = std::count(group_of.begin(), group_of.begin() + k, 0);
  bool is_even = size != 0 && ceil_div(k, size) == groups;
  for (int64_t i = 0; is_even && i < k; ++i) is_even = group_of[order[i]] == i / size;
  if (!is_even) fail(KREG_INVALID, index_name, ": must deal the inputs into ", groups, " groups of one size");
  reader.form.group_size = size;
  if (!std::ranges::is_sorted(order)) reader.order = std::move(order);
}

// A number for each group of each column, which may be shared by all groups, by all columns, or by 128 columns.
class Grid {
 public:
  Grid(const Source& source, const Tensor& tensor, int64_t n) : tensor_(tensor) {
    const Shape stack = source.stacked({});
    const auto axes = std::ssize(tensor.shape) - std::ssize(stack);
    if (axes < 0 || axes > 2 || !std::equal(stack.begin(), stack.end(), tensor.shape.begin())) {
      tensor.misshapen(source.is_stacked() ? concat(stack[0], " experts, then at most 2 axes") : "at most 2 axes");
    }
    rows_ = axes > 0 ? tensor.shape[stack.size()] : 1;
    groups_ = axes > 1 ? tensor.columns() : 1;
    row_columns_ = rows_ == n ? 1 : rows_ == 1 ? n : 128;
    if (ceil_div(n, row_columns_) != rows_) {
      tensor.misshapen(concat("a row for each of the ", n, " outputs, for each 128 of them, or for all"));
    }
  }

  [[nodiscard]] int64_t groups() const { return groups_; }

  void copy(const Column& column, int64_t groups, float* target) const {
    const int64_t first = (column.matrix * rows_ + column.index / row_columns_) * groups_;
    for (int64_t group = 0; group < groups; ++group) target[group] = tensor_.number(first + (groups_ > 1 ? group : 0));
  }

 private:
  const Tensor& tensor_;
  int64_t rows_, groups_, row_columns_;
};

// ---- Codes that lie as [k][n]

// GPTQ and AWQ have scales as [groups][n], and zeros packed along n.
template <class ReadZero>
void read_group_rows(Strip strip, const Tensor& scales, const Tensor& zeros, ReadZero read_zero) {
  for (int64_t group = 0; group < scales.rows(); ++group) {
    const int64_t row = strip[0].matrix * scales.rows() + group;
    for (const Column& column : strip) {
      column.scales[group] = scales.number(row * scales.columns() + column.index);
      column.offsets[group] = read_zero(zeros.data + 4 * row * zeros.columns(), column.index);
    }
  }
}

// The first version stores each zero less one.
Reader read_gptq_version(Source& source, int version) {
  const Tensor& codes = source.take_matrix("qweight", word_types);
  const Tensor& scales = source.take("scales", layer_types);
  const Tensor& zeros = source.take("qzeros", word_types);
  for (const Tensor* tensor : {&scales, &zeros}) {
    if (tensor->shape.size() != codes.shape.size()) tensor->misshapen("as many axes as qweight");
  }
  const int64_t n = codes.columns(), groups = scales.rows(), bits = 32 * zeros.columns() / n;
  scales.require_shape(source.stacked({groups, n}));
  if (zeros.columns() * 32 != n * bits) zeros.misshapen(concat("rows of ", n, " packed zeros"));
  require_bits(zeros, bits);
  zeros.require_shape(source.stacked({groups, zeros.columns()}));

  // Symmetric weights give a wrong label away. It would shift every weight by one step.
  const int lack = version == 1 ? 1 : 0, others_middle = (1 << (bits - 1)) - (1 - lack);
  int64_t alike = 0;
  while (alike < zeros.count * 32 / bits && field_at(zeros.data, bits, alike) == others_middle) ++alike;
  if (alike == zeros.count * 32 / bits) {
    fail(KREG_INVALID, "qzeros: all are ", others_middle, ", as in symmetric weights of the format ",
         version == 1 ? "gptq_v2" : "gptq", "; import them as that");
  }

  Reader reader{integer_form(n, codes.rows() * 32 / bits, bits, scales, true), [&, n, bits, lack](Strip strip) {
                  for (int64_t row = 0; row < codes.rows(); ++row) {
                    const uint8_t* const words = codes.data + 4 * (strip[0].matrix * codes.rows() + row) * n;
                    for (const Column& column : strip) {
                      if (bits == 4)
                        unpack(words + 4 * column.index, 4, 8, column.codes + 8 * row);
                      else
                        unpack(words + 4 * column.index, 8, 4, column.codes + 4 * row);
                    }
                  }
                  read_group_rows(strip, scales, zeros, [&](const uint8_t* row, int64_t index) {
                    return as_zero(static_cast<float>((field_at(row, bits, index) + lack) & ((1 << bits) - 1)), bits);
                  });
                }};
  find_groups(source, "g_idx", groups, reader);
  return reader;
}

// A word holds the columns 0, 2, 4, 6, 1, 3, 5 and 7.
uint8_t awq_code(const uint8_t* row, uint64_t column) {
  return load_unaligned<uint32_t>(row, static_cast<int64_t>(column / 8)) >> (column % 8 / 2 * 4 + column % 2 * 16) & 15;
}

// ---- Codes that lie as [n][k]

Reader read_packed_integers(Source& source) {
  const Tensor& codes = source.take_matrix("weight_packed", word_types);
  const Tensor& scales = source.take("weight_scale", layer_types);
  const Tensor* zeros = source.find("weight_zero_point", word_types);
  const Tensor& shape = source.take("weight_shape", index_types);
  const int64_t n = codes.rows(), k = shape.integer(shape.count - 1), words = codes.columns();
  if (shape.count < 2 || shape.integer(shape.count - 2) != n || k < 1 || k > 32 * words) {
    fail(KREG_INVALID, "weight_shape: does not describe weight_packed, which has ", n, " rows of ", words, " words");
  }
  const int64_t bits = ceil_div(k, 8) == words ? 4 : ceil_div(k, 4) == words ? 8 : 32 * words / k;
  require_bits(codes, bits);
  codes.require_shape(source.stacked({n, ceil_div(k * bits, 32)}));
  const Grid grid(source, scales, n);
  const int64_t groups = grid.groups(), per_word = 32 / bits, zero_rows = ceil_div(n, per_word);
  if (zeros != nullptr) zeros->require_shape(source.stacked({zero_rows, groups}));

  Reader reader{integer_form(n, k, bits, scales, zeros != nullptr), by_column([=, &codes](const Column& column) {
                  unpack(codes.data + 4 * column.line * words, bits, k, column.codes);
                  grid.copy(column, groups, column.scales);
                  const int64_t first_word = (column.matrix * zero_rows + column.index / per_word) * groups;
                  for (int64_t group = 0; zeros != nullptr && group < groups; ++group) {
                    column.offsets[group] =
                        zero_at(zeros->data + 4 * (first_word + group), bits, column.index % per_word);
                  }
                })};
  find_groups(source, "weight_g_idx", groups, reader);
  return reader;
}

// Two e2m1 codes in each byte. The scales are e8m0 for 32 of them, or e4m3 for 16.
Reader read_fp4(Source& source, std::string_view codes_name, std::string_view scales_name, kreg_type scale_type) {
  const Tensor& scales = source.take_matrix(scales_name, set_of(scale_type));
  const Tensor& codes = source.take(codes_name, byte_type);
  const int64_t size = scale_type == KREG_TYPE_E8M0 ? 32 : 16;
  const int64_t n = scales.rows(), groups = scales.columns(), k = groups * size;
  const bool has_block_axis = codes.shape.size() > scales.shape.size();
  codes.require_shape(source.stacked(has_block_axis ? Shape{n, groups, size / 2} : Shape{n, k / 2}));
  return {{.n = n, .k = k, .group_size = size, .b_type = KREG_TYPE_E2M1, .scale_type = scale_type},
          by_column([=, &codes, grid = Grid(source, scales, n)](const Column& column) {
            unpack(codes.data + column.line * (k / 2), 4, k, column.codes);
            grid.copy(column, groups, column.scales);
          })};
}

enum class Global { multiplies, divides };

Reader with_global_scale(Source& source, Reader reader, std::string_view name, Global effect) {
  const Tensor& global = source.take(name, layer_types);
  if (global.count != 1 && global.count != source.batch()) global.misshapen("one number, or one for each expert");
  reader.has_col_scale = true;
  reader.read = [&global, effect, read = std::move(reader.read)](Strip strip) {
    read(strip);
    const float number = global.number(strip[0].matrix % global.count);
    for (const Column& column : strip) *column.col_scale = effect == Global::divides ? 1 / number : number;
  };
  return reader;
}

// A byte for each code. `offsets` may be null.
Reader read_bytes(Source& source, const Tensor& codes, kreg_type type, const Tensor& scales, const Tensor* offsets,
                  kreg_group_offset kind) {
  const int64_t n = codes.rows(), k = codes.columns();
  const Grid scale_grid(source, scales, n);
  const int64_t groups = scale_grid.groups();
  std::optional<Grid> offset_grid;
  if (offsets != nullptr) {
    if (type != KREG_TYPE_U4 && type != KREG_TYPE_S8) {
      fail(KREG_INVALID, offsets->name, ": codes of ", type_name(type), " take none");
    }
    const int64_t own_groups = offset_grid.emplace(source, *offsets, n).groups();
    if (own_groups != 1 && own_groups != groups) offsets->misshapen(concat("the scales' ", groups, " groups, or one"));
  }
  const bool mixes_types = offsets != nullptr && kind == KREG_GROUP_OFFSET_MIN && offsets->type != scales.type;
  return {{.n = n,
           .k = k,
           .group_size = source.group_size(k, groups),
           .b_type = type,
           .scale_type = mixes_types ? KREG_TYPE_F32 : scales.type,
           .group_offset = offsets != nullptr ? kind : KREG_GROUP_OFFSET_NONE},
          by_column([=, &codes](const Column& column) {
            const uint8_t* const bytes = codes.data + column.line * k;
            if (kreg_type_bits(type) == 4 && std::reduce(bytes, bytes + k, uint8_t{0}, std::bit_or<uint8_t>()) > 15) {
              fail(KREG_INVALID, codes.name, ": row ", column.index, " has a code past 15");
            }
            std::memcpy(column.codes, bytes, k);
            scale_grid.copy(column, groups, column.scales);
            if (offset_grid) offset_grid->copy(column, groups, column.offsets);
          })};
}

// The scales of activations, which stay in 16 bits here.
void pass_over_activations(Source& source) {
  for (const char* name : {"input_scale", "input_global_scale", "input_zero_point"}) source.pass_over(name);
}

// ONNX's tensors of a line for each column may be flat.
void require_lines(const Tensor& tensor, int64_t n, int64_t length) {
  tensor.require_shape(tensor.shape.size() == 1 ? Shape{n * length} : Shape{n, length});
}

void require_given(const Source& source, int64_t value, std::string_view name) {
  if (value == 0) fail(KREG_INVALID, name, ": must be given, since the tensors of ", source.given.format, " lack it");
}

}  // namespace

Reader read_gptq(Source& source) { return read_gptq_version(source, 1); }
Reader read_gptq_v2(Source& source) { return read_gptq_version(source, 2); }

Reader read_awq(Source& source) {
  const Tensor& codes = source.take_matrix("qweight", word_types);
  const Tensor& scales = source.take("scales", layer_types);
  const Tensor& zeros = source.take("qzeros", word_types);
  if (scales.shape.size() != codes.shape.size()) scales.misshapen("as many axes as qweight");
  const int64_t n = 8 * codes.columns(), k = codes.rows(), groups = scales.rows();
  scales.require_shape(source.stacked({groups, n}));
  zeros.require_shape(source.stacked({groups, n / 8}));

  Reader reader{integer_form(n, k, 4, scales, true), [&, n, k](Strip strip) {
                  for (size_t first = 0; first < strip.size(); first += 8) {
                    const uint8_t* word = codes.data + (strip[0].matrix * k * n + strip[first].index) / 2;
                    for (int64_t depth = 0; depth < k; ++depth, word += n / 2) {
                      const auto copy = load_unaligned<std::array<uint8_t, 4>>(word);
                      for (size_t i = 0; i < 8; ++i) strip[first + i].codes[depth] = awq_code(copy.data(), i);
                    }
                  }
                  read_group_rows(strip, scales, zeros, awq_code);
                }};
  reader.form.group_size = source.group_size(k, groups);
  return reader;
}

Reader read_compressed_tensors(Source& source) {
  pass_over_activations(source);
  const kreg_type scale_type = source.take("weight_scale", scale_types | byte_type).type;
  const bool is_mx = scale_type == KREG_TYPE_U8 || scale_type == KREG_TYPE_E8M0;
  if (source.has("weight")) {
    const Tensor& codes = source.take_matrix("weight", set_of(KREG_TYPE_S8, KREG_TYPE_E4M3));
    const Tensor& scales = source.take("weight_scale", is_mx ? set_of(KREG_TYPE_E8M0) : layer_types);
    const Tensor* zeros = source.find("weight_zero_point", set_of(KREG_TYPE_S8));
    return read_bytes(source, codes, codes.type, scales, zeros, KREG_GROUP_OFFSET_ZERO);
  }
  if (source.take("weight_packed", word_types | byte_type).type != KREG_TYPE_U8) return read_packed_integers(source);
  if (is_mx && !source.has("weight_global_scale"))
    return read_fp4(source, "weight_packed", "weight_scale", KREG_TYPE_E8M0);
  return with_global_scale(source, read_fp4(source, "weight_packed", "weight_scale", KREG_TYPE_E4M3),
                           "weight_global_scale", Global::divides);
}

Reader read_matmul_nbits(Source& source) {
  const Tensor& codes = source.take("B", byte_type);
  const Tensor& scales = source.take("scales", layer_types);
  const Tensor* zeros = source.find("zero_points", layer_types | byte_type);
  const int64_t k = source.given.k, size = source.given.group_size;
  require_given(source, k, "k");
  require_given(source, size, "group_size");
  if (codes.shape.size() != 3) codes.misshapen("3 axes");
  const int64_t n = codes.shape[0], groups = ceil_div(k, size), bits = 8 * codes.columns() / size;
  require_bits(codes, bits);
  codes.require_shape({n, groups, ceil_div(size * bits, 8)});
  require_lines(scales, n, groups);
  const int64_t zero_bytes = ceil_div(groups * bits, 8);
  if (zeros != nullptr) require_lines(*zeros, n, zeros->type == KREG_TYPE_U8 ? zero_bytes : groups);

  Reader reader{integer_form(n, k, bits, scales, zeros != nullptr),
                by_column([=, &codes, &scales](const Column& column) {
                  unpack(codes.data + column.line * groups * codes.columns(), bits, k, column.codes);
                  for (int64_t group = 0; group < groups; ++group) {
                    column.scales[group] = scales.number(column.line * groups + group);
                    if (zeros == nullptr) continue;
                    column.offsets[group] = zeros->type == KREG_TYPE_U8
                                                ? zero_at(zeros->data + column.line * zero_bytes, bits, group)
                                                : as_zero(zeros->number(column.line * groups + group), bits);
                  }
                })};
  find_groups(source, "g_idx", groups, reader);
  return reader;
}

Reader read_mxfp4(Source& source) {
  return source.has("data") ? read_gguf_mxfp4(source) : read_fp4(source, "blocks", "scales", KREG_TYPE_E8M0);
}

Reader read_nvfp4(Source& source) {
  pass_over_activations(source);
  return with_global_scale(source, read_fp4(source, "weight", "weight_scale", KREG_TYPE_E4M3), "weight_scale_2",
                           Global::multiplies);
}

// bitsandbytes cuts the flattened matrix into blocks, and may quantise their scales again, in blocks of 256.
Reader read_nf4(Source& source) {
  constexpr int64_t nested_block = 256;
  const int64_t n = source.given.n, k = source.given.k;
  require_given(source, n, "n");
  require_given(source, k, "k");
  const int64_t block = source.given.group_size != 0 ? source.given.group_size : 64, blocks = ceil_div(n * k, block);
  if (k % 2 != 0) fail(KREG_UNSUPPORTED, "k: must be even in nf4, not ", k);
  const Tensor& codes = source.take("weight", byte_type);
  codes.require_shape(codes.shape.size() == 1 ? Shape{n * k / 2} : Shape{n * k / 2, 1});
  if (const Tensor* table = source.find("quant_map", set_of(KREG_TYPE_F32))) {
    table->require_shape({16});
    for (int code = 0; code < 16; ++code) {
      if (table->number(code) != code_value(KREG_TYPE_NF4, code)) fail(KREG_UNSUPPORTED, "quant_map: is not NF4's");
    }
  }

  const bool is_nested = source.has("nested_absmax");
  const Tensor& absmax = source.take("absmax", is_nested ? byte_type : layer_types);
  absmax.require_shape({blocks});
  std::function<float(int64_t)> scale_of = [&absmax](int64_t i) { return absmax.number(i); };
  if (is_nested) {
    const Tensor& outer = source.take("nested_absmax", layer_types);
    const Tensor& table = source.take("nested_quant_map", layer_types);
    const Tensor& offset = source.take("nested_offset", layer_types);
    outer.require_shape({ceil_div(blocks, nested_block)});
    table.require_shape({256});
    if (offset.count != 1) offset.misshapen("one number");
    scale_of = [&](int64_t i) {
      return table.number(absmax.data[i]) * outer.number(i / nested_block) + offset.number(0);
    };
  }
  const int64_t size = std::gcd(k, block);  // so that no group crosses into the next block
  return {{.n = n,
           .k = k,
           .group_size = size,
           .b_type = KREG_TYPE_NF4,
           .scale_type = is_nested ? KREG_TYPE_F32 : absmax.type},
          by_column([=, &codes](const Column& column) {
            unpack(codes.data + column.line * (k / 2), 4, k, column.codes);
            for (int64_t i = 0; i < k; i += 2)
              std::swap(column.codes[i], column.codes[i + 1]);  // the high one is first
            for (int64_t i = 0; i < k / size; ++i) column.scales[i] = scale_of((column.line * k + i * size) / block);
          })};
}

Reader read_plain(Source& source) {
  const Tensor& codes = source.take_matrix("codes", set_of(KREG_TYPE_U8, KREG_TYPE_S8, KREG_TYPE_E4M3));
  const kreg_type type = codes.type == KREG_TYPE_U8 ? source.given.b_type : codes.type;
  constexpr ValueSet held_as_u8 = set_of(KREG_TYPE_U4, KREG_TYPE_E2M1, KREG_TYPE_NF4, KREG_TYPE_E4M3);
  if (codes.type == KREG_TYPE_U8 && !contains(held_as_u8, type)) {
    fail(KREG_INVALID, "b_type: must say whether the u8 codes are ", type_list(held_as_u8));
  }
  const kreg_type named = source.given.scale_type;
  const Tensor& scales = source.take("scales", kreg_type_bits(named) == 8 ? set_of(named) : scale_types);
  if (const Tensor* zeros = source.find("zeros", zero_types)) {
    return read_bytes(source, codes, type, scales, zeros, KREG_GROUP_OFFSET_ZERO);
  }
  return read_bytes(source, codes, type, scales, source.find("mins", layer_types), KREG_GROUP_OFFSET_MIN);
}

}  // namespace kreg::core
