// Writes tuning files.
#pragma once

#include "src/registry/tuning.hpp"

namespace kreg::core {

// Takes constant time on average, however many winners the file holds.
void store_winner(const std::string& path, const kreg_problem& problem, const kreg_device& device,
                  const Winner& winner);

// Leaves one table for each model and one row for each problem. Creates the file if it is absent.
void merge_winners(const std::string& path);

}  // namespace kreg::core
