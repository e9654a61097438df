// The index arithmetic of the SIMT and mma.sync mainloops' tiles.
#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "common/device/epilogue/thread_map.hpp"
#include "common/device/stages/portable_config.hpp"

namespace kreg {
namespace {

std::vector<StagedOperand> operands() {
  const auto config = [](Instruction instruction, kreg_type type, Tile tile, Tile warps, bool k_major = true) {
    return PortableConfig{instruction, type, type, KREG_TYPE_NONE, k_major, k_major, tile, warps, 3};
  };
  std::vector<StagedOperand> all;
  for (const PortableConfig& each : {
           config(Instruction::mma, KREG_TYPE_F16, {128, 128, 32}, {2, 2, 1}),
           config(Instruction::mma, KREG_TYPE_F16, {128, 256, 64}, {2, 4, 1}, false),
           config(Instruction::mma, KREG_TYPE_BF16, {16, 64, 128}, {1, 2, 2}),
           config(Instruction::mma, KREG_TYPE_TF32, {64, 64, 32}, {2, 2, 1}),
           config(Instruction::mma, KREG_TYPE_B1, {64, 128, 512}, {2, 2, 1}),
           config(Instruction::mma, KREG_TYPE_F64, {128, 64, 16}, {2, 2, 1}),
           config(Instruction::mma, KREG_TYPE_F64, {64, 128, 16}, {2, 2, 1}, false),
           config(Instruction::mma, KREG_TYPE_CF64, {64, 64, 8}, {2, 2, 1}),
           config(Instruction::fma, KREG_TYPE_F32, {128, 256, 8}, {2, 4, 1}),
           config(Instruction::fma, KREG_TYPE_F32, {64, 64, 16}, {2, 2, 1}),
           config(Instruction::fma, KREG_TYPE_CF32, {64, 64, 8}, {2, 2, 1}),
           config(Instruction::fma, KREG_TYPE_F16, {64, 128, 8}, {2, 2, 1}),
           config(Instruction::dp4a, KREG_TYPE_S8, {32, 64, 64}, {1, 2, 2}),
       }) {
    all.insert(all.end(), {each.a(), each.b()});
  }
  return all;
}

// How many turns shared memory takes over accesses of `bytes` each, which fill the banks once at best.
int turns_of(const std::vector<uint32_t>& offsets, int bytes) {
  std::map<uint32_t, std::set<uint32_t>> by_bank;
  size_t turns = 0;
  for (const uint32_t offset : offsets) {
    std::set<uint32_t>& bank = by_bank[offset % StagedOperand::bank_bytes / bytes];
    bank.insert(offset);
    turns = std::max(turns, bank.size());
  }
  return static_cast<int>(turns);
}

TEST_CASE("a block's threads copy each unit of a tile once, to a cell of its own") {
  for (const StagedOperand& operand : operands()) {
    REQUIRE(operand.valid());
    for (const bool along_depth : {false, true}) {
      INFO("type ", operand.type, ", extent ", operand.extent, ", along depth ", along_depth);
      std::set<uint32_t> cells;
      bool consistent = true;
      for (int thread = 0; thread < operand.threads; ++thread) {
        const Spot first = operand.first_unit(thread, along_depth);
        for (int pass = 0; pass < operand.passes(); ++pass) {
          const Spot by = operand.pass_offset(pass);
          const Spot spot{first.row + by.row, first.depth + by.depth};
          const uint32_t offset = operand.moved(operand.offset(first), by);
          consistent = consistent && spot.row < operand.extent && spot.depth < operand.depth &&
                       offset == operand.offset(spot) && offset % operand.cell_bytes == 0 &&
                       (!is_complex(operand.type) || by.row % 2 == 0);
          cells.insert(offset);
        }
      }
      CHECK(consistent);
      CHECK(static_cast<int>(cells.size()) * operand.unit_elements() == operand.extent * operand.depth);
      CHECK(static_cast<int>(*cells.rbegin()) + operand.cell_bytes <= operand.bytes());
    }
  }
}

TEST_CASE("ldmatrix finds its eight lines in different banks") {
  for (const StagedOperand& operand : operands()) {
    if (operand.gathered || operand.bits() == 64) continue;
    std::vector<uint32_t> offsets;
    offsets.reserve(8);
    for (int line = 8; line < 16; ++line) {
      offsets.push_back(operand.offset(operand.k_major ? Spot{line, operand.unit_elements()} : Spot{8, line}));
    }
    CHECK(turns_of(offsets, StagedOperand::load_bytes) == 1);
  }
}

TEST_CASE("lanes take every depth of f64 once, and half a warp finds its values in different banks") {
  for (const bool complex : {false, true}) {
    std::set<int> depths;
    for (int i = 0; i < 16; ++i) depths.insert(double_depth(i % 4, i / 4, complex));
    CHECK(depths.size() == 16);
    CHECK(*depths.rbegin() == 15);
  }
  for (const StagedOperand& operand : operands()) {
    if (operand.gathered || operand.bits() != 64) continue;
    for (int substep = 0; substep < 4; ++substep) {
      std::vector<uint32_t> offsets;
      offsets.reserve(16);
      for (int lane = 0; lane < 16; ++lane)
        offsets.push_back(operand.offset({lane / 4, double_depth(lane % 4, substep, false)}));
      CHECK(turns_of(offsets, sizeof(double)) == 1);
    }
  }
}

TEST_CASE("one load from a gathered tile gives a lane the next values of its sums") {
  for (const StagedOperand& operand : operands()) {
    if (!operand.gathered) continue;
    const int parts = is_complex(operand.type) ? 2 : 1;
    for (int lane = 0; lane < warp_size; ++lane) {
      const auto offset = [&](int value) {
        const int row = operand.is_b ? accumulator_cell(lane, value / 2 * 4 + value % 2).column
                                     : (accumulator_cell(lane, 0).row + value / parts * 8) * parts + value % parts;
        return operand.offset({row, 0});
      };
      CHECK(offset(0) % StagedOperand::load_bytes == 0);
      for (int value = 1; value < StagedOperand::load_bytes / operand.cell_bytes; ++value) {
        CHECK(offset(value) == offset(0) + value * operand.cell_bytes);
      }
    }
  }
}

TEST_CASE("a warp transposes an f32 tile of depth 8 without bank conflicts") {
  const StagedOperand operand =
      PortableConfig{
          Instruction::fma, KREG_TYPE_F32, KREG_TYPE_F32, KREG_TYPE_F32, true, true, {128, 256, 8}, {2, 4, 1}, 3}
          .a();
  for (const bool along_depth : {false, true}) {
    std::vector<uint32_t> offsets;
    offsets.reserve(warp_size);
    for (int lane = 0; lane < warp_size; ++lane)
      offsets.push_back(operand.offset(operand.first_unit(lane, along_depth)));
    CHECK(turns_of(offsets, operand.cell_bytes) == 1);
  }
}

}  // namespace
}  // namespace kreg
