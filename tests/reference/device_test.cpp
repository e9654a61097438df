// The GPU's kernels against the host's loops, at sizes that cross their tiles, in every slicing.
#include "harness/compare.hpp"
#include "harness/stage.hpp"
#include "run.hpp"

namespace kreg::test {
namespace {

using harness::StagedOperand;

// A device with a problem's operands on it. Every site generates the same data from a recipe.
struct Site {
  Device device;
  std::unique_ptr<harness::Machine> machine = harness::Machine::open(device);
  harness::Stage stage{*machine, harness::Fence::guard_zones};
  harness::Block workspace{*machine, harness::Side::device};
  harness::Block scratch{*machine, harness::Side::host};

  explicit Site(const char* name) : device(Device::find(name)) {}

  void run(const Problem& problem, const harness::Recipe& recipe) {
    stage.place(problem);
    stage.load(recipe);
    stage.poison_outputs();
    const Plan plan = registry().plan(problem, device);
    const size_t bytes = plan.workspace_bytes();
    if (bytes > 0) machine->fill(workspace.reserve(bytes), std::byte{0xff}, bytes);

    Operands operands = stage.operands();
    operands.scalars = &recipe.scalars;
    plan.run(operands, {workspace.data(), bytes}, machine->stream());
    for (StagedOperand& operand : stage) {
      if (!operand.is_output()) continue;
      operand.buffer.download(operand.image);
      CHECK(operand.buffer.trespass(scratch) == "");
    }
    machine->synchronize();
  }
};

void check_agreement(Site& host, Site& gpu, Problem problem, harness::Data data) {
  const harness::Recipe recipe = harness::make_recipe(problem, data);
  host.run(problem, recipe);
  const Explanation explanation = registry().explain(problem, gpu.device);
  REQUIRE_MESSAGE(explanation.status == KREG_OK, explanation.message);
  for (const Verdict& verdict : explanation.verdicts) {
    if (!verdict.declined.empty()) continue;
    problem.variant = verdict.candidate->variant;
    INFO(to_words(problem));
    gpu.run(problem, recipe);
    for (const StagedOperand& got : gpu.stage) {
      if (!got.is_output() || got.tensor.bytes() == 0) continue;
      const std::string fault = harness::compare(got.tensor, got.host_data(), host.stage[got.which].host_data(),
                                                 {.error = recipe.error_of(got.which)});
      CHECK(fault == "");
    }
  }
}

void check_agreement(const std::string& common, std::initializer_list<const char*> rows) {
  Site host("cpu");
  Site gpu("cuda");
  for (const char* row : rows) {
    for (const Problem& problem : problems_of(common + " " + row)) {
      check_agreement(host, gpu, problem, harness::Data::small_integers);
      check_agreement(host, gpu, problem, harness::Data::random);
    }
  }
}

TEST_SUITE("gpu") {
  TEST_CASE("gemm on a GPU equals gemm on the host") {
    check_agreement("op=gemm",
                    {
                        "m=130 n=67 k=275 beta=2 type=f16,bf16,tf32,f32,f64,e4m3,e5m2,cf16,cf32,cf64,s8,u8,s32",
                        "m=70 n=66 k=2312 beta=2 type=f16,f64,cf32,s8,b1 b_layout=col",
                        "m=66 n=130 k=64 type=s4,u4 out_type=s4,u4 beta=1 b_layout=col out_layout=row,col",
                        "m=64 n=64 k=256 type=b1 bit_op=and",
                        "m=96 n=96 k=96 type=s8 out_type=s8 a_layout=col32 b_layout=row32 out_layout=col32",
                        "m=33 n=65 k=40 type=cf32 planar=true conj_a=true beta=2",
                        "m=65 n=70 k=33,2100 batch=2 heads=3 type=f16 mask=true column_sums=true",
                        "m=65 n=70 k=64 type=e4m3 row_scale=true col_scale=true bias=bf16 activation=gelu,silu",
                        "m=1 n=1000 k=4096 type=bf16 b_layout=row,col",
                        "m=2 n=3 k=4 batch=70000 type=f32",
                    });
  }

  TEST_CASE("special products on a GPU equal those on the host") {
    check_agreement("m=150 n=138 k=300",
                    {
                        "b_layout=tiled b_type=u4,s8,e4m3,e2m1,nf4 scale_type=f16,e8m0 group_size=32",
                        "b_layout=tiled b_type=u4 scale_type=f32 group_offset=zero,min batch=2",
                        "type=e4m3 scale_type=f32 group_columns=1,128 b_layout=col",
                        "ragged=m batch=5 a_rows=0,40 gate=none,halves,pairs activation=silu bias=f32",
                        "ragged=k batch=5 a_layout=col",
                    });
  }

  TEST_CASE("convolutions on a GPU equal those on the host") {
    check_agreement("pass=fprop,dgrad,wgrad",
                    {
                        "op=conv n=3 c=20 k=70 size=9,11 filter=3 pad=1 stride=1,2 type=f16,cf32,s8 layout=nchw,nhwc",
                        "op=conv n=1 c=240 k=240 size=4,4 filter=3 pad=1 type=bf16",
                        "op=conv n=2 c=12 k=16 groups=2 size=5,6,7 filter=3 pad=1 dilation=2 type=f32 layout=ndhwc",
                        "op=conv n=9 c=6 k=6 size=17,19 filter=2 type=f32,cf32,s8 beta=2",
                        "op=dwconv n=7 c=3 multiplier=1,2 size=18,20 filter=17 pad=8 type=f16,cf32,s8",
                    });
  }
}

}  // namespace
}  // namespace kreg::test
