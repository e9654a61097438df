// The command `tune`.
#include <kreg/tuning.h>

#include <algorithm>
#include <numeric>

#include "cli/workbench.hpp"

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
        workbench_(options_, open_untuned(options_), true),
        rig_(workbench_.rig()) {}

  ExitCode run() {
    kreg::check(kreg_tuning_store(options_.output.c_str(), nullptr));
    const ExitCode code = workbench_.report([this](const Item& item) { return rows_of(item); });
    kreg::check(kreg_tuning_store(options_.output.c_str(), nullptr));  // merges what was appended
    return code;
  }

 private:
  // Those of the candidates that are wrong, then the winner's.
  std::vector<Row> rows_of(const Item& item) {
    if (harness::is_collective(item.problem)) return {plain_row(item, Status::ok, "a collective is not tuned")};
    harness::Lineup lineup = line_up(rig_.registry, item.problem, rig_.device, harness::Field::all_kernels);
    if (lineup.contenders.empty()) return {uncontested_row(item, lineup)};
    std::optional<Row> winner;
    try {
      workbench_.checker().check(item.problem, lineup.contenders);
      winner = race(item, lineup.contenders);
    } catch (const Error& error) {
      return {untestable_row(item, error)};
    }
    std::vector<Row> rows;
    for (const Contender& loser : lineup.contenders) {
      if (!loser.failure.empty()) rows.push_back(failed_row(item, loser.name, loser.failure));
    }
    if (winner) store(rows.emplace_back(*winner));
    return rows;
  }

  // All are timed briefly, and the best few again with the cost model's choice, which comes first and wins a tie.
  std::optional<Row> race(const Item& item, std::vector<Contender>& contenders) {
    std::vector<Contender*> sides;
    for (Contender& contender : contenders) sides.push_back(&contender);
    workbench_.timer().load(item.problem);
    if (sides.size() > 1 + finalists) sides = best_few(sides);

    const std::vector<double> times = workbench_.timer().measure(sides, options_.seconds);
    const size_t best = std::min_element(times.begin(), times.end(), is_faster) - times.begin();
    if (std::isnan(times[best])) return std::nullopt;
    Row row = plain_row(item, Status::ok, "");
    row.name = sides[best]->name;
    row.estimated_us = sides[best]->estimated_us;
    row.us = times[best];
    row.peer = sides.front()->name;
    row.peer_us = times.front();
    return row;
  }

  std::vector<Contender*> best_few(const std::vector<Contender*>& sides) {
    const std::vector<double> times = workbench_.timer().measure(sides, 0);
    std::vector<size_t> order(sides.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin() + 1, order.end(), [&](size_t a, size_t b) { return is_faster(times[a], times[b]); });
    std::vector<Contender*> few;
    for (size_t i = 0; i <= finalists; ++i) few.push_back(sides[order[i]]);
    return few;
  }

  void store(const Row& winner) const {
    const kreg_tuning_entry entry{.device = &rig_.device,
                                  .problem = &winner.item->problem,
                                  .plugin = winner.name.plugin.c_str(),
                                  .kernel = winner.name.kernel.c_str(),
                                  .variant = winner.name.variant,
                                  .us = winner.us};
    kreg::check(kreg_tuning_store(options_.output.c_str(), &entry));
  }

  Options options_;
  Workbench workbench_;
  harness::Rig& rig_;
};

}  // namespace

ExitCode tune(const Options& options) { return Tuner(options).run(); }

}  // namespace kreg::cli
