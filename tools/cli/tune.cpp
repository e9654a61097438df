// The command `tune`.
#include <kreg/tuning.h>

#include <algorithm>
#include <numeric>

#include "cli/collectives.hpp"
#include "cli/report.hpp"
#include "cli/supervisor.hpp"
#include "harness/checker.hpp"
#include "harness/timer.hpp"

namespace kreg::cli {
namespace {

using harness::Contender;

constexpr size_t finalists = 4;

// The report's peer is the cost model's choice.
Options against_untuned(Options options) {
  options.peer = "untuned";
  return options;
}

// A host's config may name the very file that is yet to be written.
Registry open_untuned(const Options& options) {
  kreg_registry_options untuned = registry_options(options);
  untuned.tuning = "";
  return Registry::open(options.paths, untuned);
}

bool is_faster(double us, double other_us) { return !std::isnan(us) && !(other_us <= us); }

class Tuner {
 public:
  explicit Tuner(const Options& options)
      : options_(against_untuned(options)),
        selection_(options_),
        report_(options_, selection_, true),
        supervisor_(options_, open_untuned(options_),
                    [this](const harness::KernelName& kernel, const std::string& what) {
                      report_.add(failed_row(*item_, kernel, what));
                    }),
        rig_(supervisor_.rig()),
        checker_(rig_),
        timer_(rig_) {}

  ExitCode run() {
    const std::vector<Item>& items = selection_.items();
    kreg::check(kreg_tuning_store(options_.output.c_str(), nullptr));
    if (!supervisor_.resumed()) report_.begin(rig_.device);
    supervisor_.for_each_row(items.size(), [&](size_t index) {
      item_ = &items[index];
      show_progress(index, items.size(), item_->label);
      tune_item();
    });
    report_.summarize();
    return report_.all_ok() && !supervisor_.resumed() ? exit_ok : exit_not_ok;
  }

 private:
  void tune_item() {
    const Problem& problem = item_->problem;
    if (harness::is_collective(problem)) return report_.add(plain_row(*item_, Status::ok, "a collective is not tuned"));
    auto [contenders, unsupported] = line_up(rig_.registry, problem, rig_.device, harness::Field::all_kernels);
    if (contenders.empty()) {
      return report_.add(plain_row(*item_, unsupported.empty() ? Status::ok : Status::unsupported, unsupported));
    }
    std::optional<Row> winner;
    try {
      checker_.check(problem, contenders);
      winner = race(contenders);
    } catch (const Error& error) {
      return report_.add(untestable_row(*item_, error));
    }
    for (const Contender& loser : contenders) {
      if (!loser.failure.empty()) report_.add(failed_row(*item_, loser.name, loser.failure));
    }
    if (!winner) return;
    store(*winner);
    report_.add(*winner);
  }

  // All are timed briefly, and the best few again with the cost model's choice, which comes first and wins a tie.
  std::optional<Row> race(std::vector<Contender>& contenders) {
    std::vector<Contender*> sides;
    for (Contender& contender : contenders) sides.push_back(&contender);
    timer_.load(item_->problem);
    if (sides.size() > 1 + finalists) sides = best_few(sides);

    const std::vector<double> times = timer_.measure(sides, options_.seconds);
    const size_t best = std::min_element(times.begin(), times.end(), is_faster) - times.begin();
    if (std::isnan(times[best])) return std::nullopt;
    Row row = plain_row(*item_, Status::ok, "");
    row.name = sides[best]->name;
    row.estimated_us = sides[best]->estimated_us;
    row.us = times[best];
    row.peer = sides.front()->name;
    row.peer_us = times.front();
    return row;
  }

  std::vector<Contender*> best_few(const std::vector<Contender*>& sides) {
    const std::vector<double> times = timer_.measure(sides, 0);
    std::vector<size_t> order(sides.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin() + 1, order.end(), [&](size_t a, size_t b) { return is_faster(times[a], times[b]); });
    std::vector<Contender*> few;
    for (size_t i = 0; i <= finalists; ++i) few.push_back(sides[order[i]]);
    return few;
  }

  void store(const Row& winner) const {
    const kreg_tuning_entry entry{.device = &rig_.device,
                                  .problem = &item_->problem,
                                  .plugin = winner.name.plugin.c_str(),
                                  .kernel = winner.name.kernel.c_str(),
                                  .variant = winner.name.variant,
                                  .us = winner.us};
    kreg::check(kreg_tuning_store(options_.output.c_str(), &entry));
  }

  Options options_;
  Selection selection_;
  Report report_;
  Supervisor supervisor_;
  harness::Rig& rig_;
  harness::Checker checker_;
  harness::Timer timer_;
  const Item* item_ = nullptr;
};

}  // namespace

ExitCode tune(const Options& options) { return Tuner(options).run(); }

}  // namespace kreg::cli
