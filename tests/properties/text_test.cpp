// The text form loses nothing. --rand-seed=N draws other problems.
#include <doctest/doctest.h>

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "harness/words.hpp"
#include "random_problems.hpp"

namespace kreg::test {
namespace {

// Field by field, without the table of keys that is under test. The struct has no padding, and these have no pins.
bool identical(const Problem& left, const Problem& right) {
  using Bytes = std::array<std::byte, sizeof(Problem)>;
  return std::bit_cast<Bytes>(left) == std::bit_cast<Bytes>(right);
}

Problem read_back(const std::string& words) {
  const Workload workload = Workload::open({words});
  REQUIRE(workload.size() == 1);
  return *workload[0].problem;
}

void for_random_problems(void (*check)(const Problem& resolved, const std::string& words, Dice& dice)) {
  Dice dice(doctest::getContextOptions()->rand_seed);
  for (int drawn = 0; drawn < 1000; ++drawn) {
    const Problem given = drawn % 5 == 0
                              ? random_special_gemm(dice)
                              : random_problem(dice.pick({KREG_OP_GEMM, KREG_OP_CONV, KREG_OP_DWCONV}), dice);
    const std::string words = to_words(given);
    INFO(words);
    check(resolve(given), words, dice);
  }
}

TEST_CASE("a problem's words read back as the problem") {
  for_random_problems([](const Problem& problem, const std::string& words, Dice& /*dice*/) {
    CHECK(identical(read_back(words), problem));
  });
}

TEST_CASE("resolving again changes neither a problem nor its words") {
  for_random_problems([](const Problem& problem, const std::string& words, Dice& /*dice*/) {
    CHECK(identical(resolve(problem), problem));
    CHECK(to_words(problem) == words);
  });
}

TEST_CASE("the order of words does not matter") {
  for_random_problems([](const Problem& problem, const std::string& words, Dice& /*dice*/) {
    CHECK(identical(read_back(harness::join_words(harness::parse_words(words))), problem));
  });
}

TEST_CASE("any scalar in range reads back to the last bit") {
  for_random_problems([](const Problem& problem, const std::string& /*words*/, Dice& dice) {
    Problem scaled = problem;
    scaled.alpha = std::bit_cast<double>(dice.bits());
    if (!std::isfinite(scaled.alpha)) return;
    // Only the exponent is cut to f32's range, so that all 53 bits must still come back.
    if (problem.acc_type != KREG_TYPE_F64) {
      int exponent = 0;
      const double fraction = std::frexp(scaled.alpha, &exponent);
      scaled.alpha = std::ldexp(fraction, exponent % std::numeric_limits<float>::max_exponent);
    }
    CHECK(identical(read_back(to_words(scaled)), scaled));
  });
}

}  // namespace
}  // namespace kreg::test
