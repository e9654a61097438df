#include "common/device/scheduler/schedule.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <map>
#include <random>
#include <set>

namespace kreg {
namespace {

TEST_CASE("a divisor agrees with division up to 2^31") {
  std::mt19937 random(1);
  const auto of_any_size = [&] { return static_cast<int>(random() >> (1 + random() % 31)); };
  int wrong = 0;
  for (int i = 0; i < 20000; ++i) {
    const int value = std::max(of_any_size(), 1);
    const Divisor divisor(value);
    for (const int dividend : {0, value - 1, value, of_any_size(), INT32_MAX / value * value - 1, INT32_MAX}) {
      const Divisor::Result result = divisor.divide(dividend);
      if (result.quotient != dividend / value || result.remainder != dividend % value) ++wrong;
    }
  }
  CHECK(wrong == 0);
}

Schedule::Shape random_shape(std::mt19937& random) {
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  Schedule::Shape shape{.tile_rows = up_to(21), .tile_columns = up_to(9), .steps = 4 + up_to(9)};
  shape.outer_batches = up_to(3);
  shape.inner_batches = up_to(2);
  shape.slices = up_to(5);
  shape.slices_adjacent = up_to(2) == 1;
  shape.multicast = static_cast<Multicast>(up_to(3) - 1);
  shape.band_rows = up_to(17);
  return shape;
}

TEST_CASE("a schedule takes every tile through every step once, its slices in order") {
  std::mt19937 random(2);
  for (int trial = 0; trial < 300; ++trial) {
    const Schedule::Shape shape = random_shape(random);
    const Schedule schedule(shape);
    std::map<std::array<int, 4>, int> steps_done;
    std::set<int> numbers;
    bool in_order = true;
    for (int turn = 0; turn < schedule.turns(); ++turn) {
      const Work work = schedule.work(turn);
      if (work.tile_row >= shape.tile_rows || work.tile_column >= shape.tile_columns) continue;
      int& done = steps_done[{work.batch.outer, work.batch.inner, work.tile_row, work.tile_column}];
      in_order = in_order && work.first_step == done && work.steps > 0;
      done += work.steps;
      numbers.insert(work.tile_number);
    }
    INFO(trial);
    CHECK(in_order);
    CHECK(steps_done.size() == shape.tile_rows * shape.tile_columns * shape.outer_batches * shape.inner_batches);
    CHECK(numbers.size() == steps_done.size());
    CHECK(std::all_of(steps_done.begin(), steps_done.end(),
                      [&](const auto& tile) { return tile.second == shape.steps; }));
  }
}

TEST_CASE("a shared tail takes every tile through every step once, and owners wait only for earlier blocks") {
  std::mt19937 random(4);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int>(random() % most); };
  for (int trial = 0; trial < 1000; ++trial) {
    Schedule::Shape shape = random_shape(random);
    shape.slices = 1;
    const int blocks = 2 * up_to(40);
    const int turns = Schedule(shape).turns();
    const int tiles = turns % blocks;
    if (tiles == 0) continue;
    const int shares = up_to(4);
    shape.tail = {turns - tiles, tiles, blocks - tiles, shares, up_to((shape.steps - 1) / shares)};
    const Schedule schedule(shape);

    std::map<int, std::map<int, Work>> slices;
    std::map<int, int> slice_of_last_block;
    bool holds = true;
    for (int block = 0; block < blocks; ++block) {
      for (int turn = block; turn < schedule.end_with_tail(block); turn += blocks) {
        const Work work = schedule.work_with_tail(turn);
        holds = holds && slices[work.tile_number].emplace(work.slice, work).second;
        holds = holds && (shape.multicast == Multicast::none || work.tile_number % 2 == block % 2);
        slice_of_last_block[work.tile_number] = work.slice;
      }
    }
    for (const auto& [number, works] : slices) {
      int done = 0;
      for (const auto& [slice, work] : works) {
        holds = holds && work.first_step == done && work.steps > 0;
        done += work.steps;
      }
      const int last_slice = number < shape.tail.first_turn ? 0 : shares;
      holds = holds && done == shape.steps && std::ssize(works) == last_slice + 1 &&
              slice_of_last_block[number] == last_slice;
    }
    INFO(trial);
    CHECK(holds);
    CHECK(slices.size() == turns);
  }
}

TEST_CASE("the blocks of a pair want the same tile of the operand that they share") {
  std::mt19937 random(3);
  for (int trial = 0; trial < 300; ++trial) {
    const Schedule::Shape shape = random_shape(random);
    if (shape.multicast == Multicast::none) continue;
    const Schedule schedule(shape);
    const bool along_rows = shape.multicast == Multicast::share_b;
    bool agree = schedule.turns() % 2 == 0;
    for (int turn = 0; turn < schedule.turns(); turn += 2) {
      const Work first = schedule.work(turn);
      const Work second = schedule.work(turn + 1);
      agree = agree && first.batch.outer == second.batch.outer && first.batch.inner == second.batch.inner &&
              first.slice == second.slice && second.tile_row - first.tile_row == (along_rows ? 1 : 0) &&
              second.tile_column - first.tile_column == (along_rows ? 0 : 1);
    }
    CHECK_MESSAGE(agree, trial);
  }
}

}  // namespace
}  // namespace kreg
