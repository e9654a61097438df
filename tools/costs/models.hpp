// The plugins' own cost models, with constants that can be set.
#pragma once

#include <kreg/costs.h>

#include <span>

#include "costs/times.hpp"

namespace kreg::fitting {

using Values = std::vector<double>;  // one for each of the models' names

class Models {
 public:
  // The registry must outlive it.
  Models(const Registry& registry, const kreg_device& device);

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  // What the registry plans by, and where that comes from.
  [[nodiscard]] Values values() const;
  [[nodiscard]] std::string origin() const { return kreg_costs_origin(costs_.get()); }

  // Writes an estimate for each timing, but leaves those of candidates that are not offered.
  void estimate(Values values, const Sample& sample, std::span<double> us) const;
  // The time of the timed candidate with the lowest estimate, over that of the fastest. NaN if none is offered.
  [[nodiscard]] double regret(const Values& values, const Sample& sample) const;

  // Without values, only makes sure that the file is there and sound.
  void store(const std::string& path, const Values* values) const;

 private:
  std::unique_ptr<kreg_costs, detail::Closer<kreg_costs_close>> costs_;
  std::vector<std::string> names_;
  std::vector<size_t> shortlists_;  // the costs that say how many of a kernel's variants are offered
};

}  // namespace kreg::fitting
