#include "cli/report.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "cli/collectives.hpp"
#include "harness/routing.hpp"
#include "harness/tensor.hpp"

namespace kreg::cli {
namespace {

// If every operand crosses the memory bus once.
double bytes_moved(const Problem& problem) {
  if (harness::is_collective(problem)) return 1e3 * harness::Bandwidths(problem, 1).memory;
  return static_cast<double>(harness::live_bytes(problem));
}

// Ratios of another's time over ours.
class Ratios {
 public:
  void add(const Item& item, double other_us, double our_us) {
    const double ratio = other_us / our_us;
    if (std::isnan(ratio)) return;
    if (count_++ == 0 || ratio < worst_) {
      worst_ = ratio;
      worst_label_ = item.label;
    }
    log_sum_ += std::log(ratio);
    capped_log_sum_ += std::log(std::min(ratio, cap));
    other_total_ += static_cast<double>(item.count) * other_us;
    our_total_ += static_cast<double>(item.count) * our_us;
  }

  void print_as(const std::string& title) const {
    if (count_ == 0) return;
    const auto mean = [this](double log_sum) { return std::exp(log_sum / static_cast<double>(count_)); };
    print(
        formatted("{}, {}: geometric mean {:.3f}, capped mean {:.3f}, totals {:.3f} ({:.1f} us over {:.1f} us), worst "
                  "{:.3f} ({})",
                  title, plural(count_, "row"), mean(log_sum_), mean(capped_log_sum_), other_total_ / our_total_,
                  other_total_, our_total_, worst_, worst_label_));
  }

 private:
  static constexpr double cap = 2;  // so that a peer's own cliff cannot hide our losses

  size_t count_ = 0;
  double log_sum_ = 0;
  double capped_log_sum_ = 0;
  double other_total_ = 0;
  double our_total_ = 0;
  double worst_ = 0;
  std::string worst_label_;
};

}  // namespace

Row plain_row(const Item& item, Status status, const std::string& detail) {
  Row row;
  row.item = &item;
  row.status = status;
  row.detail = detail;
  return row;
}

Row failed_row(const Item& item, const harness::KernelName& kernel, const std::string& what) {
  Row row = plain_row(item, Status::wrong, what);
  row.name = kernel;
  row.chosen = false;
  return row;
}

Row uncontested_row(const Item& item, const harness::Lineup& lineup) {
  return plain_row(item, lineup.unsupported.empty() ? Status::ok : Status::unsupported, lineup.unsupported);
}

Row untestable_row(const Item& item, const Error& error) {
  return plain_row(item, Status::unsupported, std::string("it cannot be checked or timed: ") + error.what());
}

Report::Report(const Options& options, const Selection& selection, bool timed)
    : options_(options), label_width_(selection.label_width()), timed_(timed) {}

void Report::begin(const Device& device) const {
  if (options_.json) return;
  print(describe(device));
  std::string header = formatted("{:<{}}  {:<11}", "problem", label_width_, "status");
  if (timed_) header += formatted(" {:>10} {:>10} {:>8} {:>7}", "estimate", "us", "Top/s", "GB/s");
  if (!options_.peer.empty()) header += formatted(" {:>10} {:>7}", options_.peer, "ratio");
  print(header + "  kernel");
}

void Report::add(const Row& row) {
  rows_.push_back(row);
  print(options_.json ? json_of(row).str() : line_of(row));
}

bool Report::all_ok() const {
  return std::all_of(rows_.begin(), rows_.end(), [](const Row& row) { return row.status == Status::ok; });
}

Json Report::json_of(const Row& row) const {
  Json json = problem_json(*row.item, row.name, row.status);
  if (options_.all_kernels) json.boolean("chosen", row.chosen);
  if (timed_) {
    json.integer("count", row.item->count).number("estimated_us", row.estimated_us).number("us", row.us);
    json.number("peer_us", row.peer_us).text("timing", is_chain(row) ? "chain" : "apart");
  }
  if (!std::isnan(row.copy_bandwidth)) add_bandwidths(row, json);
  if (!options_.peer.empty()) json.optional_text("peer_kernel", describe(row.peer));
  if (!row.peer_problem.empty()) json.text("peer_problem", row.peer_problem);
  if (timed_ && row.item->problem.ragged != KREG_RAGGED_NONE) json.number("live_bytes", bytes_moved(row.item->problem));
  return row.detail.empty() ? json : json.text("detail", row.detail);
}

std::string Report::line_of(const Row& row) const {
  const Item& item = *row.item;
  const std::string status =
      name_of(row.status) +
      std::string(options_.all_kernels && row.chosen && !row.name.kernel.empty() ? ", chosen" : "");
  std::string line = formatted("{:<{}}  {:<11}", item.label, label_width_, status);
  if (timed_) {
    const double tops =
        harness::is_collective(item.problem) ? NAN : harness::operation_count(item.problem) / row.us / 1e6;
    line += formatted(" {:>10} {:>10} {:>8} {:>7}", rough(row.estimated_us), figure(row.us, 2),
                      figure(tops, tops < 10 ? 3 : 1), figure(bytes_moved(item.problem) / row.us / 1e3, 0));
  }
  if (!options_.peer.empty()) {
    line += formatted(" {:>10} {:>7}", figure(row.peer_us, 2), figure(row.peer_us / row.us, 3));
  }
  line += "  " + describe(row.name);
  if (!std::isnan(row.copy_bandwidth)) line += ": " + bandwidth_text(row);
  if (row.status != Status::ok) line += "\n" + indent(item.words);
  return row.detail.empty() ? line : line + "\n" + indent(row.detail);
}

void Report::summarize() const {
  if (options_.json) return;
  const auto with = [&](Status status) {
    return std::count_if(rows_.begin(), rows_.end(), [&](const Row& row) { return row.status == status; });
  };
  print(formatted("\n{} ok, {} wrong, {} unsupported{}", with(Status::ok), with(Status::wrong),
                  with(Status::unsupported), options_.resume != 0 ? " since the last device fault" : ""));
  summarize_timing();
  summarize_ratios();
  if (options_.all_kernels) summarize_choices();
}

// Ranks share the device, so one's foreign kernel would run while the others wait, and its time could not be taken off.
bool Report::is_chain(const Row& row) const { return options_.chain || harness::is_collective(row.item->problem); }

void Report::summarize_timing() const {
  size_t apart = 0;
  size_t chained = 0;
  for (const Row& row : rows_) {
    if (!std::isnan(row.us)) ++(is_chain(row) ? chained : apart);
  }
  if (apart != 0) print(plural(apart, "row") + " timed apart: no call overlaps the one before");
  if (chained != 0) print(plural(chained, "row") + " timed as a chain: a call may overlap the one before");
  const auto plainer =
      std::count_if(rows_.begin(), rows_.end(), [](const Row& row) { return !row.peer_problem.empty(); });
  if (plainer != 0)
    print(plural(plainer, "row") + " timed against a plain product, without quantised weights or a gate");
}

void Report::summarize_ratios() const {
  constexpr std::array pass_names{"fprop", "dgrad", "wgrad"};
  Ratios all;
  std::map<kreg_pass, Ratios> by_pass;
  for (const Row& row : rows_) {
    if (!row.chosen) continue;
    all.add(*row.item, row.peer_us, row.us);
    if (const kreg_op op = row.item->problem.op; op == KREG_OP_CONV || op == KREG_OP_DWCONV)
      by_pass[row.item->problem.pass].add(*row.item, row.peer_us, row.us);
  }
  all.print_as("against " + options_.peer);
  if (by_pass.size() < 2) return;
  for (const auto& [pass, ratios] : by_pass) ratios.print_as(std::string("  ") + pass_names.at(pass));
}

// How much the cost model leaves on the table.
void Report::summarize_choices() const {
  std::map<const Item*, double> fastest;
  for (const Row& row : rows_) {
    double& best = fastest.try_emplace(row.item, NAN).first->second;
    best = std::fmin(best, row.us);
  }
  Ratios ratios;
  for (const Row& row : rows_) {
    if (row.chosen) ratios.add(*row.item, fastest[row.item], row.us);
  }
  ratios.print_as("against the fastest candidate");
}

}  // namespace kreg::cli
