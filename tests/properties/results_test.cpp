// Random problems against `reference`. --rand-seed=N draws others; a failure prints words that `kreg run` takes.
#include "harness/checker.hpp"
#include "random_problems.hpp"
#include "support/rigs.hpp"

namespace kreg::test {
namespace {

using harness::Contender;

constexpr int problems_per_op = 200;

// The choice and two other candidates, so that the time does not grow with the number of kernels.
std::vector<Contender> draw_contenders(harness::Rig& rig, const Problem& problem, Dice& dice) {
  std::vector<Verdict> offers = rig.registry.explain(problem, rig.device).verdicts;
  std::erase_if(offers, [](const Verdict& verdict) {
    return !verdict.candidate || !verdict.declined.empty() || verdict.plugin == "reference";
  });
  std::vector<Contender> contenders;
  for (int drawn = 0; drawn < 3 && !offers.empty(); ++drawn) {
    const auto offer = offers.begin() + (drawn == 0 ? 0 : dice.between(0, std::ssize(offers) - 1));
    Problem pinned = problem;
    pinned.plugin = offer->plugin.c_str();
    pinned.kernel = offer->candidate->kernel;
    pinned.variant = offer->candidate->variant;
    harness::Lineup lineup = line_up(rig.registry, pinned, rig.device, harness::Field::choice);
    REQUIRE_MESSAGE(!lineup.contenders.empty(), "a pin does not find the candidate it names: ", lineup.unsupported);
    contenders.push_back(std::move(lineup.contenders.front()));
    offers.erase(offer);
  }
  return contenders;
}

void check_random_problems(harness::Rig& rig, const std::function<Problem(Dice&)>& draw) {
  const uint64_t seed = doctest::getContextOptions()->rand_seed;
  Dice problem_dice(seed);
  Dice contender_dice(~seed);  // apart, so that every build sees the same problems
  harness::Checker checker(rig);
  int unserved = 0;
  int unsound = 0;
  for (int drawn = 0; drawn < problems_per_op; ++drawn) {
    const Problem problem = resolve(draw(problem_dice));
    const std::string words = to_words(problem);
    INFO(words);
    std::vector<Contender> contenders = draw_contenders(rig, problem, contender_dice);
    if (contenders.empty()) {
      // Against itself, reference still has to keep within its memory and repeat its bits.
      const Problem plain = harness::for_plugin(problem, "reference");
      contenders = line_up(rig.registry, plain, rig.device, harness::Field::choice).contenders;
      REQUIRE_FALSE(contenders.empty());
      ++unserved;
    }
    try {
      checker.check(problem, contenders, harness::Scrutiny::close);
    } catch (const harness::DeviceFault& fault) {
      FAIL(rig.watchdog.suspect().kernel, " faults: ", std::string(fault.what()));
    } catch (const Error& error) {
      // Some mixes of types saturate on any data, and the harness refuses to judge those.
      const std::string why = error.what();
      CHECK_MESSAGE(why.starts_with("no sound check"), why);
      ++unsound;
    }
    for (const Contender& contender : contenders) {
      CHECK_MESSAGE(contender.failure.empty(), "kernel=", contender.name.kernel, " variant=", contender.name.variant,
                    ": ", contender.failure);
    }
  }
  CHECK(unsound <= problems_per_op / 10);
  if (unserved > 0) MESSAGE("only reference serves ", unserved, " of ", problems_per_op, " problems in this build");
}

void check_random_problems(harness::Rig& rig, kreg_op op) {
  check_random_problems(rig, [op](Dice& dice) { return random_problem(op, dice); });
}

ON_EACH_DEVICE("random special gemm problems") { check_random_problems(rig, random_special_gemm); }
ON_EACH_DEVICE("random gemm problems") { check_random_problems(rig, KREG_OP_GEMM); }
ON_EACH_DEVICE("random conv problems") { check_random_problems(rig, KREG_OP_CONV); }
ON_EACH_DEVICE("random dwconv problems") { check_random_problems(rig, KREG_OP_DWCONV); }

}  // namespace
}  // namespace kreg::test
