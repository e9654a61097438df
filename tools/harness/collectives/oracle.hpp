// Seeded inputs for a collective, and the bits that it must give. Shares no code with any provider.
#pragma once

#include <kreg/kreg.hpp>
#include <span>

namespace kreg::harness {

constexpr bool is_collective(const Problem& problem) {
  return problem.op >= KREG_OP_ALL_REDUCE && problem.op <= KREG_OP_SENDRECV;
}

class CollectiveOracle {
 public:
  // `problem` is resolved. In sendrecv, each rank sends to the next.
  explicit CollectiveOracle(const Problem& problem, uint64_t seed = 0);

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] size_t element_bytes() const { return element_bytes_; }

  // A rank's input is this, repeated. The period is prime, so data from a wrong place does not match.
  [[nodiscard]] std::span<const std::byte> input_period(int rank) const { return inputs_[rank]; }
  // One element in the low bytes: the problem's scalar times 1, 2 or 3, by rank.
  [[nodiscard]] uint64_t scalar(int rank) const;
  [[nodiscard]] bool receives(int rank) const { return problem_.op != KREG_OP_REDUCE || rank == problem_.root; }

  // Both say what is wrong, or nothing.
  [[nodiscard]] std::string judge_input(int rank, const std::byte* got) const;
  [[nodiscard]] std::string judge_output(int rank, const std::byte* got) const;

 private:
  using Period = std::vector<std::byte>;

  [[nodiscard]] uint64_t element(const std::byte* memory, size_t index) const;
  [[nodiscard]] uint64_t reduce_integers(size_t index) const;
  [[nodiscard]] uint64_t reduce_floats(size_t index) const;
  // Elements [first, first + count) of `got` against the period, from its element `phase` on.
  [[nodiscard]] std::string judge(const std::byte* got, size_t first, size_t count, const Period& period,
                                  size_t phase) const;

  Problem problem_;
  size_t element_bytes_;
  size_t input_elements_;
  std::vector<Period> inputs_;
  Period reduced_;
};

}  // namespace kreg::harness
