// The plugins' own cost models, with constants that can be set.
#pragma once

#include <kreg/plugin.h>

#include <kreg/kreg.hpp>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace kreg::fitting {

struct Timing {
  std::string plugin, kernel;
  int64_t variant;
  double us;
};

// The measured candidates of one problem.
struct Sample {
  Problem problem;
  kreg_device device;
  std::vector<Timing> timings;
};

class Models {
 public:
  // Of plugins that export kreg_named_costs. They stay loaded.
  explicit Models(const std::vector<std::string>& libraries);

  void set(const std::string& cost, double value);
  [[nodiscard]] double get(const std::string& cost) const { return *places_of(cost).front(); }

  // Writes an estimate for each timing, but leaves those of candidates that are not offered.
  void estimate(const Sample& sample, std::span<double> us) const;

 private:
  [[nodiscard]] const std::vector<double*>& places_of(const std::string& cost) const;

  std::vector<const kreg_plugin*> plugins_;
  std::map<std::string, std::vector<double*>> places_;
};

}  // namespace kreg::fitting
