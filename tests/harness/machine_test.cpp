// Buffers and timing, on the real devices.
#include <cmath>

#include "flawed_rig.hpp"
#include "harness/checker.hpp"
#include "harness/timer.hpp"
#include "support/rigs.hpp"

namespace kreg::harness {
namespace {

ON_EACH_DEVICE("a buffer has exactly its alignment, and its guards notice one byte") {
  Block scratch(*rig.machine, Side::host);
  Buffer buffer(*rig.machine, Fence::guard_zones);
  for (const size_t alignment : {1, 2, 16, 256, 1024}) {
    buffer.place(1001, alignment, std::byte{0xff});
    CHECK(reinterpret_cast<uintptr_t>(buffer.data()) % (2 * alignment) == alignment);
    buffer.poison();
    rig.machine->fill(buffer.data(), std::byte{1}, 1001);
    CHECK(buffer.trespass(scratch).empty());
    rig.machine->fill(buffer.data() + 1005, std::byte{1}, 1);
    CHECK(buffer.trespass(scratch) == "written past its end: at byte 1005 of 1001");
  }
}

ON_EACH_DEVICE("reference agrees with itself, so every covered type and layout has sound data") {
  Checker checker(rig);
  const std::vector<std::vector<std::string>> lists{{"configs/coverage/gemm.toml", "m=9", "n=64", "kernel=*"},
                                                    {"configs/coverage/conv.toml", "n=1"},
                                                    {"configs/coverage/dwconv.toml", "n=1", "c=4"}};
  for (const std::vector<std::string>& items : lists) {
    const Workload workload = Workload::open(items);
    // Neighbours in a sweep differ little.
    for (size_t i = 0; i < workload.size(); i += 7) {
      const Problem problem = for_plugin(*workload[i].problem, "reference");
      INFO(to_words(problem));
      Lineup lineup = line_up(rig.registry, problem, rig.device, Field::choice);
      REQUIRE(lineup.contenders.size() == 1);
      CHECK_NOTHROW(checker.check(problem, lineup.contenders));
      CHECK_MESSAGE(lineup.contenders[0].failure.empty(), lineup.contenders[0].failure);
    }
  }
}

ON_EACH_DEVICE("more work takes more time") {
  Timer timer(rig);
  const auto time_of = [&](const std::string& words) {
    const Workload workload = Workload::open({words, "plugin=reference"});
    Lineup lineup = line_up(rig.registry, *workload[0].problem, rig.device, Field::choice);
    timer.load(*workload[0].problem);
    return timer.measure(std::array{&lineup.contenders.at(0)}, 0.02).at(0);
  };
  const double small = time_of("m=8 n=8 k=8");
  CHECK(small > 0);
  CHECK(time_of(rig.device.kind == KREG_DEVICE_CPU ? "m=128 n=128 k=128" : "m=2048 n=2048 k=1024") > 5 * small);
}

ON_EACH_DEVICE("the foreign kernel's time is taken off") {
  const Workload workload = Workload::open({"m=8 n=8 k=256 plugin=reference"});
  Lineup lineup = line_up(rig.registry, *workload[0].problem, rig.device, Field::choice);
  const Work foreign = rig.machine->foreign_kernel();
  REQUIRE(static_cast<bool>(foreign) == (rig.device.kind == KREG_DEVICE_CUDA));
  if (!foreign) return;

  const auto time_of = [&](Spacing spacing) {
    Timer timer(rig, spacing);
    timer.load(*workload[0].problem);
    return timer.measure(std::array{&lineup.contenders.at(0)}, 0.05).at(0);
  };
  // The reference overlaps nothing, so both methods should agree on it.
  CHECK(time_of(Spacing::apart) == doctest::Approx(time_of(Spacing::chain)).epsilon(0.15));
}

TEST_CASE("a peer is told the alignment that the timer gives") {
  CHECK(for_peer(Problem{}, "peer").align == 256);
  CHECK(for_peer(Problem{.align = 2}, "peer").align == 2);
  CHECK(for_peer(Problem{.align = 1024}, "peer").align == 1024);
}

TEST_CASE("a candidate is hopeless only if it has always lagged, and would take long") {
  const Problem forward{.op = KREG_OP_DWCONV};
  const Problem backward{.op = KREG_OP_DWCONV, .pass = KREG_PASS_DGRAD};
  const KernelName slow{"peer", "kernel", 101, "engine 0"};
  Stragglers stragglers;
  stragglers.note(forward, slow, 40);
  CHECK(stragglers.is_hopeless(forward, slow, 1000));
  CHECK(stragglers.is_hopeless(forward, {"peer", "kernel", 105, "engine 0"}, 1000));
  CHECK_FALSE(stragglers.is_hopeless(forward, {"peer", "kernel", 201, "engine 1"}, 1e6));
  CHECK_FALSE(stragglers.is_hopeless(forward, slow, 100));
  CHECK_FALSE(stragglers.is_hopeless(forward, slow, INFINITY));
  CHECK_FALSE(stragglers.is_hopeless(backward, slow, 1000));
  stragglers.note(forward, slow, 2);
  stragglers.note(forward, slow, 40);
  CHECK_FALSE(stragglers.is_hopeless(forward, slow, 1e6));
}

TEST_CASE("a contender that cannot run is passed over") {
  Rig& rig = test::flawed_rig();
  const Workload workload = Workload::open({"m=8 n=8 k=8 plugin=flawed kernel=re*"});
  Lineup lineup = line_up(rig.registry, *workload[0].problem, rig.device, Field::all_kernels);
  REQUIRE(lineup.contenders.size() == 2);
  Contender& refuser = lineup.contenders[1];
  REQUIRE(refuser.name.kernel == "refuses_to_run");

  Timer timer(rig);
  timer.load(*workload[0].problem);
  CHECK(timer.fastest(lineup.contenders) == lineup.contenders.data());
  CHECK(timer.fastest({&refuser, 1}) == nullptr);
  CHECK(std::isnan(timer.measure(std::array{&refuser}, 0).at(0)));
}

TEST_CASE("the median") {
  CHECK(median({9, 1, 2}) == 2);
  CHECK(median({9, 1, 2, 4}) == 3);
}

}  // namespace
}  // namespace kreg::harness
