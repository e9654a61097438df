// Times plans as docs/command-line.md describes: out of cache, in graphs, apart, and taking turns.
#pragma once

#include <map>
#include <span>

#include "harness/rotation.hpp"
#include "harness/stragglers.hpp"

namespace kreg::harness {

enum class Spacing {
  apart,  // a foreign kernel follows each call, as in a model, and its own time is taken off
  chain,  // back to back, so that a call may overlap the one before
};

class Timer {
 public:
  explicit Timer(Rig& rig, Spacing spacing = Spacing::apart);

  // Lays out the operands of a resolved problem.
  void load(const Problem& problem);
  // The same for the sides that have a stand-in.
  void load_stand_in(const Problem& problem) { stand_in_rotation_.load(problem); }

  // The median microseconds of a call for each side, measured in turns over about `seconds` in all, and in at least
  // three. A slow side that is far behind another gets one call. One that fails gets NaN, and its failure is set.
  std::vector<double> measure(std::span<Contender* const> sides, double seconds);

  // As `measure`, but in about a millisecond for each side. One that is far behind another gets a single call.
  std::vector<double> skim(std::span<Contender* const> sides);

  // The fastest by a brief measurement; null if none runs.
  Contender* fastest(std::span<Contender> contenders);

 private:
  struct Entrant {
    Contender* side;
    double us;  // of a call, by the latest measurement; NaN once it has failed
  };

  void reserve_workspace(std::span<Contender* const> sides);
  void release_large_workspace();
  double probe(Contender& side);
  std::vector<Entrant> probe_hopefuls(std::vector<Contender*> sides);
  void take_turns(std::span<Entrant> entrants, double seconds, size_t most_calls);
  Work record_calls(const Contender& side, size_t calls);
  double time_last(std::span<const Work> items);
  double skim_overhead_us(size_t calls);
  double foreign_kernel_us();
  Rotation& rotation_of(const Contender& side) { return side.has_stand_in ? stand_in_rotation_ : rotation_; }
  void call(const Contender& side);

  Rig& rig_;
  Machine& machine_;
  Spacing spacing_;
  Work foreign_kernel_;   // empty if nothing stands between calls
  Work foreign_kernels_;  // a graph of it alone
  Work cache_flush_;
  std::map<size_t, double> skim_overheads_;  // by the number of calls
  Problem problem_;
  Rotation rotation_;
  Rotation stand_in_rotation_;
  Block workspace_;
  Stragglers stragglers_;
};

double median(std::vector<double> values);

}  // namespace kreg::harness
