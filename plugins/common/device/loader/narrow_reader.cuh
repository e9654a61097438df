// Loads a narrow kernel's operands. In each step a lane gets one unit of depth, chosen by its place in its quad, from
// each of four lines. That shuffles the depth, but in the same way for both operands.
#pragma once

#include "common/device/multiplier/mma_instruction.cuh"
#include "common/device/ptx/registers.cuh"
#include "common/device/stages/narrow_config.hpp"
#include "common/view.hpp"

namespace kreg {

template <NarrowConfig Config>
class NarrowReader {
 public:
  static constexpr int lane_lines = 4;
  using Units = Vector<Words, lane_lines>;

  KREG_DEVICE NarrowReader(const NarrowMatrix& matrix, BatchIndex batch, int first_line)
      : matrix_(matrix),
        start_(static_cast<const char*>(matrix.data) + times(batch.outer, matrix.outer_bytes) +
               times(batch.inner, matrix.inner_bytes) +
               uint64_t{static_cast<uint32_t>(first_line)} * matrix.line_bytes),
        lines_(min(matrix.lines - first_line, Config.side)) {}

  // Lines are dealt out so that a lane's sums are whole units of the output. Those of 32 bits come in pairs.
  static KREG_DEVICE int line(int number) {
    const int quad = lane_index() / 4;
    return (bits == 16 ? quad / 2 * unit_elements + quad % 2 : quad * 2) + apart(number);
  }

  // All steps, so that they do not wait for memory one after the other.
  KREG_DEVICE void prefetch() const {
    const bool along = matrix_.depth_bytes == element_bytes;
    const int runs = along ? lines_ : matrix_.depth;
    const int run_bytes = (along ? matrix_.depth : lines_) * element_bytes;
#pragma unroll 1
    for (int run = lane_index(); run < runs; run += warp_size) {
      const uint32_t start = run * (along ? matrix_.line_bytes : matrix_.depth_bytes);
#pragma unroll 1
      for (int byte = 0; byte < run_bytes; byte += Config.step_bytes) prefetch_to_l2(start_ + (start + byte));
    }
  }

  // The depth past its end is zeros.
  KREG_DEVICE Units load(int first_depth) const {
    if (matrix_.access == NarrowAccess::elements) return load_elements(first_depth + in_quad());
    const bool across = matrix_.access == NarrowAccess::across;
    if (bits == 32 && across) return load_pairs(first_depth + in_quad());

    // Across the depth, lines and depth change places.
    const int pitch = across ? matrix_.depth_bytes : matrix_.line_bytes;
    const int depth_left = matrix_.depth - first_depth;
    const int rows_left = (across ? depth_left : lines_) - line(0);
    const int run_left = (across ? lines_ : depth_left) - in_quad();
    const char* first = start_ + (first_depth * matrix_.depth_bytes + line(0) * pitch + in_quad() * element_bytes);
    Units units;
    if (bits == 16 && matrix_.by_words) {
#pragma unroll
      for (int i = 0; i < lane_lines * 4; ++i) {
        const int row = apart(i / 4), word = i % 4;
        units[i / 4][word] = load_if<32>(row < rows_left && 2 * word < run_left, first + row * pitch + 4 * word);
      }
      return units;
    }
#pragma unroll
    for (int i = 0; i < lane_lines; ++i)
      units[i] = load_words_if<4>(apart(i) < rows_left && run_left > 0, first + apart(i) * pitch);
    return units;
  }

  // Follows load(), as late as it can, since it waits for the loads.
  KREG_DEVICE Units along_depth(const Units& loaded) const {
    return matrix_.access == NarrowAccess::across ? transposed(loaded) : loaded;
  }

 private:
  static constexpr int element_bytes = Config.element_bytes();
  static constexpr int bits = 8 * element_bytes;
  static constexpr int unit_elements = Config.unit_elements();

  // From a lane's first line.
  static KREG_DEVICE int apart(int number) { return bits == 16 ? number * 2 : number / 2 * 16 + number % 2; }
  static KREG_DEVICE int in_quad() { return lane_index() % 4 * unit_elements; }

  // Lines past the end repeat the last one.
  KREG_DEVICE Units load_elements(int depth) const {
    Units units{};
#pragma unroll
    for (int element = 0; element < unit_elements; ++element) {
      const char* across = start_ + (depth + element) * matrix_.depth_bytes;
#pragma unroll
      for (int i = 0; i < lane_lines; ++i) {
        const char* address = across + min(line(i), lines_ - 1) * matrix_.line_bytes;
        units[i][element * bits / 32] += load_if<bits>(depth + element < matrix_.depth, address) << element * bits % 32;
      }
    }
    return units;
  }

  KREG_DEVICE Units load_pairs(int depth) const {
    Units units;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const char* across = start_ + ((depth + word) * matrix_.depth_bytes + line(0) * element_bytes);
#pragma unroll
      for (int i = 0; i < lane_lines; i += 2) {
        const auto pair =
            load_words_if<2>(depth + word < matrix_.depth && line(i) < lines_, across + apart(i) * element_bytes);
        units[word][i] = pair[0];
        units[word][i + 1] = pair[1];
      }
    }
    return units;
  }

  static KREG_DEVICE Units transposed(const Units& across) {
    Units along;
#pragma unroll
    for (int i = 0; i < lane_lines * lane_lines; ++i) {
      const uint32_t word = across[i % lane_lines][i / lane_lines];
      along[i / lane_lines][i % lane_lines] = bits == 16 ? transposed_matrix(word) : word;
    }
    return along;
  }

  const NarrowMatrix& matrix_;
  const char* start_;
  int lines_;
};

}  // namespace kreg
