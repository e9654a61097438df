// What the three kinds of kernel share in making their offers.
#pragma once

#include <algorithm>
#include <vector>

#include "common/plan/candidate.hpp"
#include "common/plan/cost.hpp"
#include "dwconv/host/route.hpp"

namespace kreg::dwconv {

inline constexpr int schedulers_per_sm = 4;

// The blocks that one SM holds at once, of a kernel whose launch bounds admit `bound_threads` in all.
inline int resident_blocks(const kreg_device& device, const LaunchShape& shape, int bound_threads) {
  return std::max(1, blocks_per_sm(device, shape.shared_bytes, bound_threads / round_up(shape.threads, warp_size)));
}

// A kernel's variants that are worth trying: the few with the lowest estimates.
class Shortlist {
 public:
  Shortlist(const Kernel& kernel, const kreg_device& device) : kernel_(kernel), device_(device) {}

  void consider(int64_t variant, const LaunchShape& shape, const WorkspaceLayout& workspace, double us) {
    if (shape.blocks > max_blocks || shape.shared_bytes > device_.shared_bytes_per_block) return;
    candidates_.push_back(make_candidate(kernel_, device_, variant, shape, workspace, us));
  }

  template <class Params>
  void consider(int64_t variant, const Design<Params>& design) {
    const Steps helpers = design.route.steps(device_);
    consider(variant, design.shape, helpers.workspace, helpers.us + design.us);
  }

  // The best of those that need the least workspace is among them, for a caller who caps it.
  void offer(Offers& offers) {
    const auto length = static_cast<size_t>(costs.dwconv.shortlist);
    std::stable_sort(candidates_.begin(), candidates_.end(),
                     [](const kreg_candidate& a, const kreg_candidate& b) { return a.estimated_us < b.estimated_us; });
    const auto leanest = std::min_element(
        candidates_.begin(), candidates_.end(),
        [](const kreg_candidate& a, const kreg_candidate& b) { return a.workspace_bytes < b.workspace_bytes; });
    for (size_t i = 0; i < candidates_.size(); ++i) {
      if (i < length || &candidates_[i] == &*leanest) offers.add(candidates_[i]);
    }
  }

 private:
  const Kernel& kernel_;
  const kreg_device& device_;
  std::vector<kreg_candidate> candidates_;
};

}  // namespace kreg::dwconv
