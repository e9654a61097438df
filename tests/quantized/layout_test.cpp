// The tiled layout is a stored format: its places must stay those that its header describes.
#include <doctest/doctest.h>
#include <kreg/quantized.h>

#include <array>

namespace kreg::test {
namespace {

TEST_CASE("the tiled layout is the documented permutation of the padded codes") {
  constexpr int64_t n = 20, k = 70, padded_n = 32, padded_k = 128;
  enum Axis : size_t { strip, pair, side, block, step, half, quad, odd };
  for (const int64_t bits : {4, 8}) {
    const int64_t steps = 16 / bits;
    const std::array<int64_t, 8> sizes{padded_n / 16, 8, 2, padded_k / 16 / steps, steps, 2, 4, 2};
    const std::array order{strip, block, pair, quad, step, bits == 4 ? odd : half, bits == 4 ? half : odd, side};
    CHECK(kreg_tiled_bytes(static_cast<int>(bits), n, k) == padded_n * padded_k * bits / 8);

    for (int64_t plain = 0; plain < padded_n * padded_k; ++plain) {
      std::array<int64_t, 8> digits{};
      int64_t rest = plain;
      for (size_t axis = digits.size(); axis-- > 0; rest /= sizes.at(axis)) digits.at(axis) = rest % sizes.at(axis);
      int64_t tiled = 0;
      for (const Axis axis : order) tiled = tiled * sizes.at(axis) + digits.at(axis);
      REQUIRE(kreg_tiled_index(static_cast<int>(bits), k, plain / padded_k, plain % padded_k) == tiled);
    }
  }
}

}  // namespace
}  // namespace kreg::test
