// Random choices that follow from the seed alone: the standard's distributions differ between libraries.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace kreg::test {

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  // Both ends included.
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(bits() % (high - low + 1)); }
  bool one_in(int64_t chances) { return between(1, chances) == 1; }

  template <class Choice>
  Choice pick(std::initializer_list<Choice> choices) {
    return choices.begin()[bits() % choices.size()];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace kreg::test
