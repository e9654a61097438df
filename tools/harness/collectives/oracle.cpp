#include "harness/collectives/oracle.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <sstream>

#include "harness/numbers.hpp"

namespace kreg::harness {
namespace {

constexpr size_t longest_period = 16381;

bool reduces(const Problem& problem) { return problem.op <= KREG_OP_REDUCE_SCATTER; }

bool is_float(kreg_type type) {
  return type == KREG_TYPE_F16 || type == KREG_TYPE_BF16 || type == KREG_TYPE_F32 || type == KREG_TYPE_F64;
}

bool is_signed(kreg_type type) { return type == KREG_TYPE_S8 || type == KREG_TYPE_S32 || type == KREG_TYPE_S64; }

// Any bits, except that a product stays away from 0 and from overflow, and sums of floats are inexact, so that their
// order shows.
uint64_t draw(const Problem& problem, std::mt19937_64& random) {
  const uint64_t bits = random();
  const bool product = problem.reduction == KREG_REDUCTION_PROD;
  if (!reduces(problem) || !is_float(problem.type)) return product ? bits | 1 : bits;
  const bool selects = problem.reduction == KREG_REDUCTION_MIN || problem.reduction == KREG_REDUCTION_MAX;
  const int exponent = product ? -static_cast<int>(bits >> 3 & 1) : static_cast<int>(bits >> 3 & 15) - 12;
  const double magnitude = std::ldexp(1 + static_cast<double>(bits >> 12) * 0x1p-52, exponent);
  const Format& format = format_of(problem.type);
  return format.encode(selects && (bits & 3) == 0 ? NAN : format.round((bits & 4) != 0 ? -magnitude : magnitude));
}

}  // namespace

CollectiveOracle::CollectiveOracle(const Problem& problem, uint64_t seed)
    : problem_(problem),
      element_bytes_(kreg_type_bits(problem.type) / 8),
      input_elements_(operand_bytes(problem, KREG_OPERAND_A) / element_bytes_) {
  const size_t period = std::min(input_elements_, longest_period);
  const size_t part = std::min(element_bytes_, sizeof(uint64_t));
  std::mt19937_64 random(seed);
  for (int rank = 0; rank < problem.ranks; ++rank) {
    Period& input = inputs_.emplace_back(period * element_bytes_);
    for (size_t offset = 0; offset < input.size(); offset += part) {
      const uint64_t bits = draw(problem, random);
      std::memcpy(&input[offset], &bits, part);
    }
  }
  if (!reduces(problem)) return;
  reduced_.resize(period * element_bytes_);
  for (size_t i = 0; i < period; ++i) {
    const uint64_t bits = is_float(problem.type) ? reduce_floats(i) : reduce_integers(i);
    std::memcpy(&reduced_[i * element_bytes_], &bits, element_bytes_);
  }
}

uint64_t CollectiveOracle::scalar(int rank) const {
  const int factor = 1 + rank % 3;
  if (!is_float(problem_.type)) return static_cast<uint64_t>(static_cast<int64_t>(problem_.scalar)) * factor;
  const Format& format = format_of(problem_.type);
  return format.encode(format.round(problem_.scalar * factor));
}

uint64_t CollectiveOracle::element(const std::byte* memory, size_t index) const {
  uint64_t bits = 0;
  std::memcpy(&bits, memory + index * element_bytes_, std::min(element_bytes_, sizeof bits));
  return bits;
}

uint64_t CollectiveOracle::reduce_integers(size_t index) const {
  const int spare_bits = 64 - kreg_type_bits(problem_.type);
  const auto as_signed = [&](uint64_t bits) { return static_cast<int64_t>(bits << spare_bits) >> spare_bits; };
  const auto less = [&](uint64_t left, uint64_t right) {
    return is_signed(problem_.type) ? as_signed(left) < as_signed(right) : left < right;
  };
  if (problem_.reduction == KREG_REDUCTION_AVG) {
    __extension__ __int128 sum = 0;
    for (const Period& input : inputs_) {
      const uint64_t value = element(input.data(), index);
      sum = is_signed(problem_.type) ? sum + as_signed(value) : sum + value;
    }
    return static_cast<uint64_t>(sum / problem_.ranks);
  }
  uint64_t result = 0;
  for (int rank = 0; rank < problem_.ranks; ++rank) {
    uint64_t value = element(inputs_[rank].data(), index);
    if (problem_.reduction == KREG_REDUCTION_PREMULSUM) value *= scalar(rank);
    switch (problem_.reduction) {
      case KREG_REDUCTION_PROD: result = rank == 0 ? value : result * value; break;
      case KREG_REDUCTION_MIN: result = rank == 0 ? value : std::min(result, value, less); break;
      case KREG_REDUCTION_MAX: result = rank == 0 ? value : std::max(result, value, less); break;
      default: result += value;
    }
  }
  return result;
}

// An f64 operation on f32 numbers, rounded to f32, gives what the f32 operation does.
uint64_t CollectiveOracle::reduce_floats(size_t index) const {
  const Format& format = format_of(problem_.type);
  const auto rounded = [&](double value) { return problem_.type == KREG_TYPE_F64 ? value : static_cast<float>(value); };
  double result = 0;
  for (int rank = 0; rank < problem_.ranks; ++rank) {
    volatile double value = format.read(inputs_[rank].data(), index);  // volatile keeps the product from being fused
    if (problem_.reduction == KREG_REDUCTION_PREMULSUM) value = rounded(value * format.decode(scalar(rank)));
    if (rank == 0) {
      result = value;
      continue;
    }
    switch (problem_.reduction) {
      case KREG_REDUCTION_PROD: result = rounded(result * value); break;
      case KREG_REDUCTION_MIN: result = std::fmin(result, value); break;
      case KREG_REDUCTION_MAX: result = std::fmax(result, value); break;
      default: result = rounded(result + value);
    }
  }
  if (problem_.reduction == KREG_REDUCTION_AVG) result = rounded(result / static_cast<double>(problem_.ranks));
  return format.encode(format.round(result));
}

std::string CollectiveOracle::judge(const std::byte* got, size_t first, size_t count, const Period& period,
                                    size_t phase) const {
  const size_t length = period.size() / element_bytes_;
  const bool floats = reduces(problem_) && is_float(problem_.type);
  const auto is_nan = [&](uint64_t bits) { return floats && std::isnan(format_of(problem_.type).decode(bits)); };
  for (size_t done = 0, run = 0; done < count; done += run) {
    const size_t at = (phase + done) % length;
    run = std::min(length - at, count - done);
    const std::byte* ours = got + (first + done) * element_bytes_;
    const std::byte* right = period.data() + at * element_bytes_;
    if (std::memcmp(ours, right, run * element_bytes_) == 0) continue;
    for (size_t i = 0; i < run; ++i) {
      if (std::memcmp(ours + i * element_bytes_, right + i * element_bytes_, element_bytes_) == 0) continue;
      if (is_nan(element(ours, i)) && is_nan(element(right, i))) continue;
      std::ostringstream text;
      text << "element " << first + done + i << " is 0x" << std::hex << element(ours, i) << ", not 0x"
           << element(right, i);
      return text.str();
    }
  }
  return {};
}

std::string CollectiveOracle::judge_input(int rank, const std::byte* got) const {
  return judge(got, 0, input_elements_, inputs_[rank], 0);
}

std::string CollectiveOracle::judge_output(int rank, const std::byte* got) const {
  const auto count = static_cast<size_t>(problem_.elements);
  const size_t ranks = inputs_.size();
  switch (problem_.op) {
    case KREG_OP_REDUCE_SCATTER: return judge(got, 0, count, reduced_, rank * count);
    case KREG_OP_BROADCAST: return judge(got, 0, count, inputs_[problem_.root], 0);
    case KREG_OP_SENDRECV: return judge(got, 0, count, inputs_[(rank + ranks - 1) % ranks], 0);
    case KREG_OP_ALL_GATHER:
      for (size_t source = 0; source < ranks; ++source) {
        if (std::string wrong = judge(got, source * count, count, inputs_[source], 0); !wrong.empty()) return wrong;
      }
      return {};
    default: return judge(got, 0, count, reduced_, 0);
  }
}

}  // namespace kreg::harness
