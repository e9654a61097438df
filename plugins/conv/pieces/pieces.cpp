#include "conv/pieces/pieces.hpp"

#include <fnmatch.h>

#include "common/plan/cost.hpp"
#include "common/plan/relay.hpp"
#include "conv/pieces/cut.hpp"
#include "conv/plan/plan.hpp"
#include "conv/routes/lowered.hpp"

namespace kreg {
namespace {

// Tuning files keep the variant: 300029 is three parts of the images, each in two bands. No other variant ends in 9.
constexpr int64_t variant_mark = 9;
constexpr int64_t bands_radix = 10000;

int64_t variant_of(Cut cut) { return (cut.image_parts * bands_radix + cut.bands) * 10 + variant_mark; }

std::optional<Cut> cut_of(int64_t variant) {
  const Cut cut{variant / 10 / bands_radix, variant / 10 % bands_radix};
  if (variant % 10 != variant_mark || cut.bands < 1 || cut.image_parts < 1 ||
      cut.image_parts * cut.bands > Cut::max_pieces) {
    return {};
  }
  return cut;
}

// Into about `count` pieces.
Cut cut_into(const ConvProblem& problem, int64_t count, bool keeps_images) {
  const int64_t image_parts = keeps_images ? 1 : evened(problem.n, count);
  const int64_t bands = keeps_images ? count : std::min(ceil_div(count, problem.n), Cut::max_pieces / image_parts);
  return {image_parts, evened(rows_to_cut(problem), bands)};
}

// A quarter more, but not past a piece for each image.
int64_t next_count(const ConvProblem& problem, int64_t count) {
  const int64_t more = count + ceil_div(count, 4);
  return count < problem.n ? std::min(more, problem.n) : more;
}

// A wgrad's pieces add up their sums at the start of the workspace.
size_t sums_bytes(const ConvProblem& problem) {
  if (problem.pass != KREG_PASS_WGRAD) return 0;
  const OutputShape filter = whole_output(problem);
  WorkspaceLayout layout;
  layout.take(bytes_of(KREG_TYPE_F32, filter.rows * filter.columns));
  return layout.bytes();
}

// In the order in which the kernels write them, so that a piece needs no second copy. Those of tf32 write either order,
// and complex sums always need one.
bool sums_channels_last(const ConvProblem& problem) {
  return problem.pass == KREG_PASS_WGRAD && problem.type != KREG_TYPE_TF32 && !is_complex(problem.type);
}

FilterSums places_of_sums(const ConvProblem& wgrad) {
  FilterSums places;
  places.block = Divisor(whole_output(wgrad).columns);
  if (!sums_channels_last(wgrad)) return places;
  const Stored filter = ConvShape(wgrad).w(wgrad.out_type, wgrad.out_layout);
  places.block = Divisor(filter.block);
  places.taps = Divisor(filter.pixels());
  places.row_columns = static_cast<int>(filter.channels);
  return places;
}

using Candidates = std::vector<kreg_candidate>;

// The best candidate of each kernel within `room` bytes.
Candidates best_within(const ConvProblem& piece, const kreg_device& device, size_t room, CapCost* cost = nullptr) {
  Candidates best;
  Relay relay([&](const kreg_candidate& candidate) {
    if (cost != nullptr) cost->see(candidate);
    if (candidate.workspace_bytes > room) return;
    const auto known = std::ranges::find(best, candidate.kernel, &kreg_candidate::kernel);
    if (known == best.end()) {
      best.push_back(candidate);
    } else if (candidate.estimated_us < known->estimated_us) {
      *known = candidate;
    }
  });
  offer_lowered(piece, device, relay.offers());
  return best;
}

// Of the problem's cap, what is left for each piece. Null if there is not even room for the sums.
std::optional<Pieces> capped_pieces(const ConvProblem& problem, Cut cut) {
  const auto sums = static_cast<int64_t>(sums_bytes(problem));
  if (problem.max_workspace != KREG_AUTO && problem.max_workspace < sums) return {};
  std::optional<Pieces> pieces = Pieces::of(problem, cut);
  if (!pieces) return {};
  for (ConvProblem& kind : pieces->kinds) {
    kind.max_workspace = problem.max_workspace == KREG_AUTO ? INT64_MAX : problem.max_workspace - sums;
    if (sums_channels_last(problem)) kind.out_layout = KREG_LAYOUT_NHWC;
  }
  return pieces;
}

// A candidate for each kernel that serves all the pieces. `cramped` tells whether smaller pieces would run better.
Candidates candidates_of(const ConvProblem& problem, const kreg_device& device, Cut cut, bool& cramped) {
  const std::optional<Pieces> pieces = capped_pieces(problem, cut);
  cramped = !pieces;
  if (!pieces) return {};
  const size_t sums = sums_bytes(problem);
  Candidates whole;
  for (size_t kind = 0; kind < pieces->kinds.size(); ++kind) {
    const ConvProblem& piece = pieces->kinds[kind];
    CapCost cost(piece);
    const Candidates own = best_within(piece, device, piece.max_workspace, &cost);
    cramped = cramped || cost.is_high();
    if (kind == 0) {
      whole = own;
      for (kreg_candidate& candidate : whole) {
        candidate.variant = variant_of(cut);
        candidate.estimated_us = sums > 0 ? helper_us(device, static_cast<double>(sums)) : 0;
      }
    }
    std::erase_if(whole, [&](const kreg_candidate& candidate) {
      return std::ranges::find(own, candidate.kernel, &kreg_candidate::kernel) == own.end();
    });
    if (whole.empty()) break;
    for (kreg_candidate& candidate : whole) {
      const kreg_candidate& each = *std::ranges::find(own, candidate.kernel, &kreg_candidate::kernel);
      candidate.estimated_us += each.estimated_us * static_cast<double>(pieces->counts[kind]);
      candidate.workspace_bytes = std::max(candidate.workspace_bytes, sums + each.workspace_bytes);
    }
  }
  return whole;
}

// Offers ever finer cuts, until the cap no longer cramps the pieces or their launches alone take too long.
void offer_cuts(const ConvProblem& problem, const kreg_device& device, bool keeps_images, CapCost& cost,
                Offers& offers) {
  const auto cap = static_cast<size_t>(std::max<int64_t>(problem.max_workspace, 1));
  const auto most = static_cast<int64_t>(std::min<double>(cost.capped_us() / helper_us(device, 0), Cut::max_pieces));
  bool cramped = true;
  // Such as where the filter's copy alone is too large.
  if (most < 2 || candidates_of(problem, device, cut_into(problem, most, keeps_images), cramped).empty()) return;

  Cut last;
  cramped = true;
  for (auto count = std::clamp<int64_t>(static_cast<int64_t>(ceil_div(cost.wanted_bytes(), cap)), 2, most); cramped;
       count = std::min(next_count(problem, count), most)) {
    if (static_cast<double>(count) * helper_us(device, 0) > cost.capped_us()) return;
    if (const Cut cut = cut_into(problem, count, keeps_images); cut != std::exchange(last, cut)) {
      for (const kreg_candidate& candidate : candidates_of(problem, device, cut, cramped)) {
        cost.see(candidate);
        pass_on(candidate, offers);
      }
    }
    if (count == most) return;
  }
}

Step pieces_step(const ConvProblem& problem, Pieces pieces, std::vector<std::shared_ptr<const Plan>> plans) {
  return
      [problem, list = std::move(pieces.list), plans = std::move(plans), sums = sums_bytes(problem)](const Run& run) {
        kreg_scalars summing;
        for (const Pieces::Piece& piece : list) {
          kreg_operands operands = run.operands;
          if (problem.pass == KREG_PASS_WGRAD) {
            summing.beta = &piece == list.data() ? 0 : 1;
            operands = {.a = operands.a,
                        .b = operands.b,
                        .c = summing.beta == 0 ? nullptr : run.workspace,
                        .out = run.workspace,
                        .scalars = &summing};
          }
          advance(operands.a, piece.a_bytes);
          advance(operands.b, piece.b_bytes);
          OutputStart(problem, piece.element, piece.pixel).move(operands);
          plans[piece.kind]->run(operands, run.workspace + sums, run.stream);
        }
      };
}

}  // namespace

// Kernels that this build lacks count only while it has none.
void CapCost::see(const kreg_candidate& candidate) {
  if (problem_.kernel != nullptr && fnmatch(problem_.kernel, candidate.kernel, FNM_CASEFOLD) != 0) return;
  if (any_built_ && !candidate.built) return;
  if (!any_built_ && candidate.built) any_built_ = true, best_us_ = capped_us_ = INFINITY;
  if (candidate.estimated_us < best_us_) best_us_ = candidate.estimated_us, wanted_bytes_ = candidate.workspace_bytes;
  if (fits_workspace(problem_, candidate)) capped_us_ = std::min(capped_us_, candidate.estimated_us);
}

bool CapCost::is_high() const {
  constexpr double tolerated = 1.15;
  return capped_us_ > tolerated * best_us_;
}

void offer_pieces(const ConvProblem& problem, const kreg_device& device, const CapCost& whole, Offers& offers) {
  if (const std::optional<Cut> pinned = cut_of(problem.variant)) {
    bool cramped = false;
    for (const kreg_candidate& candidate : candidates_of(problem, device, *pinned, cramped)) pass_on(candidate, offers);
  } else if (whole.is_high()) {
    CapCost cost = whole;
    offer_cuts(problem, device, false, cost, offers);
    // Bands of all the images may fit the cap more closely, and tensor cores sum a wgrad of tf32 over the images.
    if (problem.pass == KREG_PASS_WGRAD && problem.n > 1) offer_cuts(problem, device, true, cost, offers);
  }
}

std::unique_ptr<Plan> plan_pieces(const ConvProblem& problem, const kreg_device& device,
                                  const kreg_candidate& candidate) {
  const std::optional<Cut> cut = cut_of(candidate.variant);
  if (!cut) return nullptr;
  Pieces pieces = capped_pieces(problem, *cut).value();
  std::vector<std::shared_ptr<const Plan>> plans;
  for (const ConvProblem& kind : pieces.kinds) {
    const Candidates own = best_within(kind, device, candidate.workspace_bytes - sums_bytes(problem));
    const auto chosen = std::ranges::find(own, candidate.kernel, &kreg_candidate::kernel);
    if (chosen == own.end()) throw PluginError(KREG_INTERNAL, "a piece lacks the kernel that it was offered");
    plans.emplace_back(plan_lowered(kind, device, *chosen));
  }

  Steps steps = Steps::for_plan();
  steps.plan->weights_step = std::bind_front(&Plan::prepare_weights, plans.front());
  steps.add(pieces_step(problem, std::move(pieces), std::move(plans)));
  if (problem.pass != KREG_PASS_WGRAD) return std::move(steps.plan);
  return steps.end_with(
      unpacking_step(problem, {0, whole_output(problem).columns, places_of_sums(problem), false}, device));
}

std::string describe_pieces(const kreg_candidate& candidate) {
  const std::optional<Cut> cut = cut_of(candidate.variant);
  return cut ? std::to_string(cut->image_parts * cut->bands) + " pieces" : "";
}

}  // namespace kreg
