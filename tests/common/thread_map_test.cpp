// Each of the epilogue's thread maps must give every element of its tile to exactly one lane.
#include "common/device/epilogue/thread_map.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <vector>

namespace kreg {
namespace {

class Tally {
 public:
  explicit Tally(int columns) : columns_(columns), counts_(static_cast<size_t>(strip_rows) * columns) {}

  void add(Cell first, int width = 1) {
    REQUIRE((first.row >= 0 && first.row < strip_rows && first.column >= 0 && first.column + width <= columns_));
    for (int i = 0; i < width; ++i) ++counts_[first.row * columns_ + first.column + i];
  }

  [[nodiscard]] bool once_each() const {
    return std::all_of(counts_.begin(), counts_.end(), [](int count) { return count == 1; });
  }

 private:
  int columns_;
  std::vector<int> counts_;
};

TEST_CASE("the sums of a warp cover a strip of any width") {
  for (int columns = 16; columns <= 256; columns += 16) {
    Tally tally(columns);
    for (int lane = 0; lane < warp_size; ++lane) {
      for (int index = 0; index < strip_rows * columns / warp_size; ++index) tally.add(accumulator_cell(lane, index));
    }
    CHECK_MESSAGE(tally.once_each(), columns);
  }
}

TEST_CASE("sums lie where the tensor cores put them") {
  const auto is = [](Cell cell, int row, int column) { return cell.row == row && cell.column == column; };
  CHECK(is(accumulator_cell(0, 1), 0, 1));
  CHECK(is(accumulator_cell(0, 2), 8, 0));
  CHECK(is(accumulator_cell(6, 4), 1, 12));
  CHECK(is(accumulator_cell(31, 127), 15, 255));
}

TEST_CASE("the runs of a warp cover a piece of 32-bit or 64-bit sums") {
  for (const int sum_bytes : {4, 8}) {
    Tally tally(piece_bytes / sum_bytes);
    for (int lane = 0; lane < warp_size; ++lane) {
      for (const int half : {0, 1}) tally.add(run_cell(lane, half, run_bytes / sum_bytes), run_bytes / sum_bytes);
    }
    CHECK_MESSAGE(tally.once_each(), sum_bytes);
  }
}

TEST_CASE("the units that a warp copies out cover a chunk of any width") {
  for (const int units_per_row : {2, 4, 8}) {
    Tally tally(units_per_row);
    for (int lane = 0; lane < warp_size; ++lane) {
      for (int pass = 0; pass < units_per_row / 2; ++pass) tally.add(unit_cell(lane, pass, units_per_row));
    }
    CHECK_MESSAGE(tally.once_each(), units_per_row);
  }
}

TEST_CASE("chunks divide a warp's tile, and fit a staging buffer") {
  for (const kreg_type type : {KREG_TYPE_S8, KREG_TYPE_F16, KREG_TYPE_F32}) {
    for (int columns = 32; columns <= 256; columns += 32) {
      const int chunk_bytes = fast_chunk_bytes(type, columns);
      CHECK(bytes_of(type, columns) % chunk_bytes == 0);
      CHECK(chunk_bytes * strip_rows <= staging_buffer_bytes);
    }
  }
}

TEST_CASE("the branchless width of a type is its width") {
  for (int each = KREG_TYPE_F16; each <= KREG_TYPE_U64; ++each) {
    CHECK(width_of(static_cast<kreg_type>(each)) == kreg_type_bits(static_cast<kreg_type>(each)));
  }
}

}  // namespace
}  // namespace kreg
