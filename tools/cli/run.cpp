// The commands `run` and `bench`.
#include <algorithm>
#include <cstdlib>

#include "cli/collectives.hpp"
#include "cli/report.hpp"
#include "cli/supervisor.hpp"
#include "harness/checker.hpp"
#include "harness/timer.hpp"

namespace kreg::cli {
namespace {

using harness::Contender;
using harness::Field;
using harness::Lineup;

class Runner {
 public:
  Runner(const Options& options, bool timed)
      : options_(options),
        timed_(timed),
        selection_(options),
        report_(options, selection_, timed),
        collectives_(options, selection_, timed),
        supervisor_(options, open_registry(options),
                    [this](const harness::KernelName& kernel, const std::string& what) {
                      report_.add(failed_row(*item_, kernel, what));
                    }),
        rig_(supervisor_.rig()),
        checker_(rig_),
        timer_(rig_) {}

  ExitCode run() {
    const std::vector<Item>& items = selection_.items();
    if (!options_.peer.empty()) harness::require_plugin(rig_.registry, rig_.device, options_.peer);
    if (!supervisor_.resumed()) {
      record_if_asked();
      report_.begin(rig_.device);
    }
    supervisor_.for_each_row(items.size(), [&](size_t index) {
      item_ = &items[index];
      show_progress(index, items.size(), item_->label);
      for (const Row& row : rows_of_item()) report_.add(row);
    });
    report_.summarize();
    return report_.all_ok() && !supervisor_.resumed() ? exit_ok : exit_not_ok;
  }

 private:
  // As a host that plans each problem once.
  void record_if_asked() const {
    kreg_registry_options recording = registry_options(options_);
    recording.record = std::getenv("KREG_RECORD");
    if (recording.record == nullptr) return;
    const Registry registry = Registry::open(options_.paths, recording);
    for (const Item& item : selection_.items()) {
      kreg_plan* plan = nullptr;
      kreg_plan_create(registry.handle(), &item.problem, &rig_.device, &plan);  // the item's row will report a failure
      kreg_plan_destroy(plan);
    }
  }

  std::vector<Row> rows_of_item() {
    const Problem& problem = item_->problem;
    if (harness::is_collective(problem)) return {collectives_.run(rig_, *item_)};
    Lineup ours =
        line_up(rig_.registry, problem, rig_.device, options_.all_kernels ? Field::all_kernels : Field::choice);
    if (ours.contenders.empty())
      return {plain_row(*item_, ours.unsupported.empty() ? Status::ok : Status::unsupported, ours.unsupported)};
    Lineup theirs;
    if (!options_.peer.empty()) {
      theirs =
          line_up(rig_.registry, harness::for_plugin(problem, options_.peer.c_str()), rig_.device, Field::all_kernels);
    }

    std::vector<Row> rows(ours.contenders.size(), plain_row(*item_, Status::ok, ""));
    try {
      checker_.check(problem, ours.contenders);
      if (timed_) time(ours, theirs, rows);
    } catch (const Error& error) {
      return {untestable_row(*item_, error)};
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

  void time(Lineup& ours, Lineup& theirs, std::vector<Row>& rows) {
    std::vector<Contender*> sides;
    for (Contender& contender : ours.contenders) sides.push_back(&contender);
    if (std::none_of(sides.begin(), sides.end(), [](const Contender* side) { return side->failure.empty(); })) return;

    timer_.load(item_->problem);
    Contender* peer = timer_.fastest(theirs.contenders);
    if (peer != nullptr) sides.push_back(peer);
    const std::vector<double> times = timer_.measure(sides, options_.seconds);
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
  Selection selection_;
  Report report_;
  CollectiveRunner collectives_;
  Supervisor supervisor_;
  harness::Rig& rig_;
  harness::Checker checker_;
  harness::Timer timer_;
  const Item* item_ = nullptr;
};

}  // namespace

ExitCode run(const Options& options) { return Runner(options, false).run(); }
ExitCode bench(const Options& options) { return Runner(options, true).run(); }

}  // namespace kreg::cli
