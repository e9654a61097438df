// The format "float": each weight becomes the nearest code of its group.
#include <algorithm>

#include "src/weights/reader.hpp"

namespace kreg::core {
namespace {

constexpr float largest_e4m3 = 448;

struct Range {
  float low = 0;  // 0 lies in every range, so that it has an exact code
  float high = 0;
};

// Magnitudes compare as their bits do, and a compiler may vectorise the maximum of integers.
Range range_of(std::span<const float> values) {
  int32_t low = 0, high = 0;
  for (const float value : values) {
    const auto bits = std::bit_cast<int32_t>(value);
    low = std::max(low, bits ^ INT32_MIN);
    high = std::max(high, bits);
  }
  return {-std::bit_cast<float>(low), std::bit_cast<float>(high)};
}

// The least scale with which the codes reach over the range.
float least_scale(kreg_type type, Range range) {
  const float reach = std::max(range.high, -range.low);
  switch (type) {
    case KREG_TYPE_U4: return range.high / 15 - range.low / 15;
    case KREG_TYPE_S8: return reach / 127;
    case KREG_TYPE_E4M3: return reach / largest_e4m3;
    case KREG_TYPE_E2M1: return reach / 6;
    default: return reach;
  }
}

float rounded_up(kreg_type type, float value) {
  const uint32_t code = encode(type, value);
  return decode(type, decode(type, code) < value ? code + 1 : code);
}

// Among a table's first `count` values, which rise.
template <kreg_type type, int count>
int nearest(float x) {
  int code = 0;
#pragma GCC unroll 16
  for (int i = 1; i < count; ++i) code += x > (code_value(type, i - 1) + code_value(type, i)) / 2 ? 1 : 0;
  return code;
}

void encode_group(kreg_type type, std::span<const float> values, float scale, float zero, uint8_t* __restrict codes) {
  const auto each = [&](auto code_of) {
    for (size_t i = 0; i < values.size(); ++i) codes[i] = static_cast<uint8_t>(code_of(values[i] / scale));
  };
  switch (type) {
    case KREG_TYPE_U4: return each([=](float x) { return std::clamp(static_cast<int>(rounded(x) + zero), 0, 15); });
    case KREG_TYPE_S8: return each([](float x) { return std::clamp(static_cast<int>(rounded(x)), -127, 127); });
    case KREG_TYPE_E4M3: return each([](float x) { return E4m3::encode(x); });
    case KREG_TYPE_E2M1:
      return each([](float x) { return nearest<KREG_TYPE_E2M1, 8>(std::fabs(x)) + (x < 0 ? 8 : 0); });
    default: return each([](float x) { return nearest<KREG_TYPE_NF4, 16>(x); });
  }
}

template <kreg_type type>
void load_row(const Tensor& weight, int64_t line, std::span<float> row) {
  const auto k = std::ssize(row);
  for (int64_t i = 0; i < k; ++i) row[i] = load_number(weight.data, type, line * k + i);
}

void quantize_column(const kreg_weights& form, std::span<const float> row, const Column& column) {
  const auto values_of = [&](int64_t group) {
    const int64_t first = group * form.group_size;
    return row.subspan(first, std::min(form.group_size, form.k - first));
  };
  const std::span scales(column.scales, groups_of(form));
  for (int64_t group = 0; group < std::ssize(scales); ++group) {
    const Range range = range_of(values_of(group));
    if (!std::isfinite(range.low) || !std::isfinite(range.high)) {
      fail(KREG_INVALID, "weight: row ", column.index, " has a number that is not finite");
    }
    scales[group] = least_scale(form.b_type, range);
    column.offsets[group] = range.low;
  }
  // e4m3 spans too little for a model's scales, so a factor of the whole column brings them into its range.
  const bool has_factor = form.scale_type == KREG_TYPE_E4M3;
  const float factor = has_factor ? std::max(std::ranges::max(scales) / largest_e4m3, 0x1p-100F) : 1;
  *column.col_scale = factor;

  for (int64_t group = 0; group < std::ssize(scales); ++group) {
    const float wanted = scales[group] / factor;
    scales[group] = rounded_up(form.scale_type, has_factor ? std::min(wanted, largest_e4m3) : wanted);
    if (!std::isfinite(scales[group])) {
      fail(KREG_INVALID, "scale_type: ", type_name(form.scale_type), " cannot hold the scale ", wanted);
    }
    const float step = scales[group] * factor > 0 ? scales[group] * factor : 1;
    const float zero = column.offsets[group] = std::min(rounded(-column.offsets[group] / step), 15.0F);
    encode_group(form.b_type, values_of(group), step, zero, column.codes + group * form.group_size);
  }
}

}  // namespace

Reader read_float(Source& source) {
  const Tensor& weight = source.take_matrix("weight", layer_types | set_of(KREG_TYPE_F64));
  const kreg_weights_source& given = source.given;
  if (given.b_type == KREG_TYPE_NONE) fail(KREG_INVALID, "b_type: must be given, as ", type_list(code_types));
  if (given.scale_type == KREG_TYPE_E4M3 && kreg_type_bits(given.b_type) != 4) {
    fail(KREG_INVALID, "scale_type: e4m3 is for codes of 4 bits");
  }
  // The codes are chosen for the scale as it is stored, so bf16's few digits cost nothing.
  const kreg_type usual_scale_type = weight.type == KREG_TYPE_F16 ? KREG_TYPE_F16 : KREG_TYPE_BF16;
  const kreg_weights form{
      .n = weight.rows(),
      .k = weight.columns(),
      .group_size = given.group_size != 0 ? given.group_size : weight.columns(),
      .b_type = given.b_type,
      .scale_type = given.scale_type != KREG_TYPE_NONE ? given.scale_type : usual_scale_type,
      .group_offset = given.b_type == KREG_TYPE_U4 ? KREG_GROUP_OFFSET_ZERO : KREG_GROUP_OFFSET_NONE};
  const auto load = weight.type == KREG_TYPE_F16    ? load_row<KREG_TYPE_F16>
                    : weight.type == KREG_TYPE_BF16 ? load_row<KREG_TYPE_BF16>
                    : weight.type == KREG_TYPE_F32  ? load_row<KREG_TYPE_F32>
                                                    : load_row<KREG_TYPE_F64>;
  const auto read = [&weight, form, load](Strip strip) {
    std::vector<float> row(form.k);
    for (const Column& column : strip) {
      load(weight, column.line, row);
      quantize_column(form, row, column);
    }
  };
  return {form, read, form.scale_type == KREG_TYPE_E4M3};
}

}  // namespace kreg::core
