#include "harness/distribution.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "harness/parallel.hpp"

namespace kreg::harness {
namespace {

// Numbers are drawn from a table of ready codes, which makes every type as cheap as a copy.
constexpr size_t table_size = 4096;
using Table = std::array<uint64_t, table_size>;

// One entry from each equal slice of the distribution, so that the table's mean is the distribution's.
Table tabulate(const Distribution& d, const Format& format, uint64_t seed) {
  Table table;
  table.fill(format.encode(d.centre));
  const auto entries = 2 * static_cast<size_t>(std::max(1.0, std::round(d.density * table_size / 2)));
  for (size_t i = 0; i < entries; ++i) {
    const double jitter = static_cast<double>(random_bits(~seed, i) >> 11) * 0x1p-53;
    double deviation = d.low + (d.high - d.low) * (static_cast<double>(i) + jitter) / static_cast<double>(entries);
    if (d.quantum != 0) {
      const double steps = std::floor(deviation / d.quantum);
      deviation = d.quantum * (steps < 0 ? steps : steps + 1);
    }
    table[i] = format.encode(d.centre + deviation);
    if (d.nudged && format.decode(table[i]) != 0) table[i] = i % 2 == 0 ? table[i] - 1 : table[i] + 1;
  }
  return table;
}

// `begin` is a multiple of 8, and so is `end` for sub-byte numbers.
template <int bits>
void draw(std::byte* memory, size_t begin, size_t end, const Table& table, uint64_t seed) {
  constexpr size_t per_word = 4;
  for (size_t first = begin; first < end; first += per_word) {
    uint64_t random = random_bits(seed, first / per_word);
    for (size_t slot = first; slot < std::min(first + per_word, end); ++slot, random >>= 16) {
      const uint64_t& code = table[random % table_size];
      std::byte* target = memory + slot * bits / 8;
      if constexpr (bits >= 8) {
        std::memcpy(target, &code, bits / 8);
      } else {
        const size_t shift = slot * bits % 8;
        *target = (shift == 0 ? std::byte{} : *target) | static_cast<std::byte>(code << shift);
      }
    }
  }
}

auto* draw_for(int bits) {
  switch (bits) {
    case 1: return &draw<1>;
    case 4: return &draw<4>;
    case 8: return &draw<8>;
    case 16: return &draw<16>;
    case 32: return &draw<32>;
    default: return &draw<64>;
  }
}

}  // namespace

uint64_t random_bits(uint64_t seed, uint64_t counter) {
  uint64_t bits = seed + (counter + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

double Distribution::mean() const {
  const auto sum = [&](double reach) { return reach * (reach + quantum) / 2; };
  return density * (sum(high) - sum(-low)) / (high - low);
}

double Distribution::mean_square() const {
  const auto sum = [&](double reach) { return reach * (reach + quantum) * (2 * reach + quantum) / 6; };
  return density * (sum(high) + sum(-low)) / (high - low);
}

double Distribution::peak() const { return std::max(high, -low); }

bool Distribution::narrow() {
  constexpr double finest_reach = 1.0 / 16;  // below this, e4m3 has few numbers left
  if (peak() <= (quantum != 0 ? quantum : finest_reach)) return false;
  const double reach = quantum != 0 ? std::floor(peak() / 2 / quantum) * quantum : peak() / 2;
  low = std::max(low, -reach);
  high = std::min(high, reach);
  if (high - low == quantum) density = std::min(density, 0.5);  // one value alone would hide a wrong index
  return true;
}

bool Distribution::thin_out() {
  if (density < 4.0 / table_size) return false;
  density *= 0.8;
  return true;
}

void fill(const Tensor& tensor, std::byte* memory, const Distribution& distribution, uint64_t seed, std::byte poison) {
  const Format& format = tensor.format();
  seed = random_bits(0, seed);
  const Table table = tabulate(distribution, format, seed);
  std::array<std::byte, sizeof(uint64_t)> poison_bytes;
  poison_bytes.fill(poison);
  const uint64_t poison_code = format.load(poison_bytes.data(), 0);

  for_slices(tensor.slots(), [&](size_t begin, size_t end) {
    draw_for(format.bits)(memory, begin, end, table, seed);
    if (!tensor.has_gaps()) return;
    for (size_t slot = begin; slot < end; ++slot) {
      if (!tensor.uses(slot)) format.store(memory, slot, poison_code);
    }
  });
}

}  // namespace kreg::harness
