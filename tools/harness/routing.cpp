#include "harness/routing.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "harness/distribution.hpp"
#include "harness/pointer_arrays.hpp"

namespace kreg::harness {
namespace {

int64_t ragged_size(const Problem& problem) { return problem.ragged == KREG_RAGGED_M ? problem.m : problem.k; }
bool is_routed(const Problem& problem) { return problem.ragged != KREG_RAGGED_NONE && problem.batch != 0; }

class Dice {
 public:
  Dice(int64_t size, int64_t experts, uint64_t seed) : seed_(random_bits(random_bits(seed, size), experts)) {}

  int64_t below(int64_t count) { return static_cast<int64_t>(random_bits(seed_, throws_++) % count); }

 private:
  uint64_t seed_;
  uint64_t throws_ = 0;
};

std::vector<int32_t> random_rows(const Problem& problem, Dice& dice) {
  std::vector<int32_t> rows(problem.a_rows != 0 ? problem.m : 0);
  for (int32_t& row : rows) row = static_cast<int32_t>(dice.below(problem.a_rows));
  return rows;
}

}  // namespace

Routing typical_routing(const Problem& problem) {
  if (!is_routed(problem)) return {};
  const int64_t size = ragged_size(problem);
  Dice dice(size, problem.batch, 0);
  // The logarithms of the experts' popularities have a deviation of 0.5.
  std::vector<int64_t> running_popularity(problem.batch);
  int64_t total = 0;
  for (int64_t& running : running_popularity) {
    running = total +=
        std::llround(std::exp(5 + 0.001 * static_cast<double>(dice.below(1000) + dice.below(1000) + dice.below(1000))));
  }
  std::vector<std::vector<int32_t>> tokens(problem.batch);
  for (int64_t i = 0; i < size; ++i) {
    const auto expert = std::upper_bound(running_popularity.begin(), running_popularity.end(), dice.below(total));
    tokens[expert - running_popularity.begin()].push_back(static_cast<int32_t>(i * problem.a_rows / size));
  }
  Routing routing;
  size_t end = 0;
  for (const std::vector<int32_t>& own : tokens) {
    routing.ends.push_back(static_cast<int32_t>(end += own.size()));
    if (problem.a_rows != 0) routing.row_index.insert(routing.row_index.end(), own.begin(), own.end());
  }
  return routing;
}

Routing lopsided_routing(const Problem& problem, uint64_t seed) {
  if (!is_routed(problem)) return {};
  const int64_t size = ragged_size(problem);
  Dice dice(size, problem.batch, random_bits(seed, problem.m + problem.n + problem.k));
  const int64_t last = size - (dice.below(2) == 0 ? dice.below(size / 8 + 1) : 0);

  // Cuts at random places. Of each four experts, one is then emptied and one left with a single row.
  std::vector<int32_t> ends(problem.batch, static_cast<int32_t>(last));
  std::generate(ends.begin(), ends.end() - 1, [&] { return static_cast<int32_t>(dice.below(last + 1)); });
  std::sort(ends.begin(), ends.end());
  const int64_t phase = dice.below(4);
  for (int64_t expert = 0; expert + 1 < problem.batch; ++expert) {
    const int32_t begin = expert == 0 ? 0 : ends[expert - 1];
    if ((expert + phase) % 4 == 0) ends[expert] = begin;
    if ((expert + phase) % 4 == 2) ends[expert] = std::min(begin + 1, ends[expert]);
  }
  if (problem.batch > 2 && dice.below(3) == 0) ends[problem.batch - 2] = ends.back();
  return {ends, random_rows(problem, dice)};
}

std::vector<Routing> hostile_routings(const Problem& problem) {
  if (!is_routed(problem)) return {};
  const auto spoiled = [&](uint64_t seed, const std::array<int64_t, 4>& ends) {
    Routing routing = lopsided_routing(problem, seed);
    for (size_t i = 0; i < ends.size(); ++i) {
      routing.ends[i * routing.ends.size() / ends.size()] = static_cast<int32_t>(ends[i]);
    }
    const std::array<int64_t, 4> rows{-1, problem.a_rows, INT32_MIN, INT32_MAX};
    for (size_t i = 0; i < routing.row_index.size(); i += 3) routing.row_index[i] = static_cast<int32_t>(rows[i % 4]);
    return routing;
  };
  const int64_t size = ragged_size(problem);
  Routing nothing = lopsided_routing(problem, 2);
  std::fill(nothing.ends.begin(), nothing.ends.end(), 0);
  return {spoiled(3, {-7, 2 * size / 3, size / 5, std::min<int64_t>(size + 1000, INT32_MAX)}),
          spoiled(4, {size / 3, INT32_MIN, INT32_MAX, -1}), nothing};
}

LiveShare live_share(const Problem& problem, const Routing& routing) {
  LiveShare live;
  for (const int32_t given : routing.ends) {
    const int64_t end = std::clamp<int64_t>(given, live.end, ragged_size(problem));
    live = {live.experts + (end > live.end ? 1 : 0), end};
  }
  return live;
}

size_t live_bytes(const Problem& problem) {
  Problem live = strided_form(problem);
  if (problem.ragged == KREG_RAGGED_M) live.batch = live_share(problem, typical_routing(problem)).experts;
  size_t bytes = 0;
  for (size_t operand = 0; operand < operand_table().size(); ++operand) {
    bytes += operand_bytes(live, static_cast<kreg_operand>(operand));
  }
  return bytes;
}

}  // namespace kreg::harness
