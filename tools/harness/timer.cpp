#include "harness/timer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kreg::harness {
namespace {

// Long enough to drown the few microseconds between graphs, short enough that all sides meet the same clocks.
constexpr double burst_us = 1500;
// A side that takes longer than this over all the copies is too slow for the cache to matter, and need not visit all.
constexpr double longest_burst_us = 20000;
constexpr size_t most_copies = 2048;  // recording a longer graph takes longer than measuring it
constexpr double fewest_rounds = 3;
constexpr double most_rounds = 1000;

size_t round_up(size_t value, size_t multiple) { return (value + multiple - 1) / multiple * multiple; }

size_t calls_per_burst(double call_us, size_t copies) {
  call_us = std::max(call_us, 1.0);
  const auto calls_in = [&](double us) { return static_cast<size_t>(std::max(1.0, us / call_us)); };
  return std::min(round_up(calls_in(burst_us), copies), calls_in(longest_burst_us));
}

}  // namespace

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values.at((values.size() - 1) / 2) + values.at(values.size() / 2)) / 2;
}

Timer::Timer(Rig& rig)
    : rig_(rig), machine_(*rig.machine), copies_(machine_, Side::device), workspace_(machine_, Side::device) {}

void Timer::load(const Problem& problem) {
  Stage& stage = rig_.stage;
  stage.place(problem);
  stage.load(make_recipe(problem, Data::timing));

  // Pointers are aligned as an allocator's are, unless the problem promises less than usual.
  const size_t grain = std::max<size_t>(Machine::allocation_alignment, problem.align);
  std::array<size_t, operand_count> offsets{};
  size_t stride = 0;
  for (const StagedOperand& operand : stage) {
    if (operand.tensor.bytes() == 0) continue;
    offsets.at(operand.which) = stride + (problem.align < Problem{}.align ? alignment_of(problem, operand.tensor) : 0);
    stride = round_up(offsets.at(operand.which) + operand.tensor.bytes(), grain);
  }
  const size_t count =
      std::min(2 * static_cast<size_t>(rig_.device.l2_bytes) / std::max(stride, grain) + 1, most_copies);
  std::byte* first = copies_.reserve(count * stride + grain);
  first += -reinterpret_cast<uintptr_t>(first) % grain;

  for (const StagedOperand& operand : stage) {
    if (!operand.is_output())
      machine_.copy(first + offsets.at(operand.which), operand.buffer.data(), operand.tensor.bytes());
  }
  for (size_t done = 1; done < count; done *= 2)
    machine_.copy(first + done * stride, first, std::min(done, count - done) * stride);
  machine_.synchronize();

  rotation_.clear();
  for (size_t copy = 0; copy < count; ++copy) {
    std::array<std::byte*, operand_count> pointers{};
    for (const StagedOperand& operand : stage) {
      if (operand.tensor.bytes() != 0) pointers.at(operand.which) = first + copy * stride + offsets.at(operand.which);
    }
    rotation_.push_back(to_operands(pointers));
  }
}

std::vector<double> Timer::measure(std::span<Contender* const> sides, double seconds) {
  reserve_workspace(sides);
  std::vector<double> probes;
  for (Contender* side : sides) probes.push_back(probe(*side));
  return take_turns(sides, probes, seconds);
}

Contender* Timer::fastest(std::span<Contender> contenders) {
  std::vector<Contender*> all;
  std::vector<double> all_probes;
  for (Contender& contender : contenders) all.push_back(&contender);
  reserve_workspace(all);
  double best = INFINITY;
  for (Contender* contender : all) best = std::fmin(best, all_probes.emplace_back(probe(*contender)));

  // A single call is timed with its launch, so only a wide gap rules a contender out. For a slow call it is enough.
  const double cutoff = best > longest_burst_us ? best : 1.5 * best + 20;
  std::vector<Contender*> finalists;
  std::vector<double> times;
  for (size_t i = 0; i < all.size(); ++i) {
    if (all_probes[i] <= cutoff) {
      finalists.push_back(all[i]);
      times.push_back(all_probes[i]);
    }
  }
  if (finalists.size() > 1) times = take_turns(finalists, times, 0);
  best =
      std::accumulate(times.begin(), times.end(), double{INFINITY}, [](double a, double b) { return std::fmin(a, b); });
  const auto winner = std::find(times.begin(), times.end(), best);
  return winner == times.end() ? nullptr : finalists.at(winner - times.begin());
}

// All at once, because a graph holds the address.
void Timer::reserve_workspace(std::span<Contender* const> sides) {
  for (Contender* side : sides) {
    if (side->failure.empty()) rig_.attempt(*side, [&] { workspace_.reserve(side->plan->workspace_bytes()); });
  }
}

// The first call may still load code; the second tells roughly how long one takes.
double Timer::probe(Contender& side) {
  double us = NAN;
  rig_.attempt(side, [&] {
    const Work call = [&] { enqueue(*side.plan, 1); };
    us = machine_.time(std::array{call, call}).back();
  });
  return us;
}

std::vector<double> Timer::take_turns(std::span<Contender* const> sides, std::span<const double> probes,
                                      double seconds) {
  struct Runner {
    size_t side;
    size_t calls;
    Work burst;
    std::vector<double> times;
  };
  std::vector<Runner> runners;
  double round_us = 0;
  for (size_t i = 0; i < sides.size(); ++i) {
    rig_.attempt(*sides[i], [&] {
      const size_t calls = calls_per_burst(probes[i], rotation_.size());
      const Work burst = machine_.record([this, side = sides[i], calls] { enqueue(*side->plan, calls); });
      // A fault in a replay shows here, where it has one suspect.
      round_us += machine_.time(std::array{burst}).back();
      runners.push_back({i, calls, burst, {}});
    });
  }
  std::vector<double> medians(sides.size(), NAN);
  if (runners.empty()) return medians;

  const auto rounds =
      static_cast<size_t>(std::clamp(1e6 * seconds / std::max(round_us, 1.0), fewest_rounds, most_rounds));
  std::vector<Runner*> order;
  std::vector<Work> bursts;
  for (size_t round = 0; round < rounds; ++round) {
    for (size_t turn = 0; turn < runners.size(); ++turn) {
      order.push_back(&runners[round % 2 == 0 ? turn : runners.size() - 1 - turn]);
      bursts.push_back(order.back()->burst);
    }
  }
  const Watchdog::Watch watch(rig_.watchdog, sides[runners.front().side]->name);
  const std::vector<double> times = machine_.time(bursts);
  for (size_t i = 0; i < times.size(); ++i) order[i]->times.push_back(times[i] / static_cast<double>(order[i]->calls));
  for (const Runner& runner : runners) medians[runner.side] = median(runner.times);
  return medians;
}

void Timer::enqueue(const Plan& plan, size_t calls) {
  for (size_t call = 0; call < calls; ++call) {
    plan.run(rotation_[next_++ % rotation_.size()], {workspace_.data(), plan.workspace_bytes()}, machine_.stream());
  }
}

}  // namespace kreg::harness
