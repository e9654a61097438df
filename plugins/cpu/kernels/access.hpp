// Moves numbers between the caller's tensors and a thread's scratch. A tensor is touched only where it has elements;
// scratch has room for whole vectors.
#pragma once

#include <span>

#include "cpu/kernels/codec.hpp"
#include "cpu/kernels/rows.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

struct Input {
  const void* data;
  kreg_type type;
  int32_t zero = 0;

  static Input of(kreg_operand operand, const Formats& formats, const kreg_operands& operands) {
    return operand == KREG_OPERAND_A ? Input{operands.a, formats.a, operands.scalars->a_zero}
                                     : Input{operands.b, formats.b, operands.scalars->b_zero};
  }
};

// Lines of evenly spaced elements in a tensor.
struct Grid {
  int64_t offset;
  int64_t lines, line_step;
  int64_t count, step;
};

template <class Number>
KREG_ALWAYS_INLINE Number* scratch_at(std::byte* scratch, size_t offset) {
  return reinterpret_cast<Number*>(scratch + offset);
}

// Writes whole vectors, so it may pass `to + count`.
template <class Number>
KREG_ALWAYS_INLINE void clear(Number* to, int64_t count) {
  for (int64_t i = 0; i < count; i += lanes<Number>) {
    store(to + i, Vector<Number>{});
    asm("");  // or the loop becomes a call to memset, which costs more than a short run
  }
}

// Writes whole vectors too.
template <class Codec, class Number>
KREG_ALWAYS_INLINE void read_run(Number* to, const typename Codec::Raw* from, int64_t step, int64_t count,
                                 int32_t zero) {
  using Raw = typename Codec::Raw;
  constexpr int width = lanes<Number>;
  if (step == 1) {
    int64_t i = 0;
    for (; i + width <= count; i += width) store(to + i, Codec::decode(load<Raw, width>(from + i), zero));
    if (i < count) store(to + i, Codec::decode(load_first<Raw, width>(from + i, count - i), zero));
  } else if constexpr (std::is_same_v<Raw, Number>) {
    for (int64_t i = 0; i < count; ++i) to[i] = from[i * step];
  } else {
    for (int64_t i = 0; i < count; i += width) {
      Raw raws[width]{};
      for (int64_t j = 0; j < std::min<int64_t>(width, count - i); ++j) raws[j] = from[(i + j) * step];
      store(to + i, Codec::decode(load<Raw, width>(raws), zero));
    }
  }
}

template <class Number>
[[gnu::noinline]] void read_grid(Number* to, int64_t pitch, Input input, Grid grid) {
  with_codec<Number>(input.type, [&]<class Codec>(Codec /*codec*/) {
    const auto* from = static_cast<const typename Codec::Raw*>(input.data) + grid.offset;
    for (int64_t line = 0; line < grid.lines; ++line) {
      read_run<Codec>(to + line * pitch, from + line * grid.line_step, grid.step, grid.count, input.zero);
    }
  });
}

template <class Number>
[[gnu::noinline]] void write_grid(void* data, kreg_type type, int32_t zero, Grid grid, const Number* from,
                                  int64_t pitch) {
  with_codec<Number>(type, [=]<class Codec>(Codec /*codec*/) {
    constexpr int width = lanes<Number>;
    for (int64_t line = 0; line < grid.lines; ++line) {
      auto* to = static_cast<typename Codec::Raw*>(data) + grid.offset + line * grid.line_step;
      for (int64_t i = 0; i < grid.count; i += width) {
        const auto raws = Codec::encode(load(from + line * pitch + i), zero);
        const int64_t count = std::min<int64_t>(width, grid.count - i);
        if (grid.step != 1) {
          for (int64_t j = 0; j < count; ++j) to[(i + j) * grid.step] = raws[j];
        } else if (count == width) {
          store(to + i, raws);
        } else {
          store_first(to + i, raws, count);
        }
      }
    }
  });
}

// Cache lines that a task will soon need. A kernel asks for them a few at a time between its multiplications, so
// that memory works while it does.
using Lines = std::span<const uintptr_t>;

KREG_ALWAYS_INLINE void prefetch(uintptr_t line) {
  constexpr int into_l2 = 2;
  __builtin_prefetch(reinterpret_cast<const void*>(line), 0, into_l2);
}

class Upcoming {
 public:
  explicit Upcoming(uintptr_t* room) : lines_(room) {}

  void restart() { taken_ = count_ = 0; }

  void add(const void* data, kreg_type type, int64_t offset, int64_t elements) {
    const int64_t element_bytes = kreg_type_bits(type) / 8;
    const uintptr_t first = reinterpret_cast<uintptr_t>(data) + offset * element_bytes;
    const uintptr_t start = first / line_bytes * line_bytes;
    const auto wanted = static_cast<int64_t>(ceil_div(first + elements * element_bytes - start, line_bytes));
    const int64_t count = std::min(wanted, most_upcoming - count_);
    uintptr_t* to = lines_ + count_;
    for (int64_t i = 0; i < count; ++i) to[i] = start + i * line_bytes;
    count_ += count;
  }

  [[nodiscard]] int64_t share(int64_t takers) const { return ceil_div(count_, takers); }

  Lines take(int64_t most) {
    const int64_t count = std::min(most, count_ - taken_);
    taken_ += count;
    return {lines_ + taken_ - count, static_cast<size_t>(count)};
  }

 private:
  uintptr_t* lines_;
  int64_t count_ = 0;
  int64_t taken_ = 0;
};

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
