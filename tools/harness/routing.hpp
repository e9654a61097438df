// How the rows of a grouped product, or its depth, are shared among the experts.
#pragma once

#include <kreg/kreg.hpp>
#include <vector>

namespace kreg::harness {

// The operands of these names. Each is empty if the problem has none.
struct Routing {
  std::vector<int32_t> ends;
  std::vector<int32_t> row_index;
};

// Each of these takes a resolved problem, and depends only on its sizes.

// As a trained router's: every row goes to an expert, and a popular expert gets a few times the rows of a rare one.
Routing typical_routing(const Problem& problem);
// Experts of very different sizes, with empty and single-row ones among them, which may leave the last rows out.
Routing lopsided_routing(const Problem& problem, uint64_t seed);
// Ends out of order and out of range, indices out of range, and no rows at all.
std::vector<Routing> hostile_routings(const Problem& problem);

// What the experts take part in, once the ends are clamped.
struct LiveShare {
  int64_t experts = 0;  // that are not empty
  int64_t end = 0;      // of the last one
};
LiveShare live_share(const Problem& problem, const Routing& routing);

// The bytes of all the operands of a timed run, without those of the experts that it leaves empty.
size_t live_bytes(const Problem& problem);

}  // namespace kreg::harness
