#include "costs/models.hpp"

#include <algorithm>
#include <cmath>

namespace kreg::fitting {

Models::Models(const Registry& registry, const kreg_device& device) {
  kreg_costs* costs = nullptr;
  check(kreg_costs_open(registry.handle(), &device, &costs));
  costs_.reset(costs);
  while (const char* name = kreg_costs_name(costs, names_.size())) names_.emplace_back(name);
  for (size_t i = 0; i < names_.size(); ++i) {
    if (names_[i].ends_with(".shortlist")) shortlists_.push_back(i);
  }
}

Values Models::values() const {
  const double* first = kreg_costs_values(costs_.get());
  return {first, first + names_.size()};
}

void Models::estimate(Values values, const Sample& sample, std::span<double> us) const {
  // Otherwise a timed variant would drop out of sight whenever a cost moves it down the list.
  for (const size_t shortlist : shortlists_) values[shortlist] = 1e6;
  auto note = [&](const kreg_candidate& candidate) {
    for (size_t i = 0; i < us.size(); ++i) {
      const Timing& timing = sample.timings[i];
      if (timing.variant == candidate.variant && timing.kernel == candidate.kernel) us[i] = candidate.estimated_us;
    }
  };
  const auto visit = [](void* context, const char* /*plugin*/, const kreg_candidate* candidate) {
    (*static_cast<decltype(note)*>(context))(*candidate);
  };
  check(kreg_costs_estimate(costs_.get(), values.data(), &sample.problem(), &sample.device, visit, &note));
}

double Models::regret(const Values& values, const Sample& sample) const {
  std::vector<double> us(sample.timings.size(), INFINITY);
  estimate(values, sample, us);
  const auto lowest = std::ranges::min_element(us);
  if (std::isinf(*lowest)) return NAN;
  return sample.timings[lowest - us.begin()].us / std::ranges::min_element(sample.timings, {}, &Timing::us)->us;
}

void Models::store(const std::string& path, const Values* values) const {
  check(kreg_costs_store(costs_.get(), values != nullptr ? values->data() : nullptr, path.c_str()));
}

}  // namespace kreg::fitting
