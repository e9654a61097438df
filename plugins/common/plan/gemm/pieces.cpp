#include "common/plan/gemm/pieces.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "common/plan/gemm/cut.hpp"
#include "common/plan/gemm/direct.hpp"
#include "common/plan/output_stage.hpp"
#include "common/plan/relay.hpp"

namespace kreg {
namespace {

// The variant does not name the cut, which follows from the problem.
constexpr int64_t in_pieces = 190;
constexpr Variant running_sums{.apart = true};

using Candidates = std::vector<kreg_candidate>;

Candidates candidates_of(const GemmKernels& kernels, const Piece& piece, const kreg_device& device) {
  Candidates found;
  Relay relay([&](const kreg_candidate& each) { found.push_back(each); });
  kernels.offer(piece.problem, piece.product, device, relay.offers());
  if (const char* pin = piece.problem.kernel)
    std::erase_if(found, [pin](const kreg_candidate& each) { return fnmatch(pin, each.kernel, FNM_CASEFOLD) != 0; });
  return found;
}

// Of one kernel: its fastest variant within `room`, or failing that its smallest. Null if it is not among them.
const kreg_candidate* best_variant(const Candidates& candidates, const char* kernel, size_t room) {
  const auto rank = [&](const kreg_candidate& each) {
    return std::pair(std::max(each.workspace_bytes, room), each.estimated_us);
  };
  const kreg_candidate* best = nullptr;
  for (const kreg_candidate& each : candidates) {
    if (each.kernel == kernel && (best == nullptr || rank(each) < rank(*best))) best = &each;
  }
  return best;
}

// The pieces of one shape, and what they add to the plan.
class PieceKind {
 public:
  [[gnu::cold]] PieceKind(const GemmKernels& kernels, const Cut& cut, const Cut::Shape& shape,
                          const kreg_device& device, bool every_kernel)
      : finished_(cut.piece(shape.extents)), multiplied_(finished_), pieces_(static_cast<double>(shape.pieces)) {
    if (cut.keeps_running_sums()) {
      WorkspaceLayout layout;
      sums_ = OutputWorkspace(finished_.problem, finished_.product.output, running_sums, 0, layout);
      sums_bytes_ = layout.bytes();
      multiplied_ = cut.summing_piece(shape.extents, sums_.partials);
      finish_us_ = output_stage_us(finished_.problem, finished_.product.output, running_sums, device) /
                   static_cast<double>(cut.count(Axis::depth));
    }
    if (every_kernel) multiplied_.problem.kernel = "*";
    candidates_ = candidates_of(kernels, multiplied_, device);
  }

  [[nodiscard]] const Candidates& candidates() const { return candidates_; }

  [[nodiscard]] const kreg_candidate* variant_of(const char* kernel) const {
    const auto cap = static_cast<size_t>(multiplied_.problem.max_workspace);
    return best_variant(candidates_, kernel, cap - std::min(cap, sums_bytes_));
  }
  [[nodiscard]] size_t workspace_bytes(const kreg_candidate& each) const { return sums_bytes_ + each.workspace_bytes; }
  [[nodiscard]] double estimated_us(const kreg_candidate& each) const {
    return pieces_ * (each.estimated_us + finish_us_);
  }

  struct Planned {
    std::unique_ptr<Plan> product;
    size_t sums_bytes;
    Step finish;
  };
  [[nodiscard]] Planned plan(const GemmKernels& kernels, const char* kernel, const kreg_device& device) const {
    Planned planned{
        kernels.plan(multiplied_.problem, multiplied_.product, device, *variant_of(kernel)), sums_bytes_, {}};
    if (sums_bytes_ > 0) {
      planned.finish = OutputStage(finished_.problem, device, finished_.product.output, {}, running_sums, sums_)
                           .around([](const Run&, const EpilogueParams&) {});
    }
    return planned;
  }

 private:
  Piece finished_, multiplied_;
  double pieces_;
  OutputWorkspace sums_;
  size_t sums_bytes_ = 0;
  double finish_us_ = 0;
  Candidates candidates_;
};

// What a cut needs and takes on its fastest kernel, judged by its largest piece.
struct Appraisal {
  Cut cut;
  double bytes = 0, us = HUGE_VAL;
};

Appraisal appraise(const GemmKernels& kernels, const Cut& cut, const kreg_device& device) {
  const PieceKind kind(kernels, cut, {cut.largest(), cut.count()}, device, false);
  const Candidates& all = kind.candidates();
  // A trimmed build must fit the kernels that it has. A direct kernel seldom needs a cut, so to go by it would end the
  // search before a faster one fits.
  const auto fastest = std::ranges::min_element(all, {}, [](const kreg_candidate& each) {
    return std::tuple(each.built == 0, find_row(gemm_direct_rows, each) != nullptr, each.estimated_us);
  });
  if (fastest == all.end()) return {cut};
  const kreg_candidate& chosen = *kind.variant_of(fastest->kernel);
  return {cut, static_cast<double>(kind.workspace_bytes(chosen)), kind.estimated_us(chosen)};
}

// Only a tight cap leads far in here, so these functions are compiled for size.
[[gnu::cold]] Cut cut_to_fit(const GemmKernels& kernels, const kreg_problem& problem, const Product& product,
                             const kreg_device& device) {
  const auto cap = static_cast<double>(problem.max_workspace);
  const auto price = [cap](const Appraisal& each) { return std::max(each.bytes, cap) * each.us; };
  Appraisal now = appraise(kernels, Cut(problem, product), device);
  // Halves the pieces until they fit, each time along the axis that saves the most workspace for the least time.
  while (now.bytes > cap) {
    std::optional<Appraisal> best;
    for (size_t axis = 0; axis < Axis::count; ++axis) {
      const std::optional<Cut> halved = now.cut.halved(axis);
      if (!halved) continue;
      if (const Appraisal next = appraise(kernels, *halved, device); !best || price(next) < price(*best)) best = next;
    }
    if (!best) return now.cut;
    now = *best;
  }
  const auto take_if_better = [&](const std::optional<Cut>& other) {
    if (!other) return;
    if (const Appraisal next = appraise(kernels, *other, device); next.bytes <= cap && next.us < now.us) now = next;
  };
  // The first cut of the depth pays for the running sums, so an earlier choice of axis may have been short-sighted.
  // Trading pieces along it for pieces of the depth can get worse before it gets better.
  for (size_t axis = 0; axis < Axis::depth; ++axis) {
    for (std::optional<Cut> traded = now.cut; traded;) {
      const std::optional<Cut> longer = traded->along(axis, ceil_div(traded->count(axis), 2));
      traded = longer ? longer->halved(Axis::depth) : std::nullopt;
      take_if_better(traded);
    }
  }
  // Halving may leave half of the cap unused.
  for (size_t axis = 0; axis < Axis::count; ++axis) {
    const int64_t count = now.cut.count(axis);
    for (const int eighths : {7, 6, 5, 4}) take_if_better(now.cut.along(axis, ceil_div(count * eighths, 8)));
  }
  return now.cut;
}

// One kernel serves all pieces, since a kernel set that was made for the problem holds only that one.
[[gnu::cold]] std::vector<PieceKind> kinds_of(const GemmKernels& kernels, const Cut& cut, const kreg_device& device) {
  std::vector<PieceKind> kinds;
  for (const Cut::Shape& shape : cut.shapes()) kinds.emplace_back(kernels, cut, shape, device, !kinds.empty());
  return kinds;
}

void offer_pieces(const std::vector<PieceKind>& kinds, Offers& offers) {
  for (const kreg_candidate& first : kinds.front().candidates()) {
    if (&first != kinds.front().variant_of(first.kernel)) continue;
    kreg_candidate all = first;
    all.variant = in_pieces;
    all.estimated_us = 0;
    const auto add = [&](const PieceKind& kind) {
      const kreg_candidate* each = kind.variant_of(first.kernel);
      if (each == nullptr) return false;
      all.workspace_bytes = std::max(all.workspace_bytes, kind.workspace_bytes(*each));
      all.estimated_us += kind.estimated_us(*each);
      return true;
    };
    if (std::ranges::all_of(kinds, add)) offers.add(all);
  }
}

class PiecesPlan final : public Plan {
 public:
  [[gnu::cold]] PiecesPlan(const GemmKernels& kernels, const Cut& cut, const char* kernel, const kreg_device& device)
      : cut_(cut) {
    const std::vector<PieceKind> kinds = kinds_of(kernels, cut, device);
    const std::vector<Cut::Shape> shapes = cut.shapes();
    for (size_t i = 0; i < kinds.size(); ++i) plans_.emplace(shapes[i].extents, kinds[i].plan(kernels, kernel, device));
  }

  void run(const kreg_operands& operands, std::byte* workspace, void* stream) const override {
    const kreg_scalars adding{.beta = 1, .a_zero = operands.scalars->a_zero, .b_zero = operands.scalars->b_zero};
    const int64_t count = cut_.count();
    for (int64_t number = 0; number < count; ++number) {
      const Extents origin = cut_.origin(number);
      const PieceKind::Planned& planned = plans_.at(cut_.extents_at(origin));
      Run piece{cut_.operands_at(origin, operands), workspace, stream, {}};
      if (!planned.finish) {
        planned.product->run(piece.operands, workspace, stream);
        continue;
      }
      const void* earlier_sums = origin[Axis::depth] > 0 ? workspace : nullptr;
      planned.product->run(
          {.a = piece.operands.a, .b = piece.operands.b, .c = earlier_sums, .out = workspace, .scalars = &adding},
          workspace + planned.sums_bytes, stream);
      if ((number + 1) % cut_.count(Axis::depth) == 0) planned.finish(piece);
    }
  }

 private:
  Cut cut_;
  std::map<Extents, PieceKind::Planned> plans_;
};

}  // namespace

void offer_within_cap(const GemmKernels& kernels, const kreg_problem& problem, const Product& product,
                      const kreg_device& device, Offers& offers) {
  kernels.offer(problem, product, device, offers);
  if (problem.max_workspace == KREG_AUTO || problem.max_workspace == 0 || problem.column_sums) return;
  const Cut cut = cut_to_fit(kernels, problem, product, device);
  if (cut.count() > 1 || problem.variant == in_pieces) offer_pieces(kinds_of(kernels, cut, device), offers);
}

std::unique_ptr<Plan> plan_within_cap(const GemmKernels& kernels, const kreg_problem& problem, const Product& product,
                                      const kreg_device& device, const kreg_candidate& candidate) {
  if (candidate.variant != in_pieces) return kernels.plan(problem, product, device, candidate);
  return std::make_unique<PiecesPlan>(kernels, cut_to_fit(kernels, problem, product, device), candidate.kernel, device);
}

std::string variant_words(const kreg_candidate& candidate) {
  return candidate.variant == in_pieces ? "in pieces" : Variant::of(candidate.variant).words();
}

}  // namespace kreg
