// What all formats share: the checks of the options, tiling, and the cheapest way to store the zeros.
#include <algorithm>
#include <array>
#include <numeric>

#include "src/support/sized_struct.hpp"
#include "src/weights/reader.hpp"
#include "src/weights/tiling.hpp"
#include "src/weights/weights.hpp"

namespace kreg::core {
namespace {

struct Format {
  std::string_view name;
  Reader (*open)(Source&);
};

constexpr auto formats = std::to_array<Format>({
    {"gptq", read_gptq},
    {"gptq_v2", read_gptq_v2},
    {"awq", read_awq},
    {"compressed-tensors", read_compressed_tensors},
    {"matmulnbits", read_matmul_nbits},
    {"mxfp4", read_mxfp4},
    {"nvfp4", read_nvfp4},
    {"nf4", read_nf4},
    {"q4_0", read_q4_0},
    {"q4_1", read_q4_1},
    {"q8_0", read_q8_0},
    {"q4_k", read_q4_k},
    {"q6_k", read_q6_k},
    {"plain", read_plain},
    {"float", read_float},
});

const Format& format_named(const char* name) {
  const auto* format = std::ranges::find(formats, lower_case(&required(name, "format")), &Format::name);
  if (format != formats.end()) return *format;
  std::array<std::string_view, formats.size()> known;
  std::ranges::transform(formats, known.begin(), &Format::name);
  fail(KREG_INVALID, "format: ", name, " is not one of ", join(known, ", "));
}

void check_options(const kreg_weights_source& given, const kreg_weights& form) {
  const auto require = [](bool holds, const char* name, const auto& value, const auto& found) {
    if (!holds) fail(KREG_INVALID, name, ": is given as ", value, ", but the tensors make it ", found);
  };
  require(given.n == 0 || given.n == form.n, "n", given.n, form.n);
  require(given.k == 0 || given.k == form.k, "k", given.k, form.k);
  // bitsandbytes' blocks may have been split at the ends of the rows.
  const int64_t size = form.b_type == KREG_TYPE_NF4 ? std::gcd(given.group_size, form.k) : given.group_size;
  const auto fits = [&](int64_t each) { return std::min(each, form.k) == std::min(form.group_size, form.k); };
  require(given.group_size == 0 || fits(given.group_size) || fits(size), "group_size", given.group_size,
          form.group_size);
  require(given.b_type == KREG_TYPE_NONE || given.b_type == form.b_type, "b_type", type_name(given.b_type),
          type_name(form.b_type));
  if (given.scale_type != KREG_TYPE_NONE && given.scale_type != form.scale_type &&
      !contains(layer_types, given.scale_type)) {
    fail(KREG_INVALID, "scale_type: scales can be rounded only to ", type_list(layer_types));
  }
}

// The scales and offsets as [batch][groups][n], until their types are settled.
struct GroupNumbers {
  std::vector<float> scales, offsets;
};

GroupNumbers read_strips(const Reader& reader, ImportedWeights& weights) {
  const int64_t n = weights.n, k = weights.k, groups = groups_of(weights);
  const bool has_offsets = weights.group_offset != KREG_GROUP_OFFSET_NONE;
  GroupNumbers numbers{std::vector<float>(weights.batch * groups * n), {}};
  numbers.offsets.resize(has_offsets ? numbers.scales.size() : 0);
  weights.col_scales.resize(weights.batch * n);

  StripCodes codes(weights);
  std::vector<float> scales(KREG_TILED_COLUMNS * groups), offsets(scales.size());
  std::vector<uint8_t> unsorted(reader.order.size());
  std::array<Column, KREG_TILED_COLUMNS> columns{};
  uint8_t* tiled = weights.codes.data();
  for (int64_t matrix = 0; matrix < weights.batch; ++matrix) {
    for (int64_t first = 0; first < n; first += KREG_TILED_COLUMNS, tiled += codes.tiled_bytes()) {
      const int64_t count = std::min<int64_t>(KREG_TILED_COLUMNS, n - first);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t line = matrix * n + first + i;
        columns[i] = {matrix,
                      first + i,
                      line,
                      codes.column(i),
                      &scales[i * groups],
                      &offsets[i * groups],
                      &weights.col_scales[line]};
      }
      reader.read(Strip(columns).first(count));

      for (int64_t i = count; i < KREG_TILED_COLUMNS; ++i) std::fill_n(codes.column(i), k, 0);
      for (int64_t i = 0; i < count && !unsorted.empty(); ++i) {
        std::copy_n(codes.column(i), k, unsorted.begin());
        std::ranges::transform(reader.order, codes.column(i),
                               [from = unsorted.data()](int32_t at) { return from[at]; });
      }
      codes.write_tiled(tiled);
      for (int64_t group = 0; group < groups; ++group) {
        const int64_t target = (matrix * groups + group) * n + first;
        for (int64_t i = 0; i < count; ++i) numbers.scales[target + i] = columns[i].scales[group];
        for (int64_t i = 0; has_offsets && i < count; ++i) numbers.offsets[target + i] = columns[i].offsets[group];
      }
    }
  }
  if (!reader.has_col_scale) weights.col_scales = {};
  return numbers;
}

// One constant if the zeros are all alike, else a byte for each, and for those that fit neither, minimums.
void settle_zeros(kreg_weights& form, GroupNumbers& numbers) {
  std::vector<float>& zeros = numbers.offsets;
  const float largest = form.b_type == KREG_TYPE_U4 ? 15 : 0;
  if (!std::ranges::all_of(zeros, [=](float zero) { return zero >= 0 && zero <= largest && zero == rounded(zero); })) {
    std::ranges::transform(zeros, numbers.scales, zeros.begin(), [](float zero, float scale) { return -zero * scale; });
    form.group_offset = KREG_GROUP_OFFSET_MIN;
    form.scale_type = KREG_TYPE_F32;
  } else if (std::ranges::count(zeros, zeros[0]) == std::ssize(zeros)) {
    form.group_offset = KREG_GROUP_OFFSET_NONE;
    form.b_zero = static_cast<int32_t>(zeros[0]);
    zeros.clear();
  }
}

template <class Bits>
std::vector<uint8_t> encoded_as(kreg_type type, const std::vector<float>& numbers) {
  std::vector<uint8_t> bytes(numbers.size() * sizeof(Bits));
  for (size_t i = 0; i < numbers.size(); ++i) {
    const auto code = static_cast<Bits>(encode(type, numbers[i]));
    if (std::isinf(decode(type, code)) && !std::isinf(numbers[i])) {
      fail(KREG_INVALID, "scale_type: ", type_name(type), " cannot hold ", numbers[i]);
    }
    std::memcpy(&bytes[i * sizeof code], &code, sizeof code);
  }
  return bytes;
}

std::vector<uint8_t> encoded(kreg_type type, const std::vector<float>& numbers) {
  switch (kreg_type_bits(type)) {
    case 8: return encoded_as<uint8_t>(type, numbers);
    case 16: return encoded_as<uint16_t>(type, numbers);
    default: return encoded_as<uint32_t>(type, numbers);
  }
}

template <class T>
const T* data_or_null(const std::vector<T>& items) {
  return items.empty() ? nullptr : items.data();
}

void point_at_contents(ImportedWeights& weights) {
  weights.b = weights.codes.data();
  weights.b_bytes = weights.codes.size();
  weights.b_group_scales = weights.scales.data();
  weights.b_group_scales_bytes = weights.scales.size();
  weights.b_group_offsets = data_or_null(weights.offsets);
  weights.b_group_offsets_bytes = weights.offsets.size();
  weights.col_scale = data_or_null(weights.col_scales);
  weights.order = data_or_null(weights.sorted_inputs);
}

}  // namespace

std::unique_ptr<ImportedWeights> import_weights(const kreg_weights_source& given) {
  const Format& format = format_named(given.format);
  Source source(given);
  const Reader reader = format.open(source);
  source.require_all_taken();
  check_options(given, reader.form);

  auto weights = std::make_unique<ImportedWeights>();
  kreg_weights& form = *weights;
  form = reader.form;
  form.batch = source.batch();
  form.stacked = static_cast<kreg_bool>(source.is_stacked());
  form.group_size = std::min(form.group_size, form.k);
  kreg_weights without_offsets = form;
  without_offsets.group_offset = KREG_GROUP_OFFSET_NONE;
  weights->codes.resize(product_by(without_offsets).footprints[KREG_OPERAND_B].bytes);
  weights->sorted_inputs = reader.order;

  GroupNumbers numbers = read_strips(reader, *weights);
  if (form.group_offset == KREG_GROUP_OFFSET_ZERO) settle_zeros(form, numbers);
  if (given.scale_type != KREG_TYPE_NONE) form.scale_type = given.scale_type;
  product_by(form);  // the type that was asked for may not suit the offsets
  weights->scales = encoded(form.scale_type, numbers.scales);
  weights->offsets = form.group_offset == KREG_GROUP_OFFSET_MIN
                         ? encoded(form.scale_type, numbers.offsets)
                         : std::vector<uint8_t>(numbers.offsets.begin(), numbers.offsets.end());
  point_at_contents(*weights);
  return weights;
}

}  // namespace kreg::core
