// One wgmma kernel laid over one product, whatever the operation: its variants, their launches and their times.
#pragma once

#include <array>

#include "common/epilogue/output_stage.hpp"
#include "common/host/compute.hpp"
#include "common/wgmma/config.hpp"

namespace kreg {

struct Variants {
  std::array<Variant, 12> items;
  size_t count = 0;

  void add(const Variant& variant) { items.at(count++) = variant; }
  [[nodiscard]] const Variant* begin() const { return items.data(); }
  [[nodiscard]] const Variant* end() const { return items.data() + count; }
};

class WgmmaTiling {
 public:
  struct Load {
    int64_t steps;         // of the mainloop, for one tile
    double operand_bytes;  // that must come from memory, once
    bool may_share_a = true;
  };

  // Keeps references to all but `load`.
  WgmmaTiling(const WgmmaConfig& config, const kreg_problem& problem, const OutputShape& output,
              const kreg_device& device, const Load& load);

  // Offers the kernel's variants. `layout` and `earlier_us` are what the inputs need before the main launch.
  void offer(const Kernel& kernel, const WorkspaceLayout& layout, double earlier_us, Offers& offers) const;

  [[nodiscard]] OutputStage output_stage(const Variant& variant, WorkspaceLayout layout) const;
  [[nodiscard]] LaunchShape launch_shape(const Variant& variant) const;
  [[nodiscard]] Schedule schedule(const Variant& variant) const;

 private:
  // Those worth estimating, or the split that the problem asks for.
  [[nodiscard]] Variants variants() const;
  [[nodiscard]] double estimated_us(const Variant& variant) const;
  [[nodiscard]] FastPath fast_path() const { return {config_.out_type, true, config_.tile.n}; }
  [[nodiscard]] OutputWorkspace output_workspace(const Variant& variant, WorkspaceLayout& layout) const;
  [[nodiscard]] int64_t turns(const Variant& variant) const;
  [[nodiscard]] int resident_blocks(const Variant& variant) const;
  [[nodiscard]] bool fits_cluster(int64_t slices) const;

  const WgmmaConfig& config_;
  const kreg_problem& problem_;
  const OutputShape& output_;
  const kreg_device& device_;
  Load load_;
  int64_t tile_rows_, tile_columns_, tiles_;
  int blocks_per_processor_;
  StoreMode store_;
};

// The TMA box of one panel. Of a shared tile, each block of the pair fetches half.
constexpr std::array<int, 2> panel_box(const OperandTile& tile, bool shared) {
  return {tile.line_bytes / static_cast<int>(bytes_of(tile.type, 1)), tile.lines() / (shared ? 2 : 1)};
}

}  // namespace kreg
