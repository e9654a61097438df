// What the suite of one family of kernels asks of its plugin.
#pragma once

#include <algorithm>

#include "harness/checker.hpp"
#include "support/rigs.hpp"

namespace kreg::test {

// The plugin's candidates, best first, whether or not they are built.
inline std::vector<kreg_candidate> candidates_of(const char* plugin, Problem problem, const char* arch) {
  problem.plugin = plugin;
  std::vector<kreg_candidate> found;
  for (const Verdict& verdict : built_plugins().explain(problem, Device::find(arch)).verdicts) {
    const bool fits = verdict.declined.empty() || verdict.declined.ends_with("is not in this build");
    if (verdict.candidate && fits) found.push_back(*verdict.candidate);
  }
  std::ranges::stable_sort(found, {}, &kreg_candidate::estimated_us);
  return found;
}

// Checks every kernel and variant against the reference on the GPU, for each problem that the words sweep.
inline void check_all_candidates(const std::string& words) {
  harness::Rig& rig = gpu_rig();
  harness::Checker checker(rig);
  for (const Workload::Entry& entry : Workload::open({words})) {
    INFO(to_words(*entry.problem));
    harness::Lineup lineup = line_up(rig.registry, *entry.problem, rig.device, harness::Field::all_kernels);
    REQUIRE_MESSAGE(!lineup.contenders.empty(), lineup.unsupported);
    checker.check(*entry.problem, lineup.contenders);
    for (const harness::Contender& contender : lineup.contenders) {
      CHECK_MESSAGE(contender.failure.empty(), contender.name.kernel, " variant=", contender.name.variant, ": ",
                    contender.failure);
    }
  }
}

}  // namespace kreg::test
