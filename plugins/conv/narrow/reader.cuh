// Loads the narrow kernel's operands. In each step a lane gets one unit of depth, chosen by its place in its quad, from
// each of four lines. That shuffles the depth, but in the same way for both operands.
#pragma once

#include "common/device/multiplier/mma_instruction.cuh"
#include "conv/helpers/registers.cuh"
#include "conv/params/narrow.hpp"

namespace kreg {

template <NarrowConfig Config>
class NarrowReader {
 public:
  static constexpr int lane_lines = 4;
  using Units = Vector<Words, lane_lines>;

  KREG_DEVICE NarrowReader(const NarrowMatrix& matrix, int batch, int first_line)
      : matrix_(matrix),
        start_(static_cast<const char*>(matrix.data) + times(batch, matrix.batch_bytes) +
               uint64_t{static_cast<uint32_t>(first_line)} * matrix.line_bytes),
        last_line_(min(matrix.lines - first_line, Config.side) - 1) {}

  // Lines are dealt out so that a lane's sums are whole units of the output.
  static KREG_DEVICE int line(int number) {
    constexpr int pairs = unit_elements / 2;
    const int quad = lane_index() / 4;
    return number / pairs * 4 * unit_elements + quad / 2 * unit_elements + number % pairs * 2 + quad % 2;
  }

  // All steps, so that they do not wait for memory one after the other.
  KREG_DEVICE void prefetch() const {
    const bool along = matrix_.depth_bytes == element_bytes;
    const int runs = along ? last_line_ + 1 : matrix_.depth;
    const int run_bytes = (along ? matrix_.depth : last_line_ + 1) * element_bytes;
#pragma unroll 1
    for (int run = lane_index(); run < runs; run += warp_size) {
      const uint32_t start = run * (along ? matrix_.line_bytes : matrix_.depth_bytes);
#pragma unroll 1
      for (int byte = 0; byte < run_bytes; byte += Config.step_bytes) prefetch_to_l2(start_ + (start + byte));
    }
  }

  // Lines past the end repeat the last one, and the depth past its end is zeros.
  KREG_DEVICE Units load(int first_depth) const {
    const int in_quad = lane_index() % 4 * unit_elements;
    const int depth = first_depth + in_quad;
    const auto line_offset = [&](int number) { return min(line(number), last_line_) * matrix_.line_bytes; };
    Units units{};
    if (matrix_.access == NarrowAccess::units_along) {
#pragma unroll
      for (int i = 0; i < lane_lines; ++i)
        units[i] = unit_if(depth < matrix_.depth, line_offset(i) + depth * element_bytes);
    } else if (bits == 16 && matrix_.access == NarrowAccess::units_across) {
#pragma unroll
      for (int i = 0; i < lane_lines; ++i) {
        const int across = first_depth + line(i);
        units[i] = unit_if(across < matrix_.depth && in_quad <= last_line_,
                           across * matrix_.depth_bytes + in_quad * element_bytes);
      }
      units = transposed(units);
    } else {
#pragma unroll
      for (int element = 0; element < unit_elements; ++element) {
        const char* across = start_ + (depth + element) * matrix_.depth_bytes;
#pragma unroll
        for (int i = 0; i < lane_lines; ++i) {
          units[i][element * bits / 32] += load_if<bits>(depth + element < matrix_.depth, across + line_offset(i))
                                           << element * bits % 32;
        }
      }
    }
    return units;
  }

 private:
  static constexpr int element_bytes = Config.element_bytes();
  static constexpr int bits = 8 * element_bytes;
  static constexpr int unit_elements = unit_bytes / element_bytes;

  KREG_DEVICE Words unit_if(bool exists, uint32_t offset) const { return load_words_if<4>(exists, start_ + offset); }

  static KREG_DEVICE Units transposed(const Units& across) {
    Units along;
#pragma unroll
    for (int i = 0; i < lane_lines * lane_lines; ++i)
      along[i / lane_lines][i % lane_lines] = transposed_matrix(across[i % lane_lines][i / lane_lines]);
    return along;
  }

  const NarrowMatrix& matrix_;
  const char* start_;
  int last_line_;
};

}  // namespace kreg
