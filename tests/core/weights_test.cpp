// What only a C host can get wrong in weights.h. tests/python/test_importers.py covers the formats.
#include <kreg/weights.h>

#include <array>
#include <vector>

#include "sandbox.hpp"

namespace kreg::test {
namespace {

// Blocks of Q4_0 with a scale of 1, at an odd address. Each row's weights are -8 to 7, and then sixteen times -8.
struct Import {
  static constexpr int64_t rows = 17, block_bytes = 18;

  Import() {
    for (int64_t row = 0; row < rows; ++row) {
      bytes[1 + row * block_bytes + 1] = 0x3c;
      for (uint8_t code = 0; code < 16; ++code) bytes[1 + row * block_bytes + 2 + code] = code;
    }
  }
  ~Import() { kreg_weights_destroy(weights); }

  void run() { check(kreg_weights_import(&source, &weights)); }
  std::string refusal() {
    return failure([&] { run(); });
  }

  std::vector<uint8_t> bytes = std::vector<uint8_t>(1 + rows * block_bytes);
  kreg_tensor tensor{.name = "data",
                     .data = &bytes[1],
                     .bytes = rows * block_bytes,
                     .type = KREG_TYPE_U8,
                     .axes = 2,
                     .shape = {rows, block_bytes}};
  kreg_weights_source source{.format = "Q4_0", .tensors = &tensor, .tensor_count = 1};
  const kreg_weights* weights = nullptr;
};

TEST_CASE_FIXTURE(Import, "imported weights have the sizes of their product's operands, and dequantise") {
  run();
  bytes = {};
  Problem product{.m = 1};
  check(kreg_weights_set_keys(weights, &product));
  CHECK(operand_bytes(product, KREG_OPERAND_B) == weights->b_bytes);
  CHECK(operand_bytes(product, KREG_OPERAND_B_GROUP_SCALES) == weights->b_group_scales_bytes);
  CHECK(weights->b_group_offsets == nullptr);

  std::array<float, rows * 32> values{};
  check(kreg_weights_dequantize(weights, values.data(), values.size()));
  for (size_t i = 0; i < values.size(); ++i) REQUIRE(values[i] == (i % 32 < 16 ? static_cast<float>(i % 32) : 0) - 8);
}

TEST_CASE_FIXTURE(Import, "an import checks a tensor before it reads it") {
  SUBCASE("its bytes") {
    tensor.shape[0] += 1;
    CHECK(refusal() == "data: has 306 bytes, but its type and shape make 324");
  }
  SUBCASE("a shape that overflows") {
    tensor.shape[0] = tensor.shape[1] = int64_t{1} << 32;
    CHECK(refusal().starts_with("data: must have from 1 to 2^40 elements"));
  }
  SUBCASE("its type") {
    tensor.type = static_cast<kreg_type>(999);
    CHECK(refusal().starts_with("data: must have a type"));
  }
  SUBCASE("its data") {
    tensor.data = nullptr;
    CHECK(refusal() == "data: its data is null");
  }
  SUBCASE("its name") {
    const std::array twice{tensor, tensor};
    source.tensors = twice.data();
    source.tensor_count = 2;
    CHECK(refusal() == "data: is given twice");
  }
  SUBCASE("its struct") {
    source.tensors = nullptr;
    CHECK(refusal() == "tensors is null");
  }
  CHECK(weights == nullptr);
}

TEST_CASE_FIXTURE(Import, "dequantising checks a struct that the host filled in") {
  run();
  std::array<float, rows * 32> values{};
  const auto refusal_of = [&](auto change) {
    kreg_weights changed = *weights;
    change(changed);
    return failure([&] { check(kreg_weights_dequantize(&changed, values.data(), values.size())); });
  };
  CHECK(refusal_of([](kreg_weights& w) { w.n = 33; }).starts_with("b: has 1024 bytes"));
  CHECK(refusal_of([](kreg_weights& w) { w.k = 31; }).starts_with("count: "));
  CHECK(refusal_of([](kreg_weights& w) { w.group_size = 0; }).starts_with("group_size: "));
  CHECK(refusal_of([](kreg_weights& w) { w.b_type = KREG_TYPE_F16; }).starts_with("b_type: "));
  CHECK(refusal_of([](kreg_weights& w) { w.b_group_scales = nullptr; }) == "b_group_scales is null");
}

}  // namespace
}  // namespace kreg::test
