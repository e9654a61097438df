#include "dwconv/host/pieces.hpp"

#include "common/plan/relay.hpp"
#include "dwconv/host/choice.hpp"

namespace kreg::dwconv {
namespace {

// Tuning files keep the variant: a piece's images times this, plus the kernel's own variant.
constexpr int64_t images_place = 1'000'000'000'000;
constexpr int64_t max_piece_images = 1'000'000;

// wgrad's pieces add to f32 sums at the start of the workspace.
WorkspaceLayout running_sums(const DepthwiseShape& geometry) {
  WorkspaceLayout layout;
  if (geometry.is_wgrad()) layout.take(bytes_of(KREG_TYPE_F32, int64_t{geometry.y.channels} * geometry.taps));
  return layout;
}

// From one image to the next, in each operand that has images.
struct ImageBytes {
  int64_t a, b = 0, c = 0, out = 0, row_scale = 0;

  explicit ImageBytes(const DepthwiseShape& geometry) {
    const kreg_problem& problem = geometry.problem;
    const auto of = [](kreg_type type, const Side& side) {
      return bytes_of(type, int64_t{side.channels} * side.pixels());
    };
    a = of(problem.type, geometry.source());
    if (geometry.is_wgrad()) {
      b = of(problem.type, geometry.y);
    } else {
      c = of(problem.c_type, geometry.target());
      out = of(problem.out_type, geometry.target());
      row_scale = bytes_of(KREG_TYPE_F32, geometry.target().pixels());
    }
  }
};

// Of `images`, in a batch that is cut every `spacing`.
kreg_problem piece_problem(const DepthwiseShape& geometry, int64_t images, int64_t spacing) {
  kreg_problem piece = geometry.problem;
  piece.n = images;
  const ImageBytes bytes(geometry);
  const int64_t starts = ((bytes.a | bytes.b | bytes.c | bytes.out) * spacing) | piece.align;
  piece.align = static_cast<int32_t>(starts & -starts);
  if (geometry.is_wgrad()) {
    piece.out_type = piece.c_type = KREG_TYPE_F32;
    piece.beta = 1;
    piece.device_scalars = 0;
  }
  return piece;
}

std::vector<kreg_candidate> candidates_of(const Kind& kind, const kreg_problem& problem, const kreg_device& device) {
  std::vector<kreg_candidate> found;
  Relay relay([&](const kreg_candidate& each) { found.push_back(each); });
  kind.offer(DepthwiseShape(problem), device, relay.offers());
  return found;
}

kreg_problem last_piece(const DepthwiseShape& geometry, int images) {
  return piece_problem(geometry, (geometry.images - 1) % images + 1, images);
}

// A shorter piece of a wgrad can have more slices in the same variant, so the last one takes the best that fits in the
// others' workspace. Null if none does.
const kreg_candidate* best_beside(const kreg_candidate& full, const std::vector<kreg_candidate>& of_last) {
  const kreg_candidate* best = nullptr;
  for (const kreg_candidate& each : of_last) {
    const bool fits = each.kernel == full.kernel && each.workspace_bytes <= full.workspace_bytes;
    if (fits && (best == nullptr || each.estimated_us < best->estimated_us)) best = &each;
  }
  return best;
}

// Shrinks the pieces until the kind's best candidate fits.
void offer_kind(const Kind& kind, const DepthwiseShape& geometry, const kreg_device& device, Offers& offers) {
  const size_t sums_bytes = running_sums(geometry).bytes();
  const auto room = static_cast<double>(geometry.problem.max_workspace) - static_cast<double>(sums_bytes);
  for (int images = geometry.images; room > 0;) {
    std::vector<kreg_candidate> found = candidates_of(kind, piece_problem(geometry, images, images), device);
    if (found.empty()) return;
    const auto needed =
        static_cast<double>(std::ranges::min_element(found, {}, &kreg_candidate::estimated_us)->workspace_bytes);
    if (needed > room && images > 1) {
      const auto fitting = std::clamp<int64_t>(static_cast<int64_t>(images * room / needed), 1, max_piece_images);
      images = evened(geometry.images, fitting);
      continue;
    }
    if (images == geometry.images) return;
    if (geometry.is_wgrad()) {
      const std::vector<kreg_candidate> of_last = candidates_of(kind, last_piece(geometry, images), device);
      std::erase_if(found, [&](const kreg_candidate& full) { return best_beside(full, of_last) == nullptr; });
    }
    for (kreg_candidate& candidate : found) {
      candidate.variant += images * images_place;
      candidate.workspace_bytes += sums_bytes;
      candidate.estimated_us *= ceil_div(geometry.images, images);
      if (geometry.is_wgrad()) candidate.estimated_us += helper_us(device, static_cast<double>(sums_bytes));
      offers.add(candidate);
    }
    return;
  }
}

std::unique_ptr<Plan> plan_whole(const DepthwiseShape& geometry, const kreg_device& device,
                                 const kreg_candidate& candidate) {
  for (const Kind& kind : kinds) {
    if (std::unique_ptr<Plan> plan = kind.plan(geometry, device, candidate)) return plan;
  }
  return nullptr;
}

kreg_candidate choice_for_last(const kreg_problem& last, const kreg_device& device, const kreg_candidate& full) {
  for (const Kind& kind : kinds) {
    const std::vector<kreg_candidate> found = candidates_of(kind, last, device);
    if (const kreg_candidate* best = best_beside(full, found)) return *best;
  }
  throw PluginError(KREG_INTERNAL, "the last piece lacks the kernel that it was offered");
}

kreg_operands piece_operands(kreg_operands operands, const ImageBytes& bytes, int first_image) {
  advance(operands.a, first_image * bytes.a);
  advance(operands.b, first_image * bytes.b);
  advance(operands.c, first_image * bytes.c);
  advance(operands.out, first_image * bytes.out);
  advance(operands.mask, first_image * bytes.out);
  advance(operands.pre_activation, first_image * bytes.out);
  advance(operands.row_scale, first_image * bytes.row_scale);
  return operands;
}

}  // namespace

void offer_pieces(const DepthwiseShape& geometry, const kreg_device& device, Offers& offers) {
  const kreg_problem& problem = geometry.problem;
  // No route needs more than a copy of both sides and the sums. Along one axis, the general kernels do as well.
  const double most_needed = geometry.bytes() + 4.0 * static_cast<double>(geometry.elements(geometry.target()));
  if (problem.max_workspace == KREG_AUTO || static_cast<double>(problem.max_workspace) >= most_needed ||
      geometry.x.height() == 1 || std::min(kreg_type_bits(problem.out_type), kreg_type_bits(problem.c_type)) < 8) {
    return;
  }
  if (geometry.is_wgrad() && (!fuses(problem, problem.layout) || running_sums(geometry).bytes() >= INT32_MAX)) return;
  for (const Kind& kind : kinds) offer_kind(kind, geometry, device, offers);
}

std::unique_ptr<Plan> plan_pieces(const DepthwiseShape& geometry, const kreg_device& device,
                                  const kreg_candidate& candidate) {
  const auto images = static_cast<int>(candidate.variant / images_place);
  if (images == 0) return plan_whole(geometry, device, candidate);
  kreg_candidate own = candidate;
  own.variant %= images_place;
  own.workspace_bytes -= running_sums(geometry).bytes();
  const kreg_problem shorter = last_piece(geometry, images);
  const auto plan_piece = [&](const kreg_problem& piece, const kreg_candidate& chosen) -> std::shared_ptr<const Plan> {
    return plan_whole(DepthwiseShape(piece), device, chosen);
  };

  Steps steps = Steps::for_plan();
  steps.add([images, all = geometry.images, full = plan_piece(piece_problem(geometry, images, images), own),
             last = plan_piece(shorter, geometry.is_wgrad() ? choice_for_last(shorter, device, own) : own),
             bytes = ImageBytes(geometry), sums_bytes = running_sums(geometry).bytes()](const Run& run) {
    static constexpr kreg_scalars adding{.beta = 1};
    for (int first = 0; first < all; first += images) {
      kreg_operands operands = piece_operands(run.operands, bytes, first);
      if (sums_bytes > 0) {
        operands = {.a = operands.a,
                    .b = operands.b,
                    .c = first == 0 ? nullptr : run.workspace,
                    .out = run.workspace,
                    .scalars = &adding};
      }
      (first + images < all ? full : last)->run(operands, run.workspace + sums_bytes, run.stream);
    }
  });
  if (geometry.is_wgrad()) {
    steps.add(slice_adding_step(geometry.problem, 1, int64_t{geometry.y.channels} * geometry.taps, device));
  }
  return std::move(steps.plan);
}

std::string describe_pieces(const kreg_candidate& candidate) {
  kreg_candidate own = candidate;
  own.variant %= images_place;
  std::string words;
  for (const Kind& kind : kinds) words += kind.describe(own);
  const auto images = static_cast<int>(candidate.variant / images_place);
  return words + words_of({{images > 0, ", in pieces of %d images", images}});
}

}  // namespace kreg::dwconv
