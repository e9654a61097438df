// Which terms a convolution in two axes adds up in each output, from its definition.
#pragma once

#include <array>
#include <map>
#include <set>

#include "trial.hpp"

namespace kreg::test {

class Terms {
 public:
  explicit Terms(const Problem& problem);

  // Padding makes no term.
  [[nodiscard]] double count(At output) const;
  // Whether one of the output's terms has this element of `a` or `b`.
  [[nodiscard]] bool include(At output, kreg_operand factor, At element) const;

 private:
  // A place has three parts that meet others independently: its image or filter with its channel, its row, its column.
  using Part = std::pair<int64_t, int64_t>;
  using Partners = std::array<std::set<Part>, 2>;  // in a and in b

  static Part part_of(At place, size_t which);
  void meet(size_t which, Part x, Part w, Part y);
  [[nodiscard]] const std::set<Part>& partners(At output, size_t which, kreg_operand factor) const;

  kreg_pass pass_;
  std::array<std::map<Part, Partners>, 3> partners_;  // of each part of an output
};

}  // namespace kreg::test
