// Times plans as docs/command-line.md describes: out of cache, in graphs, taking turns.
#pragma once

#include <span>

#include "harness/rig.hpp"

namespace kreg::harness {

class Timer {
 public:
  explicit Timer(Rig& rig);

  // Lays out enough copies of a resolved problem's operands that a call finds none of its data in the L2 cache.
  void load(const Problem& problem);

  // The median microseconds of a call for each side, measured in turns over about `seconds` in all, or in three
  // calls each if they are slow. A side that fails gets NaN, and its failure is set.
  std::vector<double> measure(std::span<Contender* const> sides, double seconds);

  // The fastest by a brief measurement; null if none runs.
  Contender* fastest(std::span<Contender> contenders);

 private:
  void reserve_workspace(std::span<Contender* const> sides);
  double probe(Contender& side);
  std::vector<double> take_turns(std::span<Contender* const> sides, std::span<const double> probes, double seconds);
  void enqueue(const Plan& plan, size_t calls);

  Rig& rig_;
  Machine& machine_;
  Block copies_;
  Block workspace_;
  std::vector<Operands> rotation_;
  size_t next_ = 0;
};

double median(std::vector<double> values);

}  // namespace kreg::harness
