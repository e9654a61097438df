// Every storage type, read and written. The expected values follow from each format's definition, unless a case names
// another source.
#include <algorithm>
#include <cmath>

#include "run.hpp"

namespace kreg::test {
namespace {

struct FloatFormat {
  std::string name;
  int exponent_bits;
  int mantissa_bits;
  uint32_t largest;  // the code of the largest finite value

  [[nodiscard]] int bits() const { return 1 + exponent_bits + mantissa_bits; }
  [[nodiscard]] uint32_t sign() const { return 1U << (bits() - 1); }
  [[nodiscard]] int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] uint32_t overflow() const { return bits() == 8 ? largest : largest + 1; }

  // Of a positive code, as if the exponent had no reserved values.
  [[nodiscard]] double value(uint32_t code) const {
    const auto exponent = static_cast<int>(code >> mantissa_bits);
    const double fraction = std::ldexp(code % (1U << mantissa_bits), -mantissa_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias()) : std::ldexp(1 + fraction, exponent - bias());
  }

  [[nodiscard]] Bytes pack(const U32& codes) const {
    return bits() == 8 ? Bytes(U8(codes.begin(), codes.end())) : Bytes(U16(codes.begin(), codes.end()));
  }

  [[nodiscard]] U32 unpack(const Bytes& bytes) const {
    const auto widen = [](const auto& codes) { return U32(codes.begin(), codes.end()); };
    if (bits() == 8) return widen(bytes.as<U8>());
    if (bits() == 16) return widen(bytes.as<U16>());
    U32 codes = bytes.as<U32>();
    CHECK(std::all_of(codes.begin(), codes.end(), [](uint32_t word) { return word % (1 << 13) == 0; }));
    for (uint32_t& code : codes) code >>= 13;
    return codes;
  }
};

const FloatFormat f16{"f16", 5, 10, 0x7bff};
const FloatFormat bf16{"bf16", 8, 7, 0x7f7f};
const FloatFormat tf32{"tf32", 8, 10, 0x3fbff};
const FloatFormat e4m3{"e4m3", 4, 3, 0x7e};
const FloatFormat e5m2{"e5m2", 5, 2, 0x7b};

std::string column_of(size_t rows) { return "op=gemm n=1 m=" + std::to_string(rows); }

F32 decode(const Oracle& oracle, const FloatFormat& format, const U32& codes) {
  const uint32_t one = format.bias() << format.mantissa_bits;
  return oracle.out<F32>(column_of(codes.size()) + " k=1 out_type=f32 type=" + format.name,
                         {.a = format.pack(codes), .b = format.pack({one})});
}

Bytes convert(const Oracle& oracle, const std::string& words, const F32& values) {
  return oracle.run(column_of(values.size()) + " k=1 type=f32 " + words, {.a = values, .b = F32{1}}).out;
}

U32 encode(const Oracle& oracle, const FloatFormat& format, const F32& values) {
  return format.unpack(convert(oracle, "out_type=" + format.name, values));
}

ON_EACH_DEVICE("every finite code of the narrow floats reads as its value") {
  for (const FloatFormat& format : {f16, bf16, e4m3, e5m2}) {
    CAPTURE(format.name);
    U32 codes;
    F32 values;
    for (uint32_t code = 0; code <= format.largest; ++code) {
      const auto value = static_cast<float>(format.value(code));
      codes.insert(codes.end(), {code, code | format.sign()});
      values.insert(values.end(), {value, -value});
    }
    CHECK(decode(oracle, format, codes) == values);
  }
}

ON_EACH_DEVICE("infinities and NaNs are read") {
  for (const FloatFormat& format : {f16, bf16, e5m2}) {
    CAPTURE(format.name);
    CHECK(decode(oracle, format, {format.largest + 1, (format.largest + 1) | format.sign()}) == F32{inf, -inf});
    for (const float value : decode(oracle, format, {format.largest + 2, format.sign() - 1})) CHECK(std::isnan(value));
  }
  for (const float value : decode(oracle, e4m3, {0x7f, 0xff})) CHECK(std::isnan(value));
}

// Each sum is x + y / 2^40, which f32 cannot hold: rounding through f32 would land on the tie.
ON_EACH_DEVICE("every value and every tie of the narrow floats rounds once, to even") {
  for (const FloatFormat& format : {f16, bf16, tf32, e4m3, e5m2}) {
    CAPTURE(format.name);
    F32 terms;
    U32 codes;
    const auto expect = [&](float x, float y, uint32_t code) {
      terms.insert(terms.end(), {x, y});
      codes.push_back(code);
    };
    for (uint32_t code = 0; code <= format.largest; ++code) {
      const uint32_t next = std::min(code + 1, format.overflow());
      const auto tie = static_cast<float>((format.value(code) + format.value(code + 1)) / 2);
      expect(static_cast<float>(format.value(code)), 0, code);
      expect(tie, -tie, code);
      expect(tie, 0, code % 2 == 0 ? code : next);
      expect(-tie, -tie, next | format.sign());
    }
    const Outputs outputs = oracle.run(column_of(codes.size()) + " k=2 type=f32 out_type=" + format.name,
                                       {.a = terms, .b = F32{1, 0x1p-40F}});
    CHECK(format.unpack(outputs.out) == codes);
  }
}

ON_EACH_DEVICE("the narrow floats agree with NumPy and ml_dtypes") {
  const F32 values{0.1F, -3.14159F, 300, 0.003F};
  CHECK(encode(oracle, f16, values) == U32{0x2e66, 0xc248, 0x5cb0, 0x1a25});
  CHECK(encode(oracle, bf16, values) == U32{0x3dcd, 0xc049, 0x4396, 0x3b45});
  CHECK(encode(oracle, e4m3, values) == U32{0x1d, 0xc5, 0x79, 0x02});
  CHECK(encode(oracle, e5m2, values) == U32{0x2e, 0xc2, 0x5d, 0x1a});
}

ON_EACH_DEVICE("fp8 saturates, wider floats overflow, and NaN stays NaN") {
  for (const FloatFormat& format : {f16, bf16, tf32, e4m3, e5m2}) {
    CAPTURE(format.name);
    const U32 codes = encode(oracle, format, {inf, -std::numeric_limits<float>::max(), not_a_number});
    CHECK(codes[0] == format.overflow());
    CHECK(codes[1] == (format.overflow() | format.sign()));
    CHECK(codes[2] % format.sign() > format.overflow());
  }
}

ON_EACH_DEVICE("f32 and tf32 inputs are taken as stored, and summed in f64") {
  for (const std::string type : {"f32", "tf32"}) {
    CHECK(oracle.out<F32>("op=gemm m=1 n=1 k=3 type=" + type,
                          {.a = F32{0x1p24F, 1 + 0x1p-20F, -0x1p24F}, .b = F32{1, 1, 1}}) == F32{1 + 0x1p-20F});
  }
  CHECK(oracle.out<F64>("op=gemm m=1 n=1 k=1 type=f64", {.a = F64{1 + 0x1p-52}, .b = F64{2}}) == F64{2 + 0x1p-51});
}

TEST_CASE("the host sums f64 in a wider type") {
  CHECK(Oracle("cpu").out<F64>("op=gemm m=1 n=1 k=3 type=f64", {.a = F64{0x1p60, 1, -0x1p60}, .b = F64{1, 1, 1}}) ==
        F64{1});
}

ON_EACH_DEVICE("integers are read with their sign, lowest bits first") {
  const auto read = [&](const std::string& type, size_t count, const Bytes& values, const Bytes& one) {
    return oracle.out<S32>("op=gemm m=1 k=1 n=" + std::to_string(count) + " type=" + type, {.a = one, .b = values});
  };
  CHECK(read("s8", 3, U8{0x80, 0x7f, 0xff}, U8{1}) == S32{-128, 127, -1});
  CHECK(read("u8", 3, U8{0x80, 0x7f, 0xff}, U8{1}) == S32{128, 127, 255});
  CHECK(read("s4", 4, U8{0x78, 0x2f}, U8{1}) == S32{-8, 7, -1, 2});
  CHECK(read("u4", 4, U8{0x78, 0x2f}, U8{1}) == S32{8, 7, 15, 2});
  CHECK(read("s32", 2, S32{INT32_MIN, 70000}, S32{1}) == S32{INT32_MIN, 70000});
  CHECK(read("b1 bit_op=and", 8, U8{0b1000'0110}, U8{1}) == S32{0, 1, 1, 0, 0, 0, 0, 1});
}

ON_EACH_DEVICE("bits count where they differ, or where both are set") {
  const std::string words = "op=gemm type=b1 m=1 n=1 k=16 b_layout=col bit_op=";
  const Inputs inputs{.a = U8{0b1111'0000, 0b0000'0111}, .b = U8{0b1100'1100, 0b0000'0001}};
  CHECK(oracle.out<S32>(words + "xor", inputs) == S32{6});
  CHECK(oracle.out<S32>(words + "and", inputs) == S32{3});
}

ON_EACH_DEVICE("integer sums wrap") {
  CHECK(oracle.out<S32>("op=gemm type=s32 m=1 n=1 k=3", {.a = S32{INT32_MAX, 2, 65536}, .b = S32{1, 1, 65536}}) ==
        S32{INT32_MIN + 1});
}

ON_EACH_DEVICE("integer outputs round to even, take their zero point, then saturate") {
  // Halved, these are 0.5, 1.5, 2.5, -2.5, 1000 and -1000.
  const auto halve = [&](const std::string& words) {
    return oracle
        .run("op=gemm type=s32 m=1 n=6 k=1 alpha=0.5 " + words, {.a = S32{1}, .b = S32{1, 3, 5, -5, 2000, -2000}})
        .out;
  };
  CHECK(halve("out_type=s8").as<S8>() == S8{0, 2, 2, -2, 127, -128});
  CHECK(halve("out_type=u8").as<U8>() == U8{0, 2, 2, 0, 255, 0});
  CHECK(halve("out_type=u8 out_zero=3").as<U8>() == U8{3, 5, 5, 1, 255, 0});
  CHECK(halve("out_type=s4").as<U8>() == U8{0x20, 0xe2, 0x87});
  CHECK(halve("out_type=u4 out_zero=3").as<U8>() == U8{0x53, 0x15, 0x0f});
  CHECK(halve("out_type=s32 out_scale=4194304").as<S32>() ==
        S32{1 << 21, 3 << 21, 5 << 21, -(5 << 21), INT32_MAX, INT32_MIN});
  CHECK(convert(oracle, "out_type=s8", {not_a_number, inf, -inf}).as<S8>() == S8{0, 127, -128});
}

ON_EACH_DEVICE("a nibble leaves the other half of its byte alone") {
  CHECK(oracle.out<U8>("op=gemm type=u8 out_type=u4 m=2 n=1 k=1 ldo=2",
                       {.a = U8{3, 12}, .b = U8{1}, .out = U8{0xab, 0xc5}}) == U8{0xa3, 0xcc});
}

}  // namespace
}  // namespace kreg::test
