#include "harness/tensor.hpp"

#include <algorithm>
#include <array>

#include "harness/pointer_arrays.hpp"

namespace kreg::harness {
namespace {

struct MatrixStorage {
  int64_t rows, columns;
  kreg_layout layout;
  int64_t ld, batch_stride, head_stride, plane_stride;
};

MatrixStorage matrix_storage(const Problem& p, kreg_operand operand) {
  const int64_t columns = p.gate != KREG_GATE_NONE ? p.n / 2 : p.n;
  switch (operand) {
    case KREG_OPERAND_A:
      return {
          p.a_rows != 0 ? p.a_rows : p.m, p.k, p.a_layout, p.lda, p.a_batch_stride, p.a_head_stride, p.a_plane_stride};
    case KREG_OPERAND_B: return {p.k, p.n, p.b_layout, p.ldb, p.b_batch_stride, p.b_head_stride, p.b_plane_stride};
    case KREG_OPERAND_C:
      return {p.m, columns, p.out_layout, p.ldc, p.c_batch_stride, p.c_head_stride, p.c_plane_stride};
    default: return {p.m, columns, p.out_layout, p.ldo, p.out_batch_stride, p.out_head_stride, p.out_plane_stride};
  }
}

// The plain layouts are the interleaved ones with a block of one, or of all channels.
int64_t block_of(kreg_layout layout) {
  switch (layout) {
    case KREG_LAYOUT_NCHW4: return 4;
    case KREG_LAYOUT_ROW32:
    case KREG_LAYOUT_COL32:
    case KREG_LAYOUT_NCHW32: return 32;
    case KREG_LAYOUT_ROW64:
    case KREG_LAYOUT_COL64:
    case KREG_LAYOUT_NCHW64: return 64;
    default: return 1;
  }
}

std::vector<Axis> matrix_axes(const Problem& problem, kreg_operand operand) {
  const MatrixStorage storage = matrix_storage(problem, operand);
  const kreg_layout layout = storage.layout;
  const int64_t block = block_of(layout);
  const bool by_rows = layout == KREG_LAYOUT_ROW || layout == KREG_LAYOUT_ROW32 || layout == KREG_LAYOUT_ROW64;
  const auto axis = [&](const char* name, int64_t extent, bool major) {
    return major ? Axis{name, extent, storage.ld, block} : Axis{name, extent, block};
  };

  std::vector<Axis> axes;
  if (problem.batch != 1) axes.push_back({"batch", problem.batch, storage.batch_stride});
  if (problem.heads != 1) axes.push_back({"head", problem.heads, storage.head_stride});
  axes.push_back(axis("row", storage.rows, by_rows));
  axes.push_back(axis("column", storage.columns, !by_rows));
  return axes;
}

// Tiled weights fill their padding too, so they count as a packed vector.
bool has_own_axes(const Problem& problem, kreg_operand operand) {
  if (operand == KREG_OPERAND_B) return problem.b_layout != KREG_LAYOUT_TILED;
  return operand <= KREG_OPERAND_OUT || info_of(operand).shape == KREG_SHAPE_OUTPUT;
}

enum class Role { x, w, y };

Role role_of(kreg_pass pass, kreg_operand operand) {
  if (operand == KREG_OPERAND_A) return pass == KREG_PASS_DGRAD ? Role::y : Role::x;
  if (operand == KREG_OPERAND_B) return pass == KREG_PASS_WGRAD ? Role::y : Role::w;
  if (pass == KREG_PASS_FPROP) return Role::y;
  return pass == KREG_PASS_DGRAD ? Role::x : Role::w;
}

std::vector<Axis> convolution_axes(const Problem& problem, kreg_operand operand) {
  using Names = std::array<const char*, 2 + KREG_MAX_AXES>;
  const Role role = role_of(problem.pass, operand);
  const bool filter = role == Role::w;
  const Names names = filter ? Names{"k", "c", "t", "r", "s"} : Names{"image", "channel", "d", "h", "w"};
  const kreg_layout layout = operand <= KREG_OPERAND_B ? problem.layout : problem.out_layout;
  const int64_t channels = role == Role::y ? problem.k : problem.c / (filter ? problem.groups : 1);
  // A depthwise filter has one channel, which no block divides.
  const int64_t block = layout == KREG_LAYOUT_NHWC ? channels : std::min(block_of(layout), channels);

  std::vector<Axis> axes(2 + problem.axes);
  int64_t stride = block;
  for (int i = problem.axes - 1; i >= 0; --i) {
    const int64_t activation = role == Role::x ? problem.size[i] : kreg_output_size(&problem, i);
    axes[2 + i] = {names.at(names.size() - problem.axes + i), filter ? problem.filter[i] : activation, stride};
    stride *= axes[2 + i].extent;
  }
  axes[1] = {names[1], channels, stride, block};
  axes[0] = {names[0], filter ? problem.k : problem.n, stride * (channels / block)};
  return axes;
}

}  // namespace

Tensor::Tensor(const Problem& given, kreg_operand operand) : type_(operand_type(given, operand)) {
  const Problem problem = strided_form(given);
  bytes_ = operand_bytes(problem, operand);
  if (bytes_ == 0) return;
  if (!has_own_axes(problem, operand)) {
    axes_ = {{"index", static_cast<int64_t>(slots()), 1}};
    return;
  }
  axes_ = problem.op == KREG_OP_GEMM ? matrix_axes(problem, operand) : convolution_axes(problem, operand);
  if (is_complex(type_) && problem.planar != 0) {
    axes_.push_back({"part", 2, matrix_storage(problem, operand).plane_stride});
  } else if (is_complex(type_)) {
    for (Axis& axis : axes_) {
      axis.stride *= 2;
      axis.lane_stride *= 2;
    }
    axes_.push_back({"part", 2, 1});
  }
  for (Axis& axis : axes_) {
    if (axis.stride == 0) axis.extent = std::min(axis.extent, axis.block);  // broadcast
  }
  if (count() < slots()) {
    used_.resize(slots());
    for_each([&](Coordinates /*at*/, size_t slot) { used_.at(slot) = 1; });
  }
}

size_t Tensor::count() const {
  size_t count = bytes_ == 0 ? 0 : 1;
  for (const Axis& axis : axes_) count *= axis.extent;
  return count;
}

void Tensor::for_each(const std::function<void(Coordinates, size_t slot)>& visit) const {
  if (count() == 0) return;
  std::vector<int64_t> at(axes_.size());
  const Axis& last = axes_.back();
  for (size_t lines = count() / last.extent; lines > 0; --lines) {
    int64_t start = 0;
    for (size_t i = 0; i + 1 < at.size(); ++i) start += axes_[i].offset(at[i]);
    for (at.back() = 0; at.back() < last.extent; ++at.back()) visit(at, start + last.offset(at.back()));
    for (size_t i = at.size() - 1; i > 0 && ++at[i - 1] == axes_[i - 1].extent; --i) at[i - 1] = 0;
  }
}

int64_t terms_per_output(const Problem& problem) {
  if (problem.op == KREG_OP_GEMM) return problem.k;
  const int64_t channels = (problem.pass == KREG_PASS_FPROP ? problem.c : problem.k) / problem.groups;
  int64_t terms = problem.pass == KREG_PASS_WGRAD ? problem.n : channels;
  for (int i = 0; i < problem.axes; ++i) {
    const int64_t outputs = kreg_output_size(&problem, i);
    if (problem.pass == KREG_PASS_WGRAD) {
      terms *= outputs;
    } else {
      terms *= std::min(problem.filter[i], problem.pass == KREG_PASS_FPROP ? problem.size[i] : outputs);
    }
  }
  return terms;
}

double operation_count(const Problem& problem) {
  double operations = is_complex(problem.type) ? 8 : 2;
  const auto times = [&](std::initializer_list<int64_t> factors) {
    for (const int64_t factor : factors) operations *= static_cast<double>(factor);
  };
  if (problem.op == KREG_OP_GEMM) {
    times({problem.m, problem.n, problem.k, problem.ragged != KREG_RAGGED_NONE ? 1 : problem.batch, problem.heads});
  } else {
    times({problem.n, problem.k, problem.c / problem.groups});
    for (int i = 0; i < problem.axes; ++i) times({problem.filter[i], kreg_output_size(&problem, i)});
  }
  return operations;
}

}  // namespace kreg::harness
