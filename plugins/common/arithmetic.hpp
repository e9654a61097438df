// Integer arithmetic for host and device.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define KREG_HOST_DEVICE __host__ __device__ __forceinline__
#define KREG_DEVICE __device__ __forceinline__
#else
#define KREG_HOST_DEVICE inline
#endif

namespace kreg {

inline constexpr int warp_size = 32;
inline constexpr int sector_bytes = 32;      // the least that moves between memory and a cache
inline constexpr int first_async_arch = 80;  // that has cp.async

template <class T, class U>
KREG_HOST_DEVICE constexpr T ceil_div(T value, U divisor) {
  return static_cast<T>((value + divisor - 1) / divisor);
}

template <class T, class U>
KREG_HOST_DEVICE constexpr T round_up(T value, U multiple) {
  return static_cast<T>(ceil_div(value, multiple) * multiple);
}

// The least number of parts, or the least size of one, that serves as well as `most` does.
template <class T, class U>
KREG_HOST_DEVICE constexpr T evened(T whole, U most) {
  return ceil_div(whole, ceil_div(whole, most));
}

struct Tile {
  int m, n, k;
};

// Divides numbers below 2^31 by a multiplication and a shift.
class Divisor {
 public:
  struct Result {
    int quotient, remainder;
  };

  constexpr Divisor() = default;
  constexpr explicit Divisor(int64_t value) : value_(static_cast<int>(value)) {
    while ((int64_t{1} << shift_) < value) ++shift_;
    multiplier_ = static_cast<uint32_t>((((int64_t{1} << shift_) - value) << 32) / value + 1);
  }

  [[nodiscard]] KREG_HOST_DEVICE constexpr int value() const { return value_; }

  [[nodiscard]] KREG_HOST_DEVICE constexpr Result divide(int dividend) const {
    const auto number = static_cast<uint32_t>(dividend);
    const auto high = static_cast<uint32_t>(uint64_t{number} * multiplier_ >> 32);
    const auto quotient = static_cast<int>((high + number) >> shift_);
    return {quotient, dividend - quotient * value_};
  }

 private:
  int value_ = 1;
  uint32_t multiplier_ = 1;
  int shift_ = 0;
};

}  // namespace kreg
