// Remembers which of a peer's candidates were far behind the best on earlier problems. Some of cuDNN's engines take
// seconds a call, so even one call of each on every row would take minutes.
#pragma once

#include <map>

#include "harness/contender.hpp"

namespace kreg::harness {

class Stragglers {
 public:
  // `lag` is a candidate's time over that of the fastest.
  void note(const Problem& problem, const KernelName& name, double lag);
  // The least that it has had on problems of this kind; 1 if it has met none.
  [[nodiscard]] double lag(const Problem& problem, const KernelName& name) const;
  // Whether it has always been far behind, and a call would also take long, given the best time on this problem so far.
  [[nodiscard]] bool is_hopeless(const Problem& problem, const KernelName& name, double best_us) const;

 private:
  std::map<std::string, double> least_lags_;
};

}  // namespace kreg::harness
