// The commands `run` and `bench`.
#include <algorithm>
#include <cstdlib>

#include "cli/workbench.hpp"

namespace kreg::cli {
namespace {

using harness::Contender;
using harness::Field;
using harness::Lineup;

class Runner {
 public:
  Runner(const Options& options, bool timed)
      : options_(options), timed_(timed), workbench_(options, open_registry(options), timed), rig_(workbench_.rig()) {}

  ExitCode run() {
    if (!options_.peer.empty()) harness::require_plugin(rig_.registry, rig_.device, options_.peer);
    if (!workbench_.resumed()) record_if_asked();
    return workbench_.report([this](const Item& item) { return rows_of(item); });
  }

 private:
  // As a host that plans each problem once.
  void record_if_asked() const {
    kreg_registry_options recording = registry_options(options_);
    recording.record = std::getenv("KREG_RECORD");
    if (recording.record == nullptr) return;
    const Registry registry = Registry::open(options_.paths, recording);
    for (const Item& item : workbench_.items()) {
      kreg_plan* plan = nullptr;
      kreg_plan_create(registry.handle(), &item.problem, &rig_.device, &plan);  // the item's row will report a failure
      kreg_plan_destroy(plan);
    }
  }

  std::vector<Row> rows_of(const Item& item) {
    const Problem& problem = item.problem;
    if (harness::is_collective(problem)) return {workbench_.collectives().run(rig_, item)};
    Lineup ours =
        line_up(rig_.registry, problem, rig_.device, options_.all_kernels ? Field::all_kernels : Field::choice);
    if (ours.contenders.empty()) return {uncontested_row(item, ours)};
    Lineup theirs;
    if (!options_.peer.empty()) {
      theirs =
          line_up(rig_.registry, harness::for_plugin(problem, options_.peer.c_str()), rig_.device, Field::all_kernels);
    }

    std::vector<Row> rows(ours.contenders.size(), plain_row(item, Status::ok, ""));
    try {
      workbench_.checker().check(problem, ours.contenders);
      if (timed_) time(problem, ours, theirs, rows);
    } catch (const Error& error) {
      return {untestable_row(item, error)};
    }
    for (size_t i = 0; i < rows.size(); ++i) {
      const Contender& contender = ours.contenders[i];
      rows[i].name = contender.name;
      rows[i].chosen = contender.chosen;
      rows[i].estimated_us = contender.estimated_us;
      if (contender.failure.empty()) continue;
      rows[i].status = Status::wrong;
      rows[i].detail = contender.failure;
    }
    return rows;
  }

  void time(const Problem& problem, Lineup& ours, Lineup& theirs, std::vector<Row>& rows) {
    std::vector<Contender*> sides;
    for (Contender& contender : ours.contenders) sides.push_back(&contender);
    if (std::none_of(sides.begin(), sides.end(), [](const Contender* side) { return side->failure.empty(); })) return;

    harness::Timer& timer = workbench_.timer();
    timer.load(problem);
    Contender* peer = timer.fastest(theirs.contenders);
    if (peer != nullptr) sides.push_back(peer);
    const std::vector<double> times = timer.measure(sides, options_.seconds);
    for (size_t i = 0; i < rows.size(); ++i) {
      rows[i].us = times[i];
      if (peer == nullptr) continue;
      rows[i].peer = peer->name;
      rows[i].peer_us = times.back();
    }
    if (!options_.peer.empty() && std::isnan(rows.front().peer_us)) {
      const Contender* failed = peer != nullptr || theirs.contenders.empty() ? peer : &theirs.contenders.front();
      rows.front().detail =
          "no time for " + options_.peer + ": " + (failed != nullptr ? failed->failure : theirs.unsupported);
    }
  }

  const Options& options_;
  bool timed_;
  Workbench workbench_;
  harness::Rig& rig_;
};

}  // namespace

ExitCode run(const Options& options) { return Runner(options, false).run(); }
ExitCode bench(const Options& options) { return Runner(options, true).run(); }

}  // namespace kreg::cli
