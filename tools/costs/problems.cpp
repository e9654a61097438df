#include "costs/problems.hpp"

namespace kreg::fitting {

std::vector<std::string> random_problems() {
  const std::initializer_list<const char*> words{
#include "random_problems.inc"
  };
  return {words.begin(), words.end()};
}

}  // namespace kreg::fitting
