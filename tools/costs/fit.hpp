// Fits costs to measured times: see docs/costs.md.
#pragma once

#include <functional>

#include "costs/models.hpp"

namespace kreg::fitting {

using Progress = std::function<void(size_t rounds_done, size_t most_rounds)>;

// Starts from the models' values, and changes only those whose names match a glob. It passes over the samples that are
// held out. The result has four digits, and does not depend on the number of threads.
Values fit(const Models& models, const std::vector<std::string>& globs, const std::vector<Sample>& samples,
           const Progress& progress);

}  // namespace kreg::fitting
