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
