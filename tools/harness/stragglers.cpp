#include "harness/stragglers.hpp"

#include <algorithm>
#include <cmath>

namespace kreg::harness {
namespace {

constexpr double hopeless_lag = 5;
constexpr double affordable_call_us = 20000;

// A variant's number may change with the sizes, but its words do not.
std::string key_of(const Problem& p, const KernelName& name) {
  std::string key = name.plugin + " " + name.kernel + " " + name.variant_words;
  for (const int kind : {int{p.op}, int{p.pass}, int{p.type}, int{p.layout}, p.axes, p.groups > 1 ? 1 : 0}) {
    key += " " + std::to_string(kind);
  }
  return key;
}

}  // namespace

void Stragglers::note(const Problem& problem, const KernelName& name, double lag) {
  double& least = least_lags_.try_emplace(key_of(problem, name), lag).first->second;
  least = std::min(least, lag);
}

double Stragglers::lag(const Problem& problem, const KernelName& name) const {
  const auto known = least_lags_.find(key_of(problem, name));
  return known == least_lags_.end() ? 1 : known->second;
}

bool Stragglers::is_hopeless(const Problem& problem, const KernelName& name, double best_us) const {
  const double behind = lag(problem, name);
  return std::isfinite(best_us) && behind > hopeless_lag && behind * best_us > affordable_call_us;
}

}  // namespace kreg::harness
