// Strided operands in one buffer are refused exactly when an output shares a bit with another operand.
#include <random>
#include <set>

#include "sandbox.hpp"

namespace kreg::test {
namespace {

// The fake plugin touches no memory, so the addresses need none behind them.
struct Buffer {
  Buffer() {
    script.keys =
        "op=gemm type=s4,s8,f16,f32,cf16 out_type=s4,f16,f32,cf16,cf32 m n k batch heads planar align beta mask"
        " column_sums a_layout=row,col,row32,col32 out_layout=row,col,row32,col32 lda ldb ldc ldo a_head_stride"
        " a_batch_stride a_plane_stride out_head_stride out_batch_stride out_plane_stride";
  }

  static char* at(int64_t offset) {
    return reinterpret_cast<char*>((int64_t{1} << 40) + offset);  // NOLINT(performance-no-int-to-ptr)
  }
  static char* apart(int number) { return at(int64_t{number} << 40); }

  // Empty if the run is accepted.
  std::string refusal(const Problem& gemm, const Operands& operands, Workspace workspace = {}) const {
    const Plan plan = registry.plan(gemm, Device::cpu());
    const kreg_status status = kreg_plan_run(plan.handle(), &operands, workspace.data, workspace.bytes, nullptr);
    return status == KREG_OK ? "" : kreg_last_error();
  }

  Sandbox sandbox;
  Script& script = sandbox.add_plugin("fake");
  Registry registry = sandbox.open();
};

TEST_CASE_FIXTURE(Buffer, "an output that starts some rows into an input is refused, and one beside it is not") {
  const auto with_out_at = [&](int64_t row, int64_t column) {
    return refusal(problem("type=f32 m=200 n=400 k=500 lda=900 ldo=900 align=4"),
                   {.a = at(0), .b = apart(1), .out = at((row * 900 + column) * 4)});
  };
  for (const int64_t row : {-199, -1, 1, 199}) {
    CHECK(with_out_at(row, 0) == "out: overlaps a");
    CHECK(with_out_at(row, 499) == "out: overlaps a");
    CHECK(with_out_at(row, 500).empty());
  }
  CHECK(with_out_at(1, 501) == "out: overlaps a");
  CHECK(with_out_at(200, 0).empty());
}

TEST_CASE_FIXTURE(Buffer, "every operand is held apart from both outputs and the workspace") {
  script.candidates[0].workspace_bytes = 32;
  // Each matrix has rows of 32 bytes, 64 bytes apart.
  const Problem gemm = problem("type=f32 m=8 n=8 k=8 lda=16 ldb=16 ldo=16 beta=1 mask=true column_sums=true");
  const Operands sound{
      .a = apart(1), .b = apart(2), .c = apart(3), .out = apart(4), .mask = apart(5), .column_sums = apart(6)};
  const Workspace scratch{apart(7), 32};
  for (const auto& [name, input] :
       {std::pair<std::string, const void*>{"a", sound.a}, {"b", sound.b}, {"c", sound.c}, {"mask", sound.mask}}) {
    for (const int offset : {3 * 64, 3 * 64 + 32}) {
      char* inside = static_cast<char*>(const_cast<void*>(input)) + offset;
      const std::string overlaps = ": overlaps " + name;
      const auto expected = [&](const char* written) { return offset % 64 == 0 ? written + overlaps : ""; };
      Operands moved = sound;
      moved.out = inside;
      CHECK(refusal(gemm, moved, scratch) == expected("out"));
      moved = sound;
      moved.column_sums = inside;
      CHECK(refusal(gemm, moved, scratch) == expected("column_sums"));
      CHECK(refusal(gemm, sound, {inside, 32}) == expected("workspace"));
    }
  }
  CHECK(refusal(gemm, sound, {apart(4) + 128, 32}) == "out: overlaps workspace");
}

TEST_CASE_FIXTURE(Buffer, "large views with different strides are told apart") {
  // Every second row's left half, and every third row's right half.
  const Problem tall = problem("m=50000000 n=8 k=8 lda=32 ldo=48");
  CHECK(refusal(tall, {.a = at(0), .b = apart(1), .out = at(16)}).empty());
  CHECK(refusal(tall, {.a = at(0), .b = apart(1), .out = at(32)}) == "out: overlaps a");

  // Two thirds of a tensor of 64 sequences x 4096 tokens x 3 x 32 heads x 128.
  const Problem heads = problem(
      "m=4096 n=128 k=128 heads=32 batch=64 lda=12288 ldo=12288 a_head_stride=128 out_head_stride=128 "
      "a_batch_stride=50331648 out_batch_stride=50331648");
  CHECK(refusal(heads, {.a = at(0), .b = apart(1), .out = at(8192)}).empty());
  CHECK(refusal(heads, {.a = at(0), .b = apart(1), .out = at(16400)}) == "out: overlaps a");
}

struct Matrices {
  kreg_type type;
  kreg_layout layout;
  int64_t rows, columns, ld, head_stride, batch_stride, plane_stride;

  [[nodiscard]] int64_t offset(int64_t row, int64_t column) const {
    switch (layout) {
      case KREG_LAYOUT_ROW: return row * ld + column;
      case KREG_LAYOUT_COL: return column * ld + row;
      case KREG_LAYOUT_ROW32: return row / 32 * ld + column * 32 + row % 32;
      default: return column / 32 * ld + row * 32 + column % 32;
    }
  }

  // Every half of a byte that an element takes.
  [[nodiscard]] std::set<int64_t> nibbles(const Problem& gemm, int64_t start) const {
    const int64_t planes = gemm.planar != 0 ? 2 : 1;
    const int64_t width = kreg_type_bits(type) / planes / 4;
    std::set<int64_t> taken;
    for (int64_t matrix = 0; matrix < gemm.heads * gemm.batch * planes; ++matrix) {
      const int64_t first = matrix % gemm.heads * head_stride + matrix / gemm.heads % gemm.batch * batch_stride +
                            matrix / gemm.heads / gemm.batch * plane_stride;
      for (int64_t i = 0; i < rows * columns * width; ++i) {
        taken.insert(2 * start + (first + offset(i / width / columns, i / width % columns)) * width + i % width);
      }
    }
    return taken;
  }
};

TEST_CASE_FIXTURE(Buffer, "random views are refused exactly when a list of their elements has one in common") {
  std::mt19937 random(1);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  const auto pick = [&](const auto& choices) { return choices[below(std::ssize(choices))]; };
  constexpr std::array layouts{KREG_LAYOUT_ROW, KREG_LAYOUT_COL, KREG_LAYOUT_ROW32, KREG_LAYOUT_COL32};
  constexpr std::array types{std::pair{KREG_TYPE_S4, KREG_TYPE_S4}, std::pair{KREG_TYPE_S8, KREG_TYPE_F32},
                             std::pair{KREG_TYPE_F32, KREG_TYPE_F16}, std::pair{KREG_TYPE_CF16, KREG_TYPE_CF32}};
  int interleaved = 0;
  int refused = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    const auto [type, out_type] = pick(types);
    Problem gemm{.type = type, .out_type = out_type, .m = 1 + below(3), .n = 1 + below(3), .k = 1 + below(3)};
    if (below(8) == 0) gemm.*pick(std::array{&Problem::m, &Problem::n, &Problem::k}) += 31;
    gemm.batch = 1 + below(3);
    gemm.heads = 1 + below(2);
    gemm.a_layout = pick(layouts);
    gemm.out_layout = pick(layouts);
    gemm.planar = type == KREG_TYPE_CF16 ? static_cast<kreg_bool>(below(2)) : 0;
    gemm.align = 1;
    gemm = resolve(gemm);
    for (const auto ld : {&Problem::lda, &Problem::ldo}) gemm.*ld += below(20);
    gemm.ldc = gemm.c_head_stride = gemm.c_batch_stride = gemm.c_plane_stride = KREG_AUTO;
    for (const auto stride :
         {&Problem::a_head_stride, &Problem::a_batch_stride, &Problem::out_head_stride, &Problem::out_batch_stride}) {
      gemm.*stride = below(200);
    }
    for (const auto stride : {&Problem::a_plane_stride, &Problem::out_plane_stride}) {
      gemm.*stride = gemm.planar * below(200);
    }
    if (kreg_problem_resolve(&gemm, &gemm) != KREG_OK) continue;  // the output's own elements coincide

    const auto a_bytes = static_cast<int64_t>(operand_bytes(gemm, KREG_OPERAND_A));
    const auto out_bytes = static_cast<int64_t>(operand_bytes(gemm, KREG_OPERAND_OUT));
    const int64_t shift = (below(a_bytes + out_bytes) - out_bytes) / 4 * 4;
    const Matrices a{
        type, gemm.a_layout, gemm.m, gemm.k, gemm.lda, gemm.a_head_stride, gemm.a_batch_stride, gemm.a_plane_stride};
    const Matrices out{out_type,
                       gemm.out_layout,
                       gemm.m,
                       gemm.n,
                       gemm.ldo,
                       gemm.out_head_stride,
                       gemm.out_batch_stride,
                       gemm.out_plane_stride};
    const std::set<int64_t> read = a.nibbles(gemm, 0);
    const std::set<int64_t> written = out.nibbles(gemm, shift);
    const bool meet = std::any_of(read.begin(), read.end(), [&](int64_t nibble) { return written.contains(nibble); });
    INFO(to_words(gemm), " with the output ", shift, " bytes on");
    REQUIRE(refusal(gemm, {.a = at(0), .b = apart(1), .out = at(shift)}) == (meet ? "out: overlaps a" : ""));
    ++(meet ? refused : interleaved);
  }
  CHECK(refused > 500);
  CHECK(interleaved > 500);
}

}  // namespace
}  // namespace kreg::test
