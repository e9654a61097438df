// The arithmetic of grouped and gated products that host and device share.
#include "common/device/scheduler/groups.hpp"

#include <doctest/doctest.h>

#include <set>
#include <vector>

#include "common/device/epilogue/params.hpp"
#include "common/plan/row_window.hpp"

namespace kreg {
namespace {

TEST_CASE("a group's tiles each come once, and partners have in common what their pairing says") {
  for (int rows = 1; rows <= 50; ++rows) {
    for (int columns = 1; columns <= 8; ++columns) {
      std::set<std::pair<int, int>> seen;
      bool agree = true;
      for (int index = 0; index < rows * columns; ++index) {
        const GroupTile tile = group_tile(index, rows, Divisor(columns));
        if (tile.row < rows && tile.column < columns) seen.emplace(tile.row, tile.column);
        if (columns % 2 != 0) continue;
        const GroupTile partner = group_tile(index ^ 1, rows, Divisor(columns));
        agree = agree && tile.pairing == partner.pairing &&
                (tile.pairing == Multicast::share_a ? tile.row == partner.row : tile.column == partner.column);
      }
      INFO(rows, " x ", columns);
      CHECK(std::ssize(seen) == rows * columns);
      CHECK(agree);
    }
  }
}

// The rows of the matrix that a box reaches, in the order of its lines. A line that is clipped gives -1.
std::vector<int64_t> rows_of(const TiledShape& map, RowWindow at, int lines, int64_t row_bytes) {
  std::vector<int64_t> rows;
  for (int row = at.row; row < at.row + lines; ++row) {
    const bool clipped = row < 0 || row >= map.sizes[1] || at.slide < 0 || at.slide >= map.sizes[2];
    rows.push_back(clipped ? -1 : (row * map.stride_bytes[0] + at.slide * map.stride_bytes[1]) / row_bytes);
  }
  return rows;
}

TEST_CASE("a box in a row window has the group's rows, and no others") {
  constexpr int rows = 70;
  constexpr int height = 16;
  constexpr int64_t row_bytes = 48;
  const TiledShape map = with_row_window({KREG_TYPE_F16, {24, rows, 1, 1}, {row_bytes, 0, 0}}, height);
  const auto within = [](Range group, int first) {
    std::vector<int64_t> wanted;
    for (int row = first; row < first + height; ++row)
      wanted.push_back(row >= group.begin && row < group.end ? row : -1);
    return wanted;
  };
  int wrong = 0;
  for (int end = height; end <= rows; ++end) {
    for (int begin = 0; begin < end; ++begin) {
      if (rows_of(map, RowWindow::before(end, begin, height), height, row_bytes) != within({begin, end}, begin))
        ++wrong;
      const int first = end - height;
      if (rows_of(map, RowWindow::from(begin, first), height, row_bytes) != within({begin, end}, first)) ++wrong;
    }
  }
  CHECK(wrong == 0);
  CHECK(RowWindow::before(height - 1, 3, height).slide < 0);
}

TEST_CASE("a tile has the gates of its output's columns on the left, and their partners on the right") {
  constexpr int outputs = 1000;
  for (const Gating gating : {Gating{1, outputs}, Gating{2, 1}}) {
    for (const int width : {32, 224, 256}) {
      int wrong = 0;
      for (int output = 0; output < outputs; ++output) {
        const int place = output / (width / 2) * width + output % (width / 2);
        const int gate = output * gating.step;
        if (gating.column(place, width) != gate || gating.column(place + width / 2, width) != gate + gating.partner)
          ++wrong;
      }
      CHECK(wrong == 0);
    }
  }
}

}  // namespace
}  // namespace kreg
