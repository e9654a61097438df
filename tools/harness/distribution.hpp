// Seeded data. Each number depends only on the seed and its place, so any number of threads gives the same bytes.
#pragma once

#include "harness/tensor.hpp"

namespace kreg::harness {

// A counter-based generator: SplitMix64's output at position `counter`.
uint64_t random_bits(uint64_t seed, uint64_t counter);

// `centre` plus a deviation: with probability `density` uniform over [low, high], else zero.
struct Distribution {
  double centre = 0;
  double low = -1;     // at most 0
  double high = 1;     // at least 0
  double quantum = 0;  // if not 0, deviations are its multiples, and 0 comes only from `density`
  double density = 1;
  bool nudged = false;  // each number is stored one bit above or below itself, as only tf32 has room for

  // Of the deviation.
  [[nodiscard]] double mean() const;
  [[nodiscard]] double mean_square() const;
  [[nodiscard]] double peak() const;

  // Two ways to make sums smaller. Each returns false when it can do no more.
  bool narrow();
  bool thin_out();
};

// Fills every slot that the tensor uses, and poisons its gaps.
void fill(const Tensor& tensor, std::byte* memory, const Distribution& distribution, uint64_t seed, std::byte poison);

}  // namespace kreg::harness
