// One tiled kernel laid over one product, whatever the operation: its variants, their launches and their times.
// Each mainloop derives its own.
#pragma once

#include <array>

#include "common/plan/output_stage.hpp"
#include "common/sdk/compute.hpp"

namespace kreg {

struct Variants {
  std::array<Variant, 16> items;
  size_t count = 0;

  void add(const Variant& variant) { items.at(count++) = variant; }
  [[nodiscard]] const Variant* begin() const { return items.data(); }
  [[nodiscard]] const Variant* end() const { return items.data() + count; }
};

class Tiling {
 public:
  // What makes the lines of an operand's tile slower for TMA than usual.
  struct Lines {
    double extra_cycles = 0;
    double straddling_share = 0;  // that lie in two cache lines
    double cut_share = 0;         // that end early, and are filled with zeros
    double l2_share = 1;          // of their traffic that is left, where lines overlap and their requests merge
    double crowding = 0;          // the others in the same cache line, for which every reader asks again
    bool splits_sectors = false;  // every other one starts within a sector
  };

  struct Load {
    int64_t steps;              // of the mainloop, for one tile
    double operand_bytes;       // that must come from memory, once
    bool even = true;           // every tile takes exactly `steps`
    int64_t longest_steps = 0;  // of any tile, where they differ
    double depth_share = 1;     // of a whole step's depth, in an average one
    double step_cycles = 0;     // the least that a step takes, for the loader's own arithmetic
    double tile_cycles = 0;     // what that arithmetic adds to each tile
    double b_cycles = 0;        // what fetching B adds to each tile, unless a partner fetches half
    Lines a_lines = {}, b_lines = {};
  };

  Tiling(const Tiling&) = delete;
  Tiling& operator=(const Tiling&) = delete;
  virtual ~Tiling() = default;

  // Offers the kernel's variants. `helpers` are the steps that all of them need.
  void offer(const Kernel& kernel, const Steps& helpers, Offers& offers) const;

  [[nodiscard]] OutputStage output_stage(Variant variant, WorkspaceLayout layout) const;
  [[nodiscard]] Schedule schedule(const Variant& variant) const;
  [[nodiscard]] virtual LaunchShape launch_shape(const Variant& variant) const = 0;

 protected:
  struct Block {
    int rows, columns;  // of its tile
    int finishing_warps;
    int per_sm;
    FastPath fast_path;
  };

  // Keeps references to `output` and `device`.
  Tiling(const Block& block, const OutputProblem& problem, const OutputShape& output, const kreg_device& device,
         const Load& load);

  // Adds the variants worth estimating beside the plain one. The problem asks for no split, and may forbid one.
  virtual void add_variants(Variants& variants) const = 0;
  [[nodiscard]] virtual double estimated_us(const Variant& variant) const = 0;
  [[nodiscard]] virtual bool can_launch(const Variant& /*variant*/) const { return true; }
  [[nodiscard]] virtual int resident_blocks(const Variant& variant) const;
  [[nodiscard]] virtual Tail::Shape tail(const Variant& /*variant*/) const { return {}; }

  [[nodiscard]] int64_t turns(const Variant& variant) const;
  // The most slices that all run at once and are worth their start; 1 if the problem forbids a split.
  [[nodiscard]] int64_t most_slices() const;
  [[nodiscard]] SplitMode asked_split_mode() const;
  // Of the operands and the output, once.
  [[nodiscard]] double memory_us() const { return memory_us_; }

  OutputProblem problem_;
  const OutputShape& output_;
  const kreg_device& device_;
  Load load_;
  int64_t tile_rows_, tile_columns_, tiles_;
  int blocks_per_sm_;
  StoreMode store_;

 private:
  // Whether the output needs the epilogue's general path, and this kernel has none.
  [[nodiscard]] bool lacks_path() const { return store_ == StoreMode::general && !block_.fast_path.general; }
  [[nodiscard]] OutputWorkspace output_workspace(const Variant& variant, WorkspaceLayout& layout) const;

  double memory_us_;
  Block block_;
};

}  // namespace kreg
