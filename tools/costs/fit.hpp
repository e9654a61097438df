// Fits costs to measured times: see docs/costs.md.
#pragma once

#include "costs/models.hpp"

namespace kreg::fitting {

// Changes the costs named in `models`. `pull` weighs each one's squared log change against one problem's squared log
// error.
void fit(Models& models, const std::vector<std::string>& costs, const std::vector<Sample>& samples, double pull);

}  // namespace kreg::fitting
