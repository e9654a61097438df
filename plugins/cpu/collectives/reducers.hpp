// The Combiner of common/exchange/collective.hpp on the CPU, where the reduction is chosen at run time.
#pragma once

#include <kreg/communicator.h>

#include <array>

#include "common/exchange/work.hpp"

namespace kreg::collectives {

class HostCombiner {
 public:
  class PacketSum {
   public:
    explicit PacketSum(const HostCombiner& combiner) : combiner_(combiner) {}

    void add(uint64_t word, uint64_t scalar) {
      words_[count_] = word;
      scalars_[count_++] = scalar;
    }
    [[nodiscard]] uint64_t finish(int ranks) const;

   private:
    const HostCombiner& combiner_;
    std::array<uint64_t, max_ranks> words_;
    std::array<uint64_t, max_ranks> scalars_;
    int count_ = 0;
  };

  explicit HostCombiner(const kreg_call& call);

  [[nodiscard]] bool moves() const { return reduce_ == nullptr; }
  [[nodiscard]] PacketSum start() const { return PacketSum(*this); }
  [[nodiscard]] uint64_t read_scalar(const void* address) const;
  void combine(const Confluence& confluence) const;

  // Reduces the `bytes` at `offset` of every source into `result`.
  using Reduce = void (*)(const Confluence& confluence, int64_t offset, int bytes, std::byte* result);

 private:
  Reduce reduce_;
  size_t element_bytes_;
};

}  // namespace kreg::collectives
