// Padding adds nothing to a sum, yet the fast loops multiply it as zeros, and zero times an infinity or a NaN is NaN.
// Such a factor leaves no sum finite that it is multiplied into. So a kernel probes one sum among all that share their
// factors, and leaves the padding out, slowly, only where that one is not finite.
#pragma once

#include "cpu/kernels/vector.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

template <class Number>
class FiniteProbe {
 public:
  // A number less itself has no bit set, unless it is an infinity or a NaN.
  KREG_ALWAYS_INLINE void add(Vector<Number> numbers) { bits_ |= bits_as<Words>(numbers - numbers); }

  [[nodiscard]] KREG_ALWAYS_INLINE bool all_finite() const { return is_zero(bits_); }

 private:
  Words bits_{};
};

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
