#include "harness/timer.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <utility>

#include "harness/stopwatch.hpp"

namespace kreg::harness {
namespace {

// Long enough to drown the few microseconds between graphs, short enough that all sides meet the same clocks.
constexpr double burst_us = 1500;
// A side that takes longer than this over all the copies is too slow for the cache to matter, and need not visit all.
constexpr double longest_burst_us = 20000;
constexpr double fewest_rounds = 3;
constexpr double most_rounds = 1000;
constexpr double far_behind = 4;
constexpr double shortest_us = 0.01;  // what noise may leave of a call, once the foreign kernel's time is off

// A search for the fastest goes from single calls, to short graphs, to whole bursts of the best few.
constexpr size_t calls_per_heat = 16;
constexpr size_t most_finalists = 4;

// A skim goes from single calls, which are timed with their launch, to a short graph, which the closest sides replay.
constexpr double skim_us = 120, most_skimmed_calls = 8;
constexpr double skimmed_within = 1.3, cold_start_us = 4, enqueuing_us = 10;
constexpr std::array replayed_within{1.2, 1.06};

constexpr size_t foreign_kernels_per_graph = 200;
constexpr size_t foreign_kernel_replays = 9;
constexpr size_t largest_kept_workspace = size_t{512} << 20;

double fastest_of(double first_us, double second_us) { return std::fmin(first_us, second_us); }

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

Timer::Timer(Rig& rig, Spacing spacing)
    : rig_(rig),
      machine_(*rig.machine),
      spacing_(spacing),
      rotation_(rig),
      stand_in_rotation_(rig),
      workspace_(machine_, Side::device) {}

void Timer::load(const Problem& problem) {
  // Not at construction, which commands that time nothing go through too.
  if (spacing_ == Spacing::apart && !foreign_kernel_) {
    foreign_kernel_ = machine_.foreign_kernel();
    if (foreign_kernel_) foreign_kernel_();  // loads its code outside any graph
  }
  problem_ = problem;
  rotation_.load(problem);
}

std::vector<double> Timer::measure(std::span<Contender* const> sides, double seconds) {
  reserve_workspace(sides);
  std::vector<double> times;
  double best = INFINITY;
  for (Contender* side : sides) best = std::fmin(best, times.emplace_back(probe(*side)));

  std::vector<size_t> places;
  std::vector<Entrant> entrants;
  for (size_t i = 0; i < sides.size(); ++i) {
    if (times[i] > std::max(longest_burst_us, far_behind * best)) continue;
    places.push_back(i);
    entrants.push_back({sides[i], times[i]});
  }
  take_turns(entrants, seconds, SIZE_MAX);
  for (size_t i = 0; i < places.size(); ++i) times[places[i]] = entrants[i].us;
  release_large_workspace();
  return times;
}

// A short graph cannot visit all the copies, so a flush empties the cache before it. That also lets the host get ahead.
std::vector<double> Timer::skim(std::span<Contender* const> sides) {
  if (!cache_flush_) cache_flush_ = machine_.cache_flush(2 * static_cast<size_t>(rig_.device.l2_bytes));
  reserve_workspace(sides);
  std::vector<double> times(sides.size(), NAN);
  const auto best = [&] { return std::reduce(times.begin(), times.end(), HUGE_VAL, fastest_of); };
  for (size_t i = 0; i < sides.size(); ++i) {
    const Work once = [&] { call(*sides[i]); };
    rig_.attempt(*sides[i], [&] { times[i] = time_last(std::array{cache_flush_, once}); });
  }

  const double far_us = skimmed_within * best() + cold_start_us;
  const auto calls = static_cast<size_t>(std::clamp(skim_us / best(), 1.0, most_skimmed_calls));
  const double overhead_us = skim_overhead_us(calls);
  std::vector<Work> graphs(sides.size());
  const auto replay = [&](size_t i) {
    const Work reload_code = [&] {
      rotation_.turn_to(0);
      if (calls > 1) call(*sides[i]);
      if (foreign_kernel_) foreign_kernel_();
    };
    const double us = time_last(std::array{cache_flush_, reload_code, graphs[i]});
    times[i] = std::fmin(times[i], std::max((us - overhead_us) / static_cast<double>(calls), shortest_us));
  };
  std::vector<double> launches_us;  // what a single call took more than one of a graph
  for (size_t i = 0; i < sides.size(); ++i) {
    if (!(times[i] < far_us)) continue;
    rig_.attempt(*sides[i], [&] {
      const double single_us = std::exchange(times[i], NAN);
      rotation_.turn_to(1);
      graphs[i] = record_calls(*sides[i], calls);
      replay(i);
      launches_us.push_back(single_us - times[i]);
    });
  }
  const double launch_us = launches_us.empty() ? 0 : median(launches_us);
  for (size_t i = 0; i < sides.size(); ++i) times[i] -= graphs[i] ? 0 : launch_us;
  for (const double within : replayed_within) {
    const double close_us = within * best();
    for (size_t i = 0; i < sides.size(); ++i) {
      if (graphs[i] && times[i] < close_us) rig_.attempt(*sides[i], [&] { replay(i); });
    }
  }
  release_large_workspace();
  return times;
}

Contender* Timer::fastest(std::span<Contender> contenders) {
  std::vector<Contender*> sides;
  for (Contender& contender : contenders) sides.push_back(&contender);
  reserve_workspace(sides);
  std::vector<Entrant> field = probe_hopefuls(sides);

  // Sorts the field, and says whether there is anything left to decide.
  const auto keep_within = [&field](double factor, double margin_us, size_t most) {
    std::erase_if(field, [](const Entrant& entrant) { return std::isnan(entrant.us); });
    std::stable_sort(field.begin(), field.end(), [](const Entrant& a, const Entrant& b) { return a.us < b.us; });
    while (field.size() > most || (field.size() > 1 && field.back().us > factor * field.front().us + margin_us)) {
      field.pop_back();
    }
    return field.size() > 1 && field.front().us < longest_burst_us;
  };
  // A single call is timed with its launch, so only a wide gap rules a contender out.
  if (keep_within(1.5, 20, SIZE_MAX)) take_turns(field, 0, calls_per_heat);
  if (keep_within(1.1, 0.5, most_finalists)) take_turns(field, 0, SIZE_MAX);
  keep_within(1, 0, 1);
  release_large_workspace();
  return field.empty() ? nullptr : field.front().side;
}

// All at once, because a graph holds the address. The largest first, because a failure loses what was reserved.
void Timer::reserve_workspace(std::span<Contender* const> sides) {
  std::vector<Contender*> standing(sides.begin(), sides.end());
  std::erase_if(standing, [](const Contender* side) { return !side->failure.empty(); });
  std::sort(standing.begin(), standing.end(), [](const Contender* a, const Contender* b) {
    return a->plan->workspace_bytes() > b->plan->workspace_bytes();
  });
  for (Contender* side : standing) rig_.attempt(*side, [&] { workspace_.reserve(side->plan->workspace_bytes()); });
}

// An FFT engine takes gigabytes, which other processes on the device may need.
void Timer::release_large_workspace() {
  if (workspace_.capacity() > largest_kept_workspace) workspace_.release();
}

// Roughly how long a call takes. The first may load code, so it counts only if it is slow and the host was not why.
double Timer::probe(Contender& side) {
  double us = NAN;
  rig_.attempt(side, [&] {
    double host_us = 0;
    const Work once = [&] {
      const Stopwatch enqueuing;
      call(side);
      host_us = enqueuing.us();
    };
    const double first_us = machine_.time(std::array{once}).back();
    us = first_us - host_us;
    if (us > longest_burst_us && host_us < us / 20) return;
    // The least of a few, since a short call's time is mostly the host's, and the host may be busy.
    const std::vector<double> times = machine_.time(std::vector(us < burst_us ? 3 : 1, once));
    us = *std::min_element(times.begin(), times.end());
  });
  return us;
}

// Those that did well before go first, and so set the time by which the others are hopeless.
std::vector<Timer::Entrant> Timer::probe_hopefuls(std::vector<Contender*> sides) {
  std::stable_sort(sides.begin(), sides.end(), [this](const Contender* a, const Contender* b) {
    return stragglers_.lag(problem_, a->name) < stragglers_.lag(problem_, b->name);
  });
  std::vector<Entrant> field;
  double best = INFINITY;
  for (Contender* side : sides) {
    if (stragglers_.is_hopeless(problem_, side->name, best)) continue;
    const double us = probe(*side);
    if (std::isnan(us)) continue;
    field.push_back({side, us});
    best = std::min(best, us);
  }
  for (const Entrant& entrant : field) stragglers_.note(problem_, entrant.side->name, entrant.us / best);
  return field;
}

void Timer::take_turns(std::span<Entrant> entrants, double seconds, size_t most_calls) {
  struct Runner {
    Entrant* entrant;
    size_t calls;
    Work burst;
    std::vector<double> times;
  };
  std::vector<Runner> runners;
  double round_us = 0;
  for (Entrant& entrant : entrants) {
    rig_.attempt(*entrant.side, [&] {
      const size_t calls = std::min(calls_per_burst(entrant.us, rotation_of(*entrant.side).size()), most_calls);
      const Work burst = record_calls(*entrant.side, calls);
      // A fault in a replay shows here, where it has one suspect.
      round_us += machine_.time(std::array{burst}).back();
      runners.push_back({&entrant, calls, burst, {}});
    });
    entrant.us = NAN;
  }
  if (runners.empty()) return;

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
  const Watchdog::Watch watch(rig_.watchdog, runners.front().entrant->side->name);
  const double foreign_us = foreign_kernel_us();
  const std::vector<double> times = machine_.time(bursts);
  for (size_t i = 0; i < times.size(); ++i) order[i]->times.push_back(times[i] / static_cast<double>(order[i]->calls));
  for (const Runner& runner : runners) runner.entrant->us = std::max(median(runner.times) - foreign_us, shortest_us);
}

Work Timer::record_calls(const Contender& side, size_t calls) {
  return machine_.record([this, &side, calls] {
    for (size_t i = 0; i < calls; ++i) {
      call(side);
      if (foreign_kernel_) foreign_kernel_();
    }
  });
}

// If the device had to wait for the host, as it does while a kernel's code is first loaded, the items run once more.
double Timer::time_last(std::span<const Work> items) {
  const Stopwatch stopwatch;
  double enqueued_us = 0;
  std::vector<Work> watched(items.begin(), items.end());
  watched.back() = [&] {
    items.back()();
    enqueued_us = stopwatch.us();
  };
  const std::vector<double> times = machine_.time(watched);
  const double waited_us = enqueued_us - std::reduce(times.begin(), times.end() - 1);
  if (waited_us < std::max(enqueuing_us, times.back() / 50)) return times.back();
  return std::min(times.back(), machine_.time(items).back());
}

// The launch of a short graph, and its foreign kernels.
double Timer::skim_overhead_us(size_t calls) {
  if (!foreign_kernel_) return 0;
  const auto [known, is_new] = skim_overheads_.try_emplace(calls);
  if (is_new) {
    const Work idle = machine_.record([&] {
      for (size_t i = 0; i < calls; ++i) foreign_kernel_();
    });
    std::vector<double> times(foreign_kernel_replays);
    for (double& us : times) us = machine_.time(std::array{cache_flush_, foreign_kernel_, idle}).back();
    known->second = median(times);
  }
  return known->second;
}

// Measured anew each time, since it follows the clock.
double Timer::foreign_kernel_us() {
  if (!foreign_kernel_) return 0;
  if (!foreign_kernels_) {
    foreign_kernels_ = machine_.record([this] {
      for (size_t i = 0; i < foreign_kernels_per_graph; ++i) foreign_kernel_();
    });
  }
  return median(machine_.time(std::vector(foreign_kernel_replays, foreign_kernels_))) / foreign_kernels_per_graph;
}

void Timer::call(const Contender& side) {
  const Plan& plan = side.plan.value();
  plan.run(rotation_of(side).next(), {workspace_.data(), plan.workspace_bytes()}, machine_.stream());
}

}  // namespace kreg::harness
