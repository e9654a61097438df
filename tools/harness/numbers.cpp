#include "harness/numbers.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <stdexcept>

namespace kreg::harness {
namespace {

constexpr Format f16{16, 11, 15, -65504, 65504};
constexpr Format bf16{16, 8, 127, -0x1.fep127, 0x1.fep127};
constexpr Format tf32{32, 11, 127, -0x1.ffcp127, 0x1.ffcp127};
constexpr Format f32{32, 24, 127, -FLT_MAX, FLT_MAX};
constexpr Format f64{64, 53, 1023, -DBL_MAX, DBL_MAX};
constexpr Format e4m3{8, 4, 7, -448, 448};
constexpr Format e5m2{8, 3, 15, -57344, 57344};
constexpr Format e2m1{4, 2, 1, -6, 6};
constexpr Format e8m0{8, 1, 127, 0x1p-127, 0x1p127};
constexpr Format s8{8, 0, 0, -128, 127};
constexpr Format u8{8, 0, 0, 0, 255};
constexpr Format s4{4, 0, 0, -8, 7};
constexpr Format u4{4, 0, 0, 0, 15};
constexpr Format b1{1, 0, 0, 0, 1};
constexpr Format s32{32, 0, 0, INT32_MIN, INT32_MAX};
constexpr Format u32{32, 0, 0, 0, UINT32_MAX};

uint64_t low_bits(int count) { return ~uint64_t{0} >> (64 - count); }

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52); }

// A short float's exponent and mantissa, moved into a double's fields, are off only by the difference of the biases.
double decode_magnitude(const Format& format, uint64_t code) {
  return std::bit_cast<double>(code << (53 - format.precision)) * power_of_two(1023 - format.exponent_bias);
}

uint64_t encode_magnitude(const Format& format, double value) {
  return std::bit_cast<uint64_t>(value * power_of_two(format.exponent_bias - 1023)) >> (53 - format.precision);
}

template <class Word>
uint64_t load_word(const std::byte* memory, size_t index) {
  Word word;
  std::memcpy(&word, memory + index * sizeof word, sizeof word);
  return word;
}

}  // namespace

bool Format::has_infinity() const { return !is_integer() && std::isinf(decode(encode(INFINITY))); }

double Format::step(double value) const {
  if (is_integer()) return 1;
  const int exponent = static_cast<int>(std::bit_cast<uint64_t>(value) >> 52 & 0x7ff) - 1023;
  return power_of_two(std::max(exponent, 1 - exponent_bias)) * power_of_two(1 - precision);
}

double Format::round(double value) const {
  if (!std::isfinite(value) && !is_integer()) return value;
  if (std::isnan(value)) return 0;
  return std::clamp(std::nearbyint(value / step(value)) * step(value), lowest, highest);
}

uint64_t Format::encode(double value) const {
  value = round(value);
  if (is_integer()) return static_cast<uint64_t>(static_cast<int64_t>(value)) & low_bits(bits);
  if (bits == 64) return std::bit_cast<uint64_t>(value);
  if (bits == 32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (std::isnan(value)) return low_bits(bits - 1);
  const uint64_t sign = std::signbit(value) ? uint64_t{1} << (bits - 1) : 0;
  return sign | (std::isinf(value) ? encode_magnitude(*this, highest) + 1 : encode_magnitude(*this, std::abs(value)));
}

double Format::decode(uint64_t code) const {
  if (is_integer()) {
    const auto value = static_cast<double>(code);
    return value > highest ? value + 2 * lowest : value;
  }
  if (bits == 64) return std::bit_cast<double>(code);
  if (bits == 32) return std::bit_cast<float>(static_cast<uint32_t>(code));
  const uint64_t magnitude = code & low_bits(lowest < 0 ? bits - 1 : bits);
  double value = decode_magnitude(*this, magnitude);
  if (value > highest) value = (magnitude & low_bits(precision - 1)) == 0 ? INFINITY : NAN;
  return magnitude == code ? value : -value;
}

uint64_t Format::load(const std::byte* memory, size_t index) const {
  switch (bits) {
    case 64: return load_word<uint64_t>(memory, index);
    case 32: return load_word<uint32_t>(memory, index);
    case 16: return load_word<uint16_t>(memory, index);
    default: return load_word<uint8_t>(memory, index * bits / 8) >> (index * bits % 8) & low_bits(bits);
  }
}

void Format::store(std::byte* memory, size_t index, uint64_t code) const {
  static_assert(std::endian::native == std::endian::little);
  std::byte* target = memory + index * bits / 8;
  if (bits >= 8) {
    std::memcpy(target, &code, bits / 8);
    return;
  }
  const size_t shift = index * bits % 8;
  *target = (*target & ~static_cast<std::byte>(low_bits(bits) << shift)) | static_cast<std::byte>(code << shift);
}

const Format& format_of(kreg_type type) {
  switch (type) {
    case KREG_TYPE_F16:
    case KREG_TYPE_CF16: return f16;
    case KREG_TYPE_BF16: return bf16;
    case KREG_TYPE_TF32: return tf32;
    case KREG_TYPE_F32:
    case KREG_TYPE_CF32: return f32;
    case KREG_TYPE_F64:
    case KREG_TYPE_CF64: return f64;
    case KREG_TYPE_E4M3: return e4m3;
    case KREG_TYPE_E5M2: return e5m2;
    case KREG_TYPE_S8: return s8;
    case KREG_TYPE_U8: return u8;
    case KREG_TYPE_S4: return s4;
    case KREG_TYPE_E2M1: return e2m1;
    case KREG_TYPE_E8M0: return e8m0;
    case KREG_TYPE_NF4:
    case KREG_TYPE_U4: return u4;
    case KREG_TYPE_B1: return b1;
    case KREG_TYPE_S32: return s32;
    case KREG_TYPE_U32: return u32;
    default: throw std::invalid_argument("the harness has no data for 64-bit integers");
  }
}

}  // namespace kreg::harness
