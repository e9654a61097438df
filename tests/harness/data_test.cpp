// Formats, layouts and seeded data.
#include <doctest/doctest.h>

#include <cmath>
#include <numeric>
#include <set>

#include "harness/compare.hpp"
#include "harness/non_finite.hpp"
#include "harness/recipe.hpp"
#include "harness/words.hpp"

namespace kreg::harness {
namespace {

Tensor tensor_of(const std::string& words, kreg_operand operand) {
  return {*Workload::open({words})[0].problem, operand};
}

size_t slot_at(const Tensor& tensor, const std::vector<int64_t>& coordinates) {
  REQUIRE(coordinates.size() == tensor.axes().size());
  size_t slot = 0;
  for (size_t i = 0; i < coordinates.size(); ++i) slot += tensor.axes()[i].offset(coordinates[i]);
  return slot;
}

TEST_CASE("formats agree with their published bit patterns") {
  CHECK(format_of(KREG_TYPE_F16).encode(1) == 0x3c00);
  CHECK(format_of(KREG_TYPE_F16).encode(-65504) == 0xfbff);
  CHECK(format_of(KREG_TYPE_F16).encode(INFINITY) == 0x7c00);
  CHECK(format_of(KREG_TYPE_F16).decode(0x0001) == 0x1p-24);
  CHECK(format_of(KREG_TYPE_BF16).encode(257) == 0x4380);
  CHECK(format_of(KREG_TYPE_BF16).encode(259) == 0x4382);
  CHECK(format_of(KREG_TYPE_TF32).encode(1 + 0x1p-10 + 0x1p-12) == 0x3f802000);
  CHECK(format_of(KREG_TYPE_E4M3).encode(1000) == 0x7e);
  CHECK(format_of(KREG_TYPE_E4M3).decode(0x7e) == 448);
  CHECK(format_of(KREG_TYPE_E5M2).decode(0x7b) == 57344);
  CHECK(format_of(KREG_TYPE_S4).encode(-2.5) == 0xe);
  CHECK(format_of(KREG_TYPE_S32).decode(0xffffffff) == -1);
}

TEST_CASE("every finite code survives a round trip, and all ones are a NaN") {
  for (const kreg_type type :
       {KREG_TYPE_F16, KREG_TYPE_BF16, KREG_TYPE_E4M3, KREG_TYPE_E5M2, KREG_TYPE_S8, KREG_TYPE_S4}) {
    const Format& format = format_of(type);
    const uint64_t codes = uint64_t{1} << format.bits;
    size_t changed = 0;
    for (uint64_t code = 0; code < codes; ++code) {
      if (!std::isnan(format.decode(code)) && format.encode(format.decode(code)) != code) ++changed;
    }
    CHECK(changed == 0);
    CHECK(std::isnan(format.decode(codes - 1)) == !format.is_integer());
  }
}

TEST_CASE("tensors put each element where its layout says") {
  CHECK(slot_at(tensor_of("m=5 n=6 k=7 a_layout=col lda=9", KREG_OPERAND_A), {2, 3}) == 3 * 9 + 2);
  CHECK(slot_at(tensor_of("m=5 n=70 k=7 out_layout=col32", KREG_OPERAND_OUT), {2, 67}) == 2 * 160 + 2 * 32 + 3);
  CHECK(slot_at(tensor_of("m=5 n=6 k=70 b_layout=row64", KREG_OPERAND_B), {67, 2}) == 6 * 64 + 2 * 64 + 3);
  CHECK(slot_at(tensor_of("m=5 n=6 k=7 batch=2 heads=3", KREG_OPERAND_OUT), {1, 2, 0, 1}) == 5 * 30 + 1);
  CHECK(slot_at(tensor_of("m=5 n=6 k=7 type=cf32", KREG_OPERAND_OUT), {1, 2, 1}) == 2 * 8 + 1);
  CHECK(slot_at(tensor_of("m=5 n=6 k=7 type=cf32 planar=true", KREG_OPERAND_OUT), {1, 2, 1}) == 30 + 8);

  const std::string conv = "op=conv type=s8 n=2 c=8 k=12 size=5,6 filter=2,3 layout=";
  CHECK(slot_at(tensor_of(conv + "nchw", KREG_OPERAND_A), {1, 5, 2, 3}) == ((8 + 5) * 5 + 2) * 6 + 3);
  CHECK(slot_at(tensor_of(conv + "nhwc", KREG_OPERAND_OUT), {1, 5, 2, 3}) == ((4 + 2) * 4 + 3) * 12 + 5);
  CHECK(slot_at(tensor_of(conv + "nchw4", KREG_OPERAND_B), {7, 5, 1, 2}) == (((7 * 2 + 1) * 2 + 1) * 3 + 2) * 4 + 1);
}

TEST_CASE("data is repeatable, has the moments it claims, and leaves poison in the gaps") {
  const Tensor tensor = tensor_of("m=1100 n=1 k=1000 lda=1001 type=s8", KREG_OPERAND_A);
  const Distribution distribution{.centre = 3, .low = -2, .high = 5, .quantum = 1, .density = 0.25};
  std::vector<std::byte> first(tensor.bytes());
  std::vector<std::byte> second(tensor.bytes());
  fill(tensor, first.data(), distribution, 1, std::byte{0x55});
  fill(tensor, second.data(), distribution, 1, std::byte{0x55});
  CHECK(first == second);
  fill(tensor, second.data(), distribution, 2, std::byte{0x55});
  CHECK(first != second);
  CHECK(first[1000] == std::byte{0x55});

  std::set<double> seen;
  double sum = 0;
  double squares = 0;
  tensor.for_each([&](Tensor::Coordinates at, size_t slot) {
    const double deviation = tensor.format().read(first.data(), slot) - distribution.centre;
    if (at[0] < 10) seen.insert(deviation);
    sum += deviation;
    squares += deviation * deviation;
  });
  CHECK(seen == std::set<double>{-2, -1, 0, 1, 2, 3, 4, 5});
  CHECK(sum / 1.1e6 == doctest::Approx(distribution.mean()).epsilon(0.01));
  CHECK(squares / 1.1e6 == doctest::Approx(distribution.mean_square()).epsilon(0.01));
}

TEST_CASE("small integers are compared bit for bit wherever the epilogue is exact") {
  for (const auto& entry :
       Workload::open({"m=64 n=64 k=1,4096,1000000 type=f16,bf16,tf32,f64,e4m3,s8,u4 alpha=1,0.3 beta=0,2 bias=f32 "
                       "col_scale=false,true activation=none,relu"})) {
    CHECK_MESSAGE(make_recipe(*entry.problem, Data::small_integers).out_error == 0, to_words(*entry.problem));
  }
}

TEST_CASE("results that saturate or are not finite prove nothing") {
  const Tensor tensor = tensor_of("m=32 n=32 k=1 type=s8 out_type=s8", KREG_OPERAND_OUT);
  CHECK(doubt(tensor, std::vector(1024, std::byte{127}).data(), 0) == "100% of the reference's results saturate");
  CHECK(doubt(tensor, std::vector(1024, std::byte{126}).data(), 0).empty());
  CHECK_FALSE(doubt(tensor_of("m=1 n=1 k=1", KREG_OPERAND_OUT), std::vector(2, std::byte{0xff}).data(), 0).empty());
}

TEST_CASE("zeros of either sign are equal, and an integer may round the other way only near a tie") {
  const auto compared = [](const std::string& type, double got, double want, const Tolerance& tolerance) {
    const Tensor tensor = tensor_of("m=1 n=1 k=1 out_type=" + type, KREG_OPERAND_OUT);
    const uint64_t codes[] = {tensor.format().encode(got), tensor.format().encode(want)};
    return compare(tensor, reinterpret_cast<const std::byte*>(&codes[0]), reinterpret_cast<const std::byte*>(&codes[1]),
                   tolerance);
  };
  const auto near = [](const float& unrounded) {
    return Tolerance{1e-4, reinterpret_cast<const std::byte*>(&unrounded)};
  };
  CHECK(compared("f16", -0.0, 0.0, {}).empty());
  CHECK(compared("s8", 3, 2, near(2.49995F)).empty());
  CHECK_FALSE(compared("s8", 3, 2, near(2.499F)).empty());
  CHECK_FALSE(compared("s8", 1, 2, near(2.49995F)).empty());
}

TEST_CASE("all NaNs are equal, and an Inf is a NaN only in a complex number") {
  const auto agree = [](const std::string& type, std::array<float, 2> got, std::array<float, 2> want) {
    const Tensor tensor = tensor_of("m=1 k=1 type=" + type + (type == "f32" ? " n=2" : " n=1"), KREG_OPERAND_OUT);
    return compare(tensor, std::as_bytes(std::span(got)).data(), std::as_bytes(std::span(want)).data(), {1}).empty();
  };
  CHECK(agree("f32", {NAN, INFINITY}, {-NAN, INFINITY}));
  CHECK_FALSE(agree("f32", {NAN, 0}, {INFINITY, 0}));
  CHECK_FALSE(agree("f32", {-INFINITY, 0}, {INFINITY, 0}));
  CHECK(agree("cf32", {NAN, 0}, {INFINITY, 0}));
  CHECK_FALSE(agree("cf32", {NAN, NAN}, {INFINITY, 0}));
}

TEST_CASE("only small problems with float inputs get plants, and few rows get them one factor at a time") {
  const auto runs = [](const std::string& words) { return plantings(*Workload::open({words})[0].problem).size(); };
  CHECK(runs("m=64 n=64 k=64") == 1);
  CHECK(runs("m=1 n=64 k=64") == 2);
  CHECK(runs("m=64 n=64 k=64 type=s8") == 0);
  CHECK(runs("m=1024 n=1024 k=1024") == 0);
  CHECK(runs("op=conv pass=wgrad n=8 c=8 k=8 size=64,64 filter=3") == 0);
}

TEST_CASE("sweeps multiply, but lists over spatial axes do not") {
  const std::vector<Words> problems =
      expand_sweeps(parse_words("type=f16,f32 size=7,9 pass=fprop,dgrad,wgrad type=s8"));
  REQUIRE(problems.size() == 6);
  CHECK(join_words(problems.back()) == "pass=wgrad size=7,9 type=f32");
}

TEST_CASE("a check's routing has empty and single-row experts, and a timed one is the same for every layer") {
  Problem problem = resolve({.m = 500, .n = 8, .k = 8, .batch = 8, .ragged = KREG_RAGGED_M, .a_rows = 250});
  std::vector<int32_t> sizes(problem.batch);
  const Routing checked = make_recipe(problem, Data::random).routing;
  std::adjacent_difference(checked.ends.begin(), checked.ends.end(), sizes.begin());
  CHECK(std::ranges::min(sizes) == 0);
  CHECK(std::ranges::count(sizes, 1) > 0);

  const Routing timed = typical_routing(problem);
  CHECK(live_share(problem, timed).end == 500);
  CHECK(std::ranges::count(timed.row_index, 249) == 2);
  problem.n = 4;
  CHECK(typical_routing(problem).ends == timed.ends);
}

TEST_CASE("the weights of empty experts are not live") {
  const Problem problem = resolve({.m = 1, .n = 100, .k = 100, .batch = 64, .ragged = KREG_RAGGED_M});
  CHECK(live_bytes(problem) == 2 * (100 + 100 * 100 + 100) + sizeof(int32_t));
}

}  // namespace
}  // namespace kreg::harness
