#include "harness/compare.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <sstream>

#include "harness/parallel.hpp"

namespace kreg::harness {
namespace {

class Comparison {
 public:
  Comparison(const Tensor& tensor, const std::byte* got, const std::byte* want, const Tolerance& tolerance)
      : tensor_(tensor), format_(tensor.format()), got_(got), want_(want), tolerance_(tolerance) {}

  [[nodiscard]] bool any_wrong() const {
    std::atomic<bool> found = false;
    for_slices(tensor_.slots(), [&](size_t begin, size_t end) {
      // Most words are equal as they stand, even where the outputs are not.
      const size_t per_word = 64 / format_.bits;
      size_t byte = begin * format_.bits / 8;
      for (size_t first = begin; first < end && !found; first += per_word, byte += 8) {
        const size_t last = std::min(first + per_word, end);
        if (last - first == per_word && std::memcmp(got_ + byte, want_ + byte, 8) == 0) continue;
        for (size_t slot = first; slot < last; ++slot) {
          if (is_wrong(slot)) found = true;
        }
      }
    });
    return found;
  }

  [[nodiscard]] std::string describe() const {
    const std::string numbers = describe_numbers();
    const std::string gaps = describe_gaps();
    return numbers + (numbers.empty() || gaps.empty() ? "" : "\n") + gaps;
  }

 private:
  [[nodiscard]] bool is_wrong(size_t slot) const {
    const uint64_t got_code = format_.load(got_, slot);
    const uint64_t want_code = format_.load(want_, slot);
    if (got_code == want_code) return false;
    return !tensor_.uses(slot) || !is_close(format_.decode(got_code), format_.decode(want_code), slot);
  }

  [[nodiscard]] bool is_close(double got, double want, size_t slot) const {
    if (got == want) return true;  // +0 and -0
    if (std::isnan(got) && std::isnan(want)) return true;
    // Whether a part of a complex product is an Inf or a NaN depends on the formula that multiplies.
    if (!std::isfinite(got) && !std::isfinite(want)) return is_complex(tensor_.type());
    if (tolerance_.error == 0 || !std::isfinite(got) || !std::isfinite(want)) return false;
    if (tensor_.type() == KREG_TYPE_TF32 && format_.round(got) != got) return false;
    const double distance = std::abs(got - want);
    if (distance <= tolerance_.error) return true;

    const double step = format_.step(std::max(std::abs(got), std::abs(want)));
    if (distance > tolerance_.error + step) return false;
    if (tolerance_.unrounded == nullptr) return true;
    const double unrounded = format_of(tolerance_.unrounded_type).read(tolerance_.unrounded, slot);
    return std::abs(got - tolerance_.zero_point - unrounded) <= tolerance_.error + step / 2;
  }

  [[nodiscard]] std::string describe_numbers() const {
    constexpr size_t examples_shown = 6;
    const std::vector<Axis>& axes = tensor_.axes();
    std::vector<int64_t> lowest(axes.size(), INT64_MAX);
    std::vector<int64_t> highest(axes.size(), 0);
    size_t wrong = 0;
    size_t not_finite = 0;
    std::ostringstream examples;
    examples.precision(format_.bits == 64 ? 17 : 10);

    tensor_.for_each([&](Tensor::Coordinates at, size_t slot) {
      if (!is_wrong(slot)) return;
      for (size_t i = 0; i < at.size(); ++i) {
        lowest[i] = std::min(lowest[i], at[i]);
        highest[i] = std::max(highest[i], at[i]);
      }
      const double got = format_.read(got_, slot);
      if (!std::isfinite(got) && std::isfinite(format_.read(want_, slot))) ++not_finite;
      if (++wrong > examples_shown) return;
      for (size_t i = 0; i < at.size(); ++i) examples << (i == 0 ? "\n(" : ", ") << at[i];
      examples << "): got " << got << ", want " << format_.read(want_, slot);
    });
    if (wrong == 0) return {};

    std::ostringstream text;
    text << wrong << " of " << tensor_.count() << " wrong";
    if (not_finite != 0)
      text << " (" << not_finite << " not finite: left unwritten, or computed from poison, an Inf or a NaN)";
    if (tolerance_.error != 0) text << " by more than " << tolerance_.error << " and rounding";
    for (size_t i = 0; i < axes.size(); ++i) {
      text << (i == 0 ? ", within " : ", ") << axes[i].name << ' ' << lowest[i] << ".." << highest[i] << " of "
           << axes[i].extent;
    }
    return text.str() + examples.str();
  }

  [[nodiscard]] std::string describe_gaps() const {
    size_t written = 0;
    size_t first = 0;
    for (size_t slot = 0; tensor_.has_gaps() && slot < tensor_.slots(); ++slot) {
      if (!tensor_.uses(slot) && is_wrong(slot) && written++ == 0) first = slot;
    }
    if (written == 0) return {};
    return std::to_string(written) + " written in its gaps, the first at offset " + std::to_string(first);
  }

  const Tensor& tensor_;
  const Format& format_;
  const std::byte* got_;
  const std::byte* want_;
  const Tolerance& tolerance_;
};

}  // namespace

std::string compare(const Tensor& tensor, const std::byte* got, const std::byte* want, const Tolerance& tolerance) {
  const Comparison comparison(tensor, got, want, tolerance);
  return comparison.any_wrong() ? comparison.describe() : std::string();
}

std::string doubt(const Tensor& tensor, const std::byte* want, double zero_point, size_t written) {
  constexpr size_t sample_size = 8192;
  constexpr size_t enough_to_judge = 256;
  const Format& format = tensor.format();
  size_t seen = 0;
  size_t saturated = 0;
  for (size_t slot = 0; slot < std::min(written, tensor.slots()); slot += (tensor.slots() / sample_size) | 1) {
    if (!tensor.uses(slot)) continue;
    const double value = format.read(want, slot);
    if (!std::isfinite(value)) return "the reference's results are not all finite";
    ++seen;
    // An unsigned output that stops at its zero only acts as a relu.
    if (value != zero_point && (value == format.lowest || value == format.highest)) ++saturated;
  }
  if (seen < enough_to_judge || 2 * saturated < seen) return {};
  return std::to_string(100 * saturated / seen) + "% of the reference's results saturate";
}

}  // namespace kreg::harness
