// Levenberg-Marquardt over the logarithms of the costs, which keeps them positive.
#include "costs/fit.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <future>
#include <numeric>
#include <thread>
#include <utility>

#include "src/support/strings.hpp"

namespace kreg::fitting {
namespace {

using Vector = std::vector<double>;
using Matrix = std::vector<Vector>;

// What the loss counts.
struct Stage {
  double contention;     // a candidate weighs the best's time over its own, to this power
  double shared_weight;  // of an error that moves all of a problem's candidates alike, and so changes no choice
  double outlier_error;  // larger log errors count less than their square
  double regret_weight;
  double pull;  // of a cost's squared log change in this stage, against one problem's squared log error
};
// The first gets the estimates right, from however far. The second moves them a little, to get the choices right.
constexpr std::array<Stage, 2> stages{{{4, 0.3, 0.2, 0, 0.005}, {10, 0.1, 0.05, 0.3, 0.05}}};

constexpr size_t most_rounds = 10, most_tries = 6;
constexpr double least_gain = 0.01;  // of the loss, for another round
constexpr double longest_step = 1;   // of one cost's logarithm in a round
constexpr double probe_step = 0.01;  // for derivatives
constexpr double steepest = 2;       // a steeper slope of a log estimate is a jump between two formulas
constexpr double doubt = 0.025;      // an estimate that is this much higher is chosen a third as often

double dot(const Vector& a, const Vector& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

// Of a positive definite system, which needs no pivoting.
Vector solve(Matrix a, Vector b) {
  for (size_t pivot = 0; pivot < b.size(); ++pivot) {
    for (size_t row = 0; row < b.size(); ++row) {
      if (row == pivot || a[row][pivot] == 0) continue;
      const double factor = a[row][pivot] / a[pivot][pivot];
      for (size_t column = pivot; column < b.size(); ++column) a[row][column] -= factor * a[pivot][column];
      b[row] -= factor * b[pivot];
    }
  }
  for (size_t row = 0; row < b.size(); ++row) b[row] /= a[row][row];
  return b;
}

// One problem's errors, weighted for the costs at the start of a round.
class Errors {
 public:
  Errors(const Models& models, const Sample& sample)
      : models_(models), sample_(sample), fastest_(std::ranges::min_element(sample.timings, {}, &Timing::us)->us) {}

  // A problem depends on few of the costs, and neighbours in the list belong to one model. So halves are tried whole.
  void find_costs(const Values& values, std::span<const size_t> suspects) {
    const auto estimates_with = [&](double factor) {
      Values tried = values;
      for (const size_t cost : suspects) tried[cost] *= std::pow(factor, std::sqrt(cost % 7 + 1));  // lest two cancel
      Vector us(sample_.timings.size());
      models_.estimate(tried, sample_, us);
      return us;
    };
    if (suspects.empty() || estimates_with(0.5) == estimates_with(2)) return;
    if (suspects.size() == 1) return costs_.push_back(suspects.front());
    find_costs(values, suspects.first(suspects.size() / 2));
    find_costs(values, suspects.subspan(suspects.size() / 2));
  }

  void linearise(Values values, const Stage& stage) {
    stage_ = stage;
    weigh(values);
    residuals_ = residuals_at(values);
    slopes_.clear();
    for (const size_t cost : costs_) {
      const double value = std::exchange(values[cost], values[cost] * std::exp(probe_step));
      Vector& slope = slopes_.emplace_back(residuals_at(values));
      values[cost] = value;
      for (size_t i = 0; i < slope.size(); ++i) slope[i] = (slope[i] - residuals_[i]) / probe_step;
      for (size_t i = 0; i < weights_.size(); ++i) {
        if (std::abs(slope[i]) > steepest * std::sqrt(weights_[i]) + probe_step) std::ranges::fill(slope, 0);
      }
    }
  }

  void add_to(Matrix& normal, Vector& descent) const {
    for (size_t i = 0; i < costs_.size(); ++i) {
      for (size_t j = 0; j < costs_.size(); ++j) normal[costs_[i]][costs_[j]] += dot(slopes_[i], slopes_[j]);
      descent[costs_[i]] -= dot(slopes_[i], residuals_);
    }
  }

  void try_values(const Values& values) { residuals_ = residuals_at(values); }
  // At the values last tried.
  [[nodiscard]] double loss() const { return dot(residuals_, residuals_); }

 private:
  // A candidate could win if it is close to the fastest, or if the models believe so. The weights add up to 1.
  void weigh(const Values& values) {
    estimates_.assign(sample_.timings.size(), INFINITY);
    weights_.assign(estimates_.size(), 0);
    models_.estimate(values, sample_, estimates_);
    const double lowest = std::ranges::min(estimates_);
    double total = 0;
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (!std::isnormal(estimates_[i])) continue;
      total += weights_[i] =
          std::pow(std::max(fastest_ / sample_.timings[i].us, lowest / estimates_[i]), stage_.contention);
    }
    for (double& weight : weights_) weight = weight > 0 ? weight / total : 0;
  }

  // A candidate that these costs no longer offer keeps its estimate.
  [[nodiscard]] Vector residuals_at(const Values& values) const {
    Vector us = estimates_;
    models_.estimate(values, sample_, us);
    Vector residuals = errors_of(us);
    add_regrets(us, residuals);
    return residuals;
  }

  [[nodiscard]] Vector errors_of(const Vector& us) const {
    Vector errors(us.size());
    for (size_t i = 0; i < us.size(); ++i) errors[i] = weights_[i] > 0 ? std::log(us[i] / sample_.timings[i].us) : 0;
    const double forgiven = (1 - stage_.shared_weight) * dot(errors, weights_);
    for (size_t i = 0; i < us.size(); ++i) {
      errors[i] =
          std::sqrt(weights_[i]) * stage_.outlier_error * std::asinh((errors[i] - forgiven) / stage_.outlier_error);
    }
    return errors;
  }

  // Their squares add up to the mean regret of a choice that is a little random, and so is smooth in the costs.
  void add_regrets(const Vector& us, Vector& residuals) const {
    const double lowest = std::ranges::min(us);
    Vector odds(us.size());
    for (size_t i = 0; i < us.size(); ++i) odds[i] = weights_[i] > 0 ? std::pow(lowest / us[i], 1 / doubt) : 0;
    const double total = std::accumulate(odds.begin(), odds.end(), 0.0);
    for (size_t i = 0; i < us.size(); ++i) {
      const double regret = std::log(sample_.timings[i].us / fastest_);
      residuals.push_back(odds[i] > 0 ? std::sqrt(stage_.regret_weight * regret * odds[i] / total) : 0);
    }
  }

  const Models& models_;
  const Sample& sample_;
  double fastest_;
  Stage stage_{};
  std::vector<size_t> costs_;  // those that it depends on
  Vector estimates_, weights_, residuals_;
  Matrix slopes_;  // of the residuals, for each of the costs
};

class Fit {
 public:
  Fit(const Models& models, const std::vector<std::string>& globs, const std::vector<Sample>& samples)
      : starts_(models.values()), changes_(starts_.size()) {
    std::vector<size_t> free;
    for (size_t cost = 0; cost < starts_.size(); ++cost) {
      const std::string& name = models.names()[cost];
      const auto matches = [&](const std::string& glob) { return fnmatch(glob.c_str(), name.c_str(), 0) == 0; };
      if (std::ranges::any_of(globs, matches)) free.push_back(cost);
    }
    for (const Sample& sample : samples) {
      if (!sample.is_held_out()) errors_.emplace_back(models, sample);
    }
    on_all_cores([&](Errors& errors) { errors.find_costs(starts_, free); });
  }

  [[nodiscard]] Values values() const { return values_at(changes_); }

  void begin(const Stage& stage) {
    stage_ = stage;
    starts_ = values();
    std::ranges::fill(changes_, 0);
    damping_ = 10 * stage.pull;
  }

  // Returns the share of the loss that the round removed.
  double improve() {
    const Values present = values();
    on_all_cores([&](Errors& errors) { errors.linearise(present, stage_); });
    Matrix normal(changes_.size(), Vector(changes_.size()));
    Vector descent(changes_.size());
    for (const Errors& errors : errors_) errors.add_to(normal, descent);
    for (size_t i = 0; i < descent.size(); ++i) descent[i] -= stage_.pull * changes_[i];

    const double before = loss(changes_);
    for (size_t tries = 0; tries < most_tries; ++tries, damping_ *= 4) {
      Matrix damped = normal;
      for (size_t i = 0; i < damped.size(); ++i) damped[i][i] += stage_.pull + damping_;
      Vector tried = solve(damped, descent);
      for (size_t i = 0; i < tried.size(); ++i)
        tried[i] = changes_[i] + std::clamp(tried[i], -longest_step, longest_step);
      const Values moved = values_at(tried);
      on_all_cores([&](Errors& errors) { errors.try_values(moved); });
      if (const double after = loss(tried); after < before) {
        changes_ = tried;
        damping_ = std::max(damping_ / 4, stage_.pull / 10);
        return 1 - after / before;
      }
    }
    return 0;
  }

 private:
  template <class Body>
  void on_all_cores(const Body& body) {
    std::atomic<size_t> next = 0;
    std::vector<std::future<void>> workers(std::clamp(std::thread::hardware_concurrency(), 1U, 16U));
    for (std::future<void>& worker : workers) {
      worker = std::async(std::launch::async, [&] {
        for (size_t i = next++; i < errors_.size(); i = next++) body(errors_[i]);
      });
    }
    for (std::future<void>& worker : workers) worker.get();
  }

  [[nodiscard]] Values values_at(const Vector& changes) const {
    Values values = starts_;
    for (size_t i = 0; i < values.size(); ++i) values[i] *= std::exp(changes[i]);
    return values;
  }

  [[nodiscard]] double loss(const Vector& changes) const {
    double sum = stage_.pull * dot(changes, changes);
    for (const Errors& errors : errors_) sum += errors.loss();
    return sum;
  }

  Values starts_;
  Vector changes_;  // the logarithms of the factors on them
  std::vector<Errors> errors_;
  Stage stage_{};
  double damping_ = 0;
};

}  // namespace

Values fit(const Models& models, const std::vector<std::string>& globs, const std::vector<Sample>& samples,
           const Progress& progress) {
  Fit state(models, globs, samples);
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    state.begin(stages.at(stage));
    for (size_t round = 0; round < most_rounds; ++round) {
      progress(stage * most_rounds + round, stages.size() * most_rounds);
      if (state.improve() < least_gain) break;
    }
  }

  const Values starts = models.values();
  Values values = state.values();
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] == starts[i]) continue;
    const std::string digits = core::formatted("{:.4g}", std::clamp(values[i], 1e-9, 1e9));
    values[i] = core::parse_number<double>(digits).value_or(starts[i]);
  }
  return values;
}

}  // namespace kreg::fitting
