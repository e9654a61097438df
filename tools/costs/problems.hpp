#pragma once

#include <string>
#include <vector>

namespace kreg::fitting {

// The words of random layers. Their kinds take turns, so that any first part of the list is a fair sample.
std::vector<std::string> random_problems();

}  // namespace kreg::fitting
