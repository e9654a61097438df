// The shapes and storage of a matrix product.
#include <kreg/quantized.h>

#include <algorithm>

#include "src/ops/gemm/kinds.hpp"
#include "src/ops/gemm/operation.hpp"
#include "src/ops/resolver.hpp"

namespace kreg::core {
namespace {

struct StrideKey {
  std::string_view name;
  int64_t kreg_problem::*field;
};

// The keys of one operand's strides, innermost first.
struct StorageKeys {
  StrideKey line, head, batch, plane;
};

constexpr StorageKeys a_keys{{"lda", &kreg_problem::lda},
                             {"a_head_stride", &kreg_problem::a_head_stride},
                             {"a_batch_stride", &kreg_problem::a_batch_stride},
                             {"a_plane_stride", &kreg_problem::a_plane_stride}};
constexpr StorageKeys b_keys{{"ldb", &kreg_problem::ldb},
                             {"b_head_stride", &kreg_problem::b_head_stride},
                             {"b_batch_stride", &kreg_problem::b_batch_stride},
                             {"b_plane_stride", &kreg_problem::b_plane_stride}};
constexpr StorageKeys c_keys{{"ldc", &kreg_problem::ldc},
                             {"c_head_stride", &kreg_problem::c_head_stride},
                             {"c_batch_stride", &kreg_problem::c_batch_stride},
                             {"c_plane_stride", &kreg_problem::c_plane_stride}};
constexpr StorageKeys out_keys{{"ldo", &kreg_problem::ldo},
                               {"out_head_stride", &kreg_problem::out_head_stride},
                               {"out_batch_stride", &kreg_problem::out_batch_stride},
                               {"out_plane_stride", &kreg_problem::out_plane_stride}};

// A matrix as runs of adjacent elements, a leading dimension apart.
struct Lines {
  int64_t count;
  int64_t length;
  int64_t block = 1;    // of an interleaved layout
  int64_t padding = 0;  // what each block of its last line lacks
};

Lines lines_of(const Resolver& resolver, kreg_layout layout, int64_t rows, int64_t columns, std::string_view key) {
  const auto interleaved = [&](int64_t blocked, int64_t other, int64_t width) {
    const int64_t padding = (width - blocked % width) % width;
    return Lines{blocked / width + (padding != 0 ? 1 : 0), resolver.times(other, width, key), width, padding};
  };
  switch (layout) {
    case KREG_LAYOUT_ROW: return {rows, columns};
    case KREG_LAYOUT_COL: return {columns, rows};
    case KREG_LAYOUT_ROW32: return interleaved(rows, columns, 32);
    case KREG_LAYOUT_ROW64: return interleaved(rows, columns, 64);
    case KREG_LAYOUT_TILED: {
      // A line is a strip, whose padding is stored.
      const int64_t depth = resolver.plus(rows, -rows & (KREG_TILED_DEPTH - 1), "k");
      return {interleaved(columns, 0, KREG_TILED_COLUMNS).count, resolver.times(depth, KREG_TILED_COLUMNS, "k")};
    }
    case KREG_LAYOUT_COL32: return interleaved(columns, rows, 32);
    default: return interleaved(columns, rows, 64);
  }
}

// Whether the batches have a matrix each, or share one that `ends` cuts.
enum class Matrices : uint8_t { each, shared };

// One operand's strides, derived where they were left out: packed, or else those of `model`.
class Storage {
 public:
  Storage(Resolver& resolver, const StorageKeys& keys, Lines lines, Matrices matrices, const Storage* model = nullptr)
      : resolver_(resolver), model_(model), lines_(lines), extent_(lines.length) {
    const kreg_problem& problem = resolver.problem();
    empty_ = lines.count == 0 || lines.length == 0 || problem.heads == 0 || problem.batch == 0;

    const int64_t ld = add_axis(keys.line, lines.count, lines.length);
    resolver.require(ld >= lines.length, keys.line.name, "must be at least ", lines.length,
                     " for this shape and layout, not ", ld);
    const int64_t head_stride = add_axis(keys.head, problem.heads, resolver.times(lines.count, ld, keys.line.name));
    if (problem.pointer_arrays != 0) {
      resolver.require(add_axis(keys.batch, 1, 0) == 0, keys.batch.name, "does not go with pointer_arrays");
    } else if (matrices == Matrices::shared) {
      resolver.require(add_axis(keys.batch, 1, 0) == 0, keys.batch.name,
                       "must be 0, since the experts share one matrix");
    } else {
      add_axis(keys.batch, problem.batch, resolver.times(problem.heads, head_stride, keys.head.name));
    }
    const bool planar = problem.planar != 0;
    const int64_t plane_stride = add_axis(keys.plane, planar ? 2 : 1, planar && !empty_ ? extent_ : 0);
    resolver.require(planar || plane_stride == 0, keys.plane.name, "needs planar");
  }

  void place(kreg_operand operand) const {
    if (empty_) return;
    if (resolver_.problem().pointer_arrays != 0) return resolver_.place_pointers(operand, resolver_.problem().batch);
    resolver_.place(operand, extent_ - lines_.padding, {lines_.length, axes_, lines_.block, lines_.padding},
                    widest_key_);
  }

  // Names the innermost stride that makes two elements meet.
  void require_distinct_elements() const {
    if (empty_ || nested_) return;
    std::array<Axis, 1 + axis_count> so_far{{{lines_.length, 1}}};
    for (size_t i = 0; i < axis_count; ++i) {
      so_far[i + 1] = axes_[i];
      resolver_.require(last_axis_collides(std::span(so_far).first(i + 2)) == Answer::no, keys_[i], axes_[i].stride,
                        " makes elements of the output coincide");
    }
  }

 private:
  static constexpr size_t axis_count = 4;

  int64_t add_axis(const StrideKey& key, int64_t count, int64_t packed) {
    const size_t index = added_++;
    const int64_t stride = resolver_.derive(key.field, model_ != nullptr ? model_->axes_[index].stride : packed);
    axes_[index] = {count, stride};
    keys_[index] = key.name;
    if (index == 0) widest_key_ = key.name;
    if (count <= 1) return stride;

    const int64_t reach = resolver_.times(count - 1, stride, key.name);
    nested_ = nested_ && stride >= extent_;
    if (reach > extent_) widest_key_ = key.name;
    extent_ = resolver_.plus(extent_, reach, key.name);
    return stride;
  }

  Resolver& resolver_;
  const Storage* model_;
  Lines lines_;
  std::array<Axis, axis_count> axes_{};
  std::array<std::string_view, axis_count> keys_;
  size_t added_ = 0;
  int64_t extent_;
  std::string_view widest_key_;
  bool empty_ = false;
  bool nested_ = true;  // each stride clears all before it
};

void check_sizes(const Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  int64_t work = 1;
  const auto count = [&](int64_t size, std::string_view key) {
    resolver.require_given(size, key);
    work = resolver.times(work, std::max<int64_t>(size, 1), key);
  };
  count(problem.m, "m");
  count(problem.n, "n");
  count(problem.k, "k");
  count(problem.heads, "heads");
  count(problem.batch, "batch");
}

// Only A, B, C and the output have arrays.
void check_pointer_arrays(const Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  constexpr std::string_view why = "does not go with pointer_arrays";
  resolver.require(problem.planar == 0, "planar", why);
  resolver.require(problem.mask == 0, "mask", why);
  resolver.require(problem.derivative == KREG_ACTIVATION_NONE, "derivative", why);
  resolver.require(problem.pre_activation == 0, "pre_activation", why);
  resolver.require(problem.column_sums == 0, "column_sums", why);
  const int narrowest = std::min({kreg_type_bits(problem.type), kreg_type_bits(problem.b_type),
                                  kreg_type_bits(problem.c_type), kreg_type_bits(problem.out_type)});
  resolver.require(narrowest >= 8, "pointer_arrays", "needs types of at least a byte");
}

// Tiled weights have one form, which kernels read in pieces of 16 bytes.
void fix_tiled_storage(Resolver& resolver) {
  for (const StrideKey& key : {b_keys.line, b_keys.head, b_keys.batch}) {
    resolver.require(resolver.problem().*key.field == resolver.implied().*key.field, key.name,
                     "cannot be chosen with b_layout=tiled, which is always packed");
  }
  resolver.raise_alignment(KREG_OPERAND_B, 16);
}

}  // namespace

void gemm::resolve(Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  check_sizes(resolver);
  product::resolve_numerics(resolver);
  if (problem.pointer_arrays != 0) check_pointer_arrays(resolver);
  resolver.require_one_of(matrix_layouts, resolver.derive(&kreg_problem::out_layout, KREG_LAYOUT_ROW), "out_layout",
                          " in a gemm");
  resolve_kinds(resolver);

  const auto shared_if = [](bool shared) { return shared ? Matrices::shared : Matrices::each; };
  const bool ragged_m = problem.ragged == KREG_RAGGED_M;
  const Storage a(resolver, a_keys, lines_of(resolver, problem.a_layout, rows_of_a(problem), problem.k, "a_layout"),
                  shared_if(problem.ragged != KREG_RAGGED_NONE));
  const Storage b(resolver, b_keys, lines_of(resolver, problem.b_layout, problem.k, problem.n, "b_layout"),
                  shared_if(problem.ragged == KREG_RAGGED_K));
  const int64_t out_columns = problem.gate != KREG_GATE_NONE ? problem.n / 2 : problem.n;
  const Lines out_lines = lines_of(resolver, problem.out_layout, problem.m, out_columns, "out_layout");
  const Storage out(resolver, out_keys, out_lines, shared_if(ragged_m));
  const Storage c(resolver, c_keys, out_lines, shared_if(ragged_m), &out);

  a.place(KREG_OPERAND_A);
  b.place(KREG_OPERAND_B);
  c.place(KREG_OPERAND_C);
  if (problem.b_layout == KREG_LAYOUT_TILED) fix_tiled_storage(resolver);
  place_operands_of_kinds(resolver);
  for (const Operand& operand : product::operands) {
    if (!operand.is_used(problem)) continue;
    switch (operand.shape) {
      case KREG_SHAPE_OWN: break;
      case KREG_SHAPE_OUTPUT: out.place(operand.id); break;
      case KREG_SHAPE_ROWS: resolver.place(operand.id, problem.m, "m"); break;
      case KREG_SHAPE_COLUMNS: resolver.place(operand.id, (ragged_m ? problem.batch : 1) * problem.n, "n"); break;
      case KREG_SHAPE_BATCH_COLUMNS: resolver.place(operand.id, problem.batch * problem.heads * problem.n, "n"); break;
      case KREG_SHAPE_SCALAR: resolver.place(operand.id, 1, "type"); break;
    }
  }

  out.require_distinct_elements();
}

}  // namespace kreg::core
