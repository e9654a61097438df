// The scheduler of grouped products. Each warp reads the groups' ends for itself, so there is no set-up kernel, no
// table in shared memory, and no limit on their number.
#pragma once

#include <kreg/problem.h>

#include "common/device/ptx/ptx.cuh"
#include "common/device/scheduler/even.cuh"
#include "common/device/scheduler/groups.hpp"

namespace kreg {

// Moves forward through the groups, 32 at a time, of which each lane holds one. All lanes make each call alike.
// Each group starts a new row of tiles, and an empty one has none.
template <int TileRows>
class GroupCursor {
 public:
  struct Group {
    int number;
    Range range;
    int first_tile_row;
  };

  // If there are ends, it waits for the kernel that may have written them.
  KREG_DEVICE explicit GroupCursor(const Groups& groups) : groups_(groups) {
    if (groups.ends == nullptr) return;
    wait_for_prior_grid();
    fetch_next();
  }

  // Returns whether some group has that row of tiles.
  KREG_DEVICE bool seek_tile_row(int tile_row) {
#pragma unroll 1
    while (of_last_lane(end_tile_row_) <= tile_row) {
      if (uniform(first_) + warp_size >= groups_.count) return false;
      advance();
    }
    return true;
  }
  KREG_DEVICE Group group_of_tile_row(int tile_row) const {
    return held_by(__popc(__ballot_sync(all_lanes, end_tile_row_ <= tile_row)));
  }

  KREG_DEVICE void seek_group(int number) {
#pragma unroll 1
    while (uniform(first_) + warp_size <= number) advance();
  }
  KREG_DEVICE Group group(int number) const { return held_by(number - first_); }

 private:
  static KREG_DEVICE int of_last_lane(int value) { return __shfl_sync(all_lanes, value, warp_size - 1); }
  static KREG_DEVICE int tile_rows(Range range) { return ceil_div(static_cast<uint32_t>(range.size()), TileRows); }

  // Combines each lane's value with those of all lanes before it.
  template <class Combine>
  static KREG_DEVICE int scanned(int value, Combine combine) {
#pragma unroll
    for (int apart = 1; apart < warp_size; apart *= 2) {
      const int earlier = __shfl_up_sync(all_lanes, value, apart);
      if (lane_index() >= apart) value = combine(earlier, value);
    }
    return value;
  }

  KREG_DEVICE void fetch_next() {
    const int number = first_ + warp_size + lane_index();
    next_end_ = load_if<32>(number < groups_.count, groups_.ends + number);
  }

  KREG_DEVICE void advance() {
    const int begin = of_last_lane(range_.end);
    const int end = max(min(next_end_, groups_.extent), begin);
    first_ += warp_size;
    fetch_next();
    range_.end = scanned(end, [](int earlier, int own) { return max(earlier, own); });
    const int end_before = __shfl_up_sync(all_lanes, range_.end, 1);
    range_.begin = lane_index() == 0 ? begin : end_before;
    end_tile_row_ =
        of_last_lane(end_tile_row_) + scanned(tile_rows(range_), [](int earlier, int own) { return earlier + own; });
  }

  KREG_DEVICE Group held_by(int lane) const {
    const Range range{__shfl_sync(all_lanes, range_.begin, lane), __shfl_sync(all_lanes, range_.end, lane)};
    return {first_ + lane, range, __shfl_sync(all_lanes, end_tile_row_, lane) - tile_rows(range)};
  }

  const Groups& groups_;
  int first_ = -warp_size;  // the group of lane 0
  Range range_{};
  int end_tile_row_ = 0;
  int next_end_ = 0;  // as loaded, so that the load overlaps the scans
};

// Takes a product that has no groups as a single one.
template <Tile Shape, bool MayShareTail>
class OneGroupScheduler : public EvenScheduler<MayShareTail> {
 public:
  using Params = GroupSchedule;

  KREG_DEVICE explicit OneGroupScheduler(const Params& schedule)
      : EvenScheduler<MayShareTail>(schedule), schedule_(schedule) {}

  KREG_DEVICE GroupWork work(uint32_t turn) const {
    return {EvenScheduler<MayShareTail>::work(turn), {0, schedule_.rows}, {0, schedule_.depth}, schedule_.multicast()};
  }

  static KREG_DEVICE bool has_row(const GroupWork& work, int row) {
    return work.tile_row * Shape.m + row < work.rows.size();
  }

  template <class Place>
  static KREG_DEVICE InGroup<Place> place(const GroupWork& work, Place even) {
    even.row += work.rows.begin;
    return {even, work.rows.end};
  }

 protected:
  const Params& schedule_;
};

// `Side` is what the groups cut, if a launch has any.
template <Tile Shape, kreg_ragged Side, bool MayShareTail>
class GroupScheduler : public OneGroupScheduler<Shape, MayShareTail> {
  using OneGroup = OneGroupScheduler<Shape, MayShareTail>;
  using OneGroup::schedule_;

 public:
  static constexpr bool by_warps = true;
  static constexpr bool has_empty_turns = true;

  KREG_DEVICE explicit GroupScheduler(const GroupSchedule& schedule) : OneGroup(schedule), cursor_(schedule.groups) {}

  KREG_DEVICE bool reach(uint32_t turn) {
    if (cuts_rows()) return cursor_.seek_tile_row(schedule_.tile_columns.divide(turn).quotient);
    if (!OneGroup::reach(turn)) return false;
    if constexpr (Side == KREG_RAGGED_K) cursor_.seek_group(OneGroup::work(turn).batch.outer);
    return true;
  }

  KREG_DEVICE GroupWork work(uint32_t turn) const {
    if (cuts_rows()) return work_in_rows(turn);
    GroupWork work = OneGroup::work(turn);
    if constexpr (Side == KREG_RAGGED_K) {
      work.depths = cursor_.group(work.batch.outer).range;
      work.steps = ceil_div(static_cast<uint32_t>(work.depths.size()), Shape.k);
    }
    return work;
  }

 private:
  KREG_DEVICE bool cuts_rows() const { return Side == KREG_RAGGED_M && schedule_.groups.ends != nullptr; }

  KREG_DEVICE GroupWork work_in_rows(uint32_t turn) const {
    const Divisor& columns = schedule_.tile_columns;
    const auto group = cursor_.group_of_tile_row(columns.divide(turn).quotient);
    const int tile_rows = ceil_div(static_cast<uint32_t>(group.range.size()), Shape.m);
    const GroupTile tile = group_tile(turn - group.first_tile_row * columns.value(), tile_rows, columns);
    return {{.batch = {group.number, 0}, .tile_row = tile.row, .tile_column = tile.column, .steps = schedule_.steps},
            group.range,
            {0, schedule_.depth},
            schedule_.multicast() == Multicast::none ? Multicast::none : tile.pairing};
  }

  GroupCursor<Shape.m> cursor_;
};

}  // namespace kreg
