// The arithmetic of grouped and gated products that host and device share.
#include "common/device/scheduler/groups.hpp"

#include <doctest/doctest.h>

#include <set>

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

TEST_CASE("a box in a row window has the group's rows, and none beyond its end") {
  constexpr int64_t rows = 700;
  constexpr int64_t row_bytes = 48;
  const WindowedShape window({KREG_TYPE_F16, {24, rows, 1, 1}, {row_bytes, 0, 0}});
  const std::vector<std::byte> matrix(rows * row_bytes);
  const auto address = [](const void* pointer) { return reinterpret_cast<intptr_t>(pointer); };
  const int64_t start = address(window.start(matrix.data())) - address(matrix.data());
  int wrong = 0;
  for (int end = 1; end <= rows; ++end) {
    for (int first = 0; first < end; ++first) {
      const RowWindow at = RowWindow::at(first, end);
      const int64_t offset = start + at.row * window.shape.stride_bytes[0] + at.slide * window.shape.stride_bytes[1];
      const bool is_in_map = at.row >= 0 && at.slide < window.shape.sizes[2];
      const int64_t unclipped = window.shape.sizes[1] - at.row;
      if (!is_in_map || offset != first * row_bytes || unclipped != std::min(end - first, RowWindow::rows)) ++wrong;
    }
  }
  CHECK(wrong == 0);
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
