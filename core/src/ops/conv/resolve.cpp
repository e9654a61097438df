// The shapes and storage of a convolution, dense or depthwise.
#include <algorithm>

#include "src/ops/conv/operation.hpp"
#include "src/ops/resolver.hpp"

namespace kreg::core {
namespace {

// x, y or w.
struct Tensor {
  int64_t pixels;  // images, or filters, times their area
  int64_t channels;
  std::string_view channel_key;
  bool blocked = true;  // whether a layout's block applies to its channels
};

void resolve_channels(Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  resolver.require_given(problem.n, "n");
  resolver.require_given(problem.c, "c");
  if (problem.op == KREG_OP_DWCONV) {
    const int64_t groups = std::max<int64_t>(problem.c, 1);
    const int64_t k = resolver.times(problem.c, problem.multiplier, "multiplier");
    resolver.require(resolver.derive(&kreg_problem::groups, groups) == groups, "groups", "must be c in a dwconv");
    resolver.require(resolver.derive(&kreg_problem::k, k) == k, "k", "must be c * multiplier in a dwconv, here ", k);
    return;
  }
  resolver.require_given(problem.k, "k");
  const int64_t groups = resolver.derive(&kreg_problem::groups, 1);
  resolver.require(problem.c % groups == 0 && problem.k % groups == 0, "groups", groups,
                   " must divide both c = ", problem.c, " and k = ", problem.k);
}

void resolve_axis(Resolver& resolver, int axis) {
  kreg_problem& problem = resolver.problem();
  resolver.require_given(problem.size[axis], "size");
  resolver.require_given(problem.filter[axis], "filter");
  resolver.implied().pad_end[axis] = problem.pad[axis];
  if (problem.pad_end[axis] == KREG_AUTO) problem.pad_end[axis] = problem.pad[axis];

  const int64_t padded =
      resolver.plus(resolver.plus(problem.size[axis], problem.pad[axis], "pad"), problem.pad_end[axis], "pad_end");
  const int64_t reach =
      resolver.plus(resolver.times(problem.dilation[axis], problem.filter[axis] - 1, "dilation"), 1, "dilation");
  resolver.require(reach <= padded, "filter", "reaches over ", reach, " elements, but the padded size is ", padded);
}

void flatten_axis(kreg_problem& problem, int axis) {
  problem.size[axis] = problem.filter[axis] = problem.stride[axis] = problem.dilation[axis] = 1;
  problem.pad[axis] = problem.pad_end[axis] = 0;
}

// A host that fills a third axis but leaves `axes` at 2 must not get a convolution in two.
void require_neutral_axis(const Resolver& resolver, const kreg_problem& flat, int axis) {
  const kreg_problem& problem = resolver.problem();
  for (const Key& key : conv::keys) {
    if (key.kind != Key::Kind::spatial) continue;
    const auto entry_of = [&](const kreg_problem& holder) { return key.get<int64_t>(holder, axis); };
    const int64_t entry = entry_of(problem);
    resolver.require(entry == 0 || entry == entry_of(default_problem) || entry == entry_of(flat), key.name,
                     "has a value for axis ", axis + 1, ", but axes is ", problem.axes);
  }
}

void check_wgrad(const Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  constexpr std::string_view why = "is not for wgrad, whose output has no pixels and channels to index it by";
  resolver.require(problem.b_type == problem.type, "b_type",
                   "must be the same as type in wgrad, which reads no filter");
  resolver.require(problem.w_format == 0, "w_format", "is not for wgrad, which reads no filter");
  resolver.require(problem.bias == KREG_TYPE_NONE, "bias", why);
  resolver.require(problem.row_scale == 0, "row_scale", why);
  resolver.require(problem.col_scale == 0, "col_scale", why);
}

int64_t channel_block(kreg_layout layout) {
  switch (layout) {
    case KREG_LAYOUT_NCHW4: return 4;
    case KREG_LAYOUT_NCHW32: return 32;
    case KREG_LAYOUT_NCHW64: return 64;
    default: return 1;
  }
}

void place(Resolver& resolver, kreg_operand operand, const Tensor& tensor, kreg_layout layout) {
  const int64_t block = tensor.blocked ? channel_block(layout) : 1;
  resolver.require(tensor.channels % block == 0, tensor.channel_key, "gives ", tensor.channels,
                   " channels, which the layout's block of ", block, " does not divide");
  resolver.place(operand, resolver.times(tensor.pixels, tensor.channels, tensor.channel_key), "size");
}

void place_operands(Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  Tensor x{problem.n, problem.c, "c"};
  Tensor y{problem.n, problem.k, "k"};
  Tensor w{problem.k, problem.c / problem.groups, problem.groups == 1 ? "c" : "groups"};
  w.blocked = problem.groups == 1 || w.channels != 1;  // a depthwise filter has no channels to interleave
  for (int axis = 0; axis < problem.axes; ++axis) {
    x.pixels = resolver.times(x.pixels, problem.size[axis], "size");
    y.pixels = resolver.times(y.pixels, kreg_output_size(&problem, axis), "size");
    w.pixels = resolver.times(w.pixels, problem.filter[axis], "filter");
  }
  // Plugins count multiplications.
  static_cast<void>(resolver.times(resolver.times(y.pixels, w.pixels, "filter"), w.channels, "c"));

  const Tensor& a = problem.pass == KREG_PASS_DGRAD ? y : x;
  const Tensor& b = problem.pass == KREG_PASS_WGRAD ? y : w;
  const Tensor& out = *std::array{&y, &x, &w}[problem.pass];
  place(resolver, KREG_OPERAND_A, a, problem.layout);
  place(resolver, KREG_OPERAND_B, b, problem.layout);
  place(resolver, KREG_OPERAND_C, out, problem.out_layout);
  for (const Operand& operand : product::operands) {
    if (!operand.is_used(problem)) continue;
    switch (operand.shape) {
      case KREG_SHAPE_OWN: break;
      case KREG_SHAPE_OUTPUT: place(resolver, operand.id, out, problem.out_layout); break;
      case KREG_SHAPE_ROWS: resolver.place(operand.id, out.pixels, "size"); break;
      case KREG_SHAPE_COLUMNS:
      case KREG_SHAPE_BATCH_COLUMNS: resolver.place(operand.id, out.channels, out.channel_key); break;
      case KREG_SHAPE_SCALAR: resolver.place(operand.id, 1, "type"); break;
    }
  }
}

// Plugins number the remainders of all strides together. They also work out the offsets of pixels that lie a stride, a
// dilation or the padding outside a tensor, and add several of those up, before they find that they must skip them.
void check_reach(const Resolver& resolver) {
  constexpr int64_t headroom = 16;
  const kreg_problem& problem = resolver.problem();
  int64_t remainders = 1;
  int64_t pitch = std::max(problem.c, problem.k);  // at least that of the axis in x, y and w
  for (int axis = problem.axes - 1; axis >= 0; --axis) {
    resolver.require(!__builtin_mul_overflow(remainders, problem.stride[axis], &remainders), "stride",
                     "the product over all axes must be under 2^63");
    for (const auto& [key, pixels] : {std::pair{"stride", problem.stride[axis]},
                                      {"pad", problem.pad[axis]},
                                      {"pad_end", problem.pad_end[axis]},
                                      {"dilation", problem.dilation[axis]}}) {
      static_cast<void>(resolver.times(pixels * headroom, pitch, key));
    }
    pitch = resolver.times(
        pitch, std::max({problem.size[axis], kreg_output_size(&problem, axis), problem.filter[axis]}), "size");
  }
}

}  // namespace

void conv::resolve(Resolver& resolver) {
  kreg_problem& problem = resolver.problem();
  resolve_channels(resolver);
  for (int axis = problem.axes; axis < KREG_MAX_AXES; ++axis) {
    flatten_axis(resolver.implied(), axis);
    require_neutral_axis(resolver, resolver.implied(), axis);
    flatten_axis(problem, axis);
  }
  for (int axis = 0; axis < problem.axes; ++axis) resolve_axis(resolver, axis);
  product::resolve_numerics(resolver);
  if (problem.pass == KREG_PASS_WGRAD) check_wgrad(resolver);
  resolver.require_one_of(tensor_layouts, resolver.derive(&kreg_problem::out_layout, problem.layout), "out_layout",
                          " in a convolution");
  place_operands(resolver);
  check_reach(resolver);
}

}  // namespace kreg::core
