#include "cli/any_shape.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "harness/words.hpp"

namespace kreg::cli {
namespace {

using harness::Words;

// The best estimate of each kernel that serves a problem.
using Estimates = std::map<std::string, double>;

// Words that replace the problem's own: other batch sizes, then ragged sizes all round.
std::vector<std::string> other_sizes(const Problem& problem) {
  constexpr std::array sizes_by_axes{"n=2 size=1021", "n=2 size=61,83", "n=2 size=17,29,23"};
  switch (problem.op) {
    case KREG_OP_GEMM: {
      const char* odd = problem.gate != KREG_GATE_NONE ? "m=67 n=262 k=259" : "m=67 n=131 k=259";
      return {"m=1", "m=7", "m=192", "m=4099", odd, "m=192 n=320 k=448"};
    }
    case KREG_OP_CONV:
    case KREG_OP_DWCONV: return {"n=1", "n=3", "n=192", sizes_by_axes.at(problem.axes - 1)};
    default: return {"elements=1", "elements=1000003", "elements=67108864"};
  }
}

// What would tie a problem to its size, or to a kernel.
bool is_binding(const std::string& key) {
  return key.starts_with("ld") || key.ends_with("_stride") || key == "plugin" || key == "kernel" || key == "variant";
}

Estimates estimates_of(const Explanation& explanation) {
  Estimates estimates;
  for (const Verdict& verdict : explanation.verdicts) {
    // They come best first.
    if (verdict.declined.empty()) estimates.emplace(verdict.candidate->kernel, verdict.candidate->estimated_us);
  }
  return estimates;
}

// A kernel of the wrong kind, such as SIMT where there are tensor cores, would serve the new size in name only.
void drop_far_slower(Estimates& estimates) {
  constexpr double slowest_ratio = 4;
  double best = INFINITY;
  for (const auto& [kernel, us] : estimates) best = std::min(best, us);
  std::erase_if(estimates, [&](const auto& entry) { return entry.second > slowest_ratio * best; });
}

// The kernel that serves most of the problems; then one that is there anyway; then the fastest.
std::string widest(const std::vector<Estimates>& problems, const KernelNames& kept) {
  std::map<std::string, std::tuple<int, bool, double>> merits;
  for (const Estimates& estimates : problems) {
    for (const auto& [kernel, us] : estimates) {
      auto& [served, is_kept, speed] = merits[kernel];
      ++served;
      is_kept = kept.contains(kernel);
      speed -= std::log(us);
    }
  }
  const auto by_merit = [](const auto& left, const auto& right) { return left.second < right.second; };
  return std::max_element(merits.begin(), merits.end(), by_merit)->first;
}

void cover(std::vector<Estimates> problems, const KernelNames& kept, KernelNames& picked) {
  std::erase(problems, Estimates());
  while (!problems.empty()) {
    const std::string kernel = widest(problems, kept);
    picked.insert(kernel);
    std::erase_if(problems, [&](const Estimates& estimates) { return estimates.contains(kernel); });
  }
}

}  // namespace

AnyShape::AnyShape(const Registry& registry, const std::vector<Item>& items, KernelNames permanent)
    : registry_(registry), permanent_(std::move(permanent)) {
  std::set<std::string> probes;
  for (const Item& item : items) {
    Words free = harness::parse_words(item.words);
    std::erase_if(free, [](const auto& word) { return is_binding(word.first); });
    for (const std::string& sizes : other_sizes(item.problem)) {
      probes.insert(harness::join_words(harness::parse_words(sizes + " " + harness::join_words(free))));
    }
  }
  for (const std::string& words : probes) {
    try {
      probes_.push_back(*Workload::open({words})[0].problem);
    } catch (const Error& error) {
      if (error.status() != KREG_INVALID) throw;  // packed types and interleaved layouts have no such size
    }
  }
}

KernelNames AnyShape::kernels_for(const Device& device, const KernelNames& kept) const {
  std::vector<Estimates> by_marked;
  std::vector<Estimates> by_others;
  for (const Problem& probe : probes_) {
    const Estimates all = estimates_of(registry_.explain(probe, device));
    // A plugin offers a kernel that cannot win only to a pin. This one leaves the vendor libraries out.
    Problem pinned = probe;
    pinned.kernel = "*_sm[0-9]*";
    Estimates marked = estimates_of(registry_.explain(pinned, device));
    std::erase_if(marked, [&](const auto& entry) { return !permanent_.contains(entry.first); });
    drop_far_slower(marked);
    if (!marked.empty()) {
      by_marked.push_back(marked);
    } else if (std::none_of(all.begin(), all.end(), [&](const auto& entry) { return kept.contains(entry.first); })) {
      by_others.push_back(all);
    }
  }
  KernelNames picked;
  cover(by_marked, kept, picked);
  cover(by_others, kept, picked);
  return picked;
}

}  // namespace kreg::cli
