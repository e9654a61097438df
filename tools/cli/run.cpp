// The commands `run` and `bench`.
#include <algorithm>
#include <cstdlib>

#include "cli/device_lock.hpp"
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
    if (!options_.peer.empty()) harness::require_loadable(rig_.registry, rig_.device, options_.peer);
    if (!workbench_.resumed()) record_if_asked();
    bool peer_timed = false;
    const ExitCode code = workbench_.report([&](const Item& item) {
      std::vector<Row> rows = rows_of(item);
      peer_timed = peer_timed || !std::isnan(rows.front().peer_us);
      return rows;
    });
    DeviceLock::share_until_exit(options_.lock);
    if (options_.peer.empty() || peer_timed || workbench_.items().empty() || workbench_.resumed()) return code;
    warn("--vs " + options_.peer + ": it was timed on no row, so nothing was compared");
    return exit_not_ok;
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
    if (harness::is_collective(problem)) {
      const DeviceLock lock(options_.lock, DeviceLock::Use::alone);
      return {workbench_.collectives().run(rig_, item)};
    }
    Lineup ours =
        line_up(rig_.registry, problem, rig_.device, options_.all_kernels ? Field::all_kernels : Field::choice);
    if (ours.contenders.empty()) return {uncontested_row(item, ours)};
    Lineup theirs;
    if (!options_.peer.empty())
      theirs = harness::line_up_peer(rig_.registry, problem, rig_.device, options_.peer.c_str());

    std::vector<Row> rows(ours.contenders.size(), plain_row(item, Status::ok, ""));
    try {
      if (check_and_load(problem, ours, theirs)) time(ours, theirs, rows);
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

  // Whether there is anything to time.
  bool check_and_load(const Problem& problem, Lineup& ours, const Lineup& theirs) {
    const DeviceLock lock(options_.lock, DeviceLock::Use::shared);
    workbench_.checker().check(problem, ours.contenders, timed_ ? harness::Scrutiny::usual : harness::Scrutiny::close);
    const auto is_right = [](const Contender& contender) { return contender.failure.empty(); };
    if (!timed_ || std::none_of(ours.contenders.begin(), ours.contenders.end(), is_right)) return false;
    workbench_.timer().load(problem);
    if (theirs.stand_in && !theirs.contenders.empty()) workbench_.timer().load_stand_in(*theirs.stand_in);
    return true;
  }

  void time(Lineup& ours, Lineup& theirs, std::vector<Row>& rows) {
    const DeviceLock lock(options_.lock, DeviceLock::Use::alone);
    std::vector<Contender*> sides;
    for (Contender& contender : ours.contenders) sides.push_back(&contender);
    harness::Timer& timer = workbench_.timer();
    Contender* peer = timer.fastest(theirs.contenders);
    if (peer != nullptr) sides.push_back(peer);
    const std::vector<double> times = timer.measure(sides, options_.seconds);
    for (size_t i = 0; i < rows.size(); ++i) {
      rows[i].us = times[i];
      if (peer == nullptr) continue;
      rows[i].peer = peer->name;
      rows[i].peer_us = times.back();
      if (theirs.stand_in) rows[i].peer_problem = to_words(*theirs.stand_in);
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
