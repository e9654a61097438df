// Gauss-Newton with step halving, over the logarithms of the costs, which keeps them positive.
#include "costs/fit.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kreg::fitting {
namespace {

using Vector = std::vector<double>;
using Matrix = std::vector<Vector>;

constexpr int most_rounds = 10, most_halvings = 6;
constexpr double least_gain = 0.01;     // of the loss, for another round
constexpr double longest_step = 0.5;    // of one cost's logarithm in a round
constexpr double probe_step = 1e-3;     // for derivatives
constexpr double contention_power = 4;  // a candidate twice as slow as the best weighs a sixteenth
constexpr double shared_weight = 0.3;   // an error that moves all of a problem's candidates alike changes no choice
constexpr double outlier_error = 0.2;   // larger log errors count less than their square

double dot(const Vector& a, const Vector& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

// Of a positive definite system, which needs no pivoting.
Vector solve(Matrix a, Vector b) {
  for (size_t pivot = 0; pivot < b.size(); ++pivot) {
    for (size_t row = 0; row < b.size(); ++row) {
      if (row == pivot) continue;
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
  // A candidate could win if it is close to the fastest, or if the models believe so.
  Errors(const Models& models, const Sample& sample)
      : sample_(sample), estimates_(sample.timings.size(), INFINITY), weights_(estimates_.size()) {
    models.estimate(sample, estimates_);
    const double fastest = std::ranges::min(sample.timings, {}, &Timing::us).us;
    const double lowest = std::ranges::min(estimates_);
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (std::isinf(estimates_[i])) continue;
      weights_[i] = std::pow(std::max(fastest / sample.timings[i].us, lowest / estimates_[i]), contention_power);
      total_weight_ += weights_[i];
    }
  }

  // A candidate that the present costs no longer offer keeps its estimate.
  void append(const Models& models, Vector& residuals) const {
    Vector errors = estimates_;
    models.estimate(sample_, errors);
    for (size_t i = 0; i < errors.size(); ++i)
      errors[i] = weights_[i] > 0 ? std::log(errors[i] / sample_.timings[i].us) : 0;
    const double shared = dot(errors, weights_) / total_weight_;
    for (size_t i = 0; i < errors.size(); ++i) {
      if (weights_[i] == 0) continue;
      const double error = errors[i] - (1 - shared_weight) * shared;
      residuals.push_back(std::sqrt(weights_[i] / total_weight_) * outlier_error * std::asinh(error / outlier_error));
    }
  }

 private:
  const Sample& sample_;
  Vector estimates_, weights_;
  double total_weight_ = 0;
};

class Fit {
 public:
  Fit(Models& models, const std::vector<std::string>& costs, const std::vector<Sample>& samples, double pull)
      : models_(models), costs_(costs), samples_(samples), pull_(pull), changes_(costs.size()) {
    for (const std::string& cost : costs) starts_.push_back(models.get(cost));
  }

  // Returns the share of the loss that the round removed.
  double improve() {
    errors_.clear();
    for (const Sample& sample : samples_) errors_.emplace_back(models_, sample);
    const Vector residuals = residuals_at(changes_);
    const double before = loss(residuals, changes_);
    Vector step = newton_step(residuals);
    for (int halvings = 0; halvings <= most_halvings; ++halvings) {
      Vector tried = changes_;
      for (size_t i = 0; i < step.size(); ++i) {
        tried[i] += std::clamp(step[i], -longest_step, longest_step);
        step[i] /= 2;
      }
      if (const double after = loss(residuals_at(tried), tried); after < before) {
        changes_ = tried;
        return 1 - after / before;
      }
    }
    apply(changes_);
    return 0;
  }

 private:
  void apply(const Vector& changes) {
    for (size_t i = 0; i < costs_.size(); ++i) models_.set(costs_[i], starts_[i] * std::exp(changes[i]));
  }

  Vector residuals_at(const Vector& changes) {
    apply(changes);
    Vector residuals;
    for (const Errors& errors : errors_) errors.append(models_, residuals);
    return residuals;
  }

  [[nodiscard]] double loss(const Vector& residuals, const Vector& changes) const {
    return dot(residuals, residuals) + pull_ * dot(changes, changes);
  }

  Vector newton_step(const Vector& residuals) {
    const size_t count = costs_.size();
    Matrix slopes, normal(count, Vector(count));
    Vector descent(count);
    for (size_t i = 0; i < count; ++i) {
      Vector probed = changes_;
      probed[i] += probe_step;
      Vector& slope = slopes.emplace_back(residuals_at(probed));
      for (size_t row = 0; row < slope.size(); ++row) slope[row] = (slope[row] - residuals[row]) / probe_step;
      for (size_t j = 0; j <= i; ++j) normal[i][j] = normal[j][i] = dot(slope, slopes[j]);
      normal[i][i] += pull_;
      descent[i] = -dot(slope, residuals) - pull_ * changes_[i];
    }
    return solve(normal, descent);
  }

  Models& models_;
  const std::vector<std::string>& costs_;
  const std::vector<Sample>& samples_;
  double pull_;
  Vector starts_, changes_;  // the costs, and the logarithms of the factors on them
  std::vector<Errors> errors_;
};

}  // namespace

void fit(Models& models, const std::vector<std::string>& costs, const std::vector<Sample>& samples, double pull) {
  Fit state(models, costs, samples, pull);
  for (int round = 0; round < most_rounds; ++round) {
    if (state.improve() < least_gain) return;
  }
}

}  // namespace kreg::fitting
