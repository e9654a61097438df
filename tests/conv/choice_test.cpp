// What the conv plugin offers. This needs neither a GPU nor device code.
#include <algorithm>
#include <random>

#include "common/plan/variant.hpp"
#include "support/rigs.hpp"

namespace kreg::test {
namespace {

constexpr const char* resnet = "configs/workloads/conv_resnet50.toml";

// In order of choice, as if every kernel were built.
std::vector<kreg_candidate> candidates(Problem problem, const char* arch) {
  problem.plugin = "conv";
  std::vector<kreg_candidate> found;
  for (const Verdict& verdict : built_plugins().explain(problem, Device::find(arch)).verdicts) {
    if (verdict.candidate) found.push_back(*verdict.candidate);
  }
  std::stable_sort(found.begin(), found.end(),
                   [](const auto& a, const auto& b) { return a.estimated_us < b.estimated_us; });
  return found;
}

Problem problem_of(const std::string& words) { return *Workload::open({"op=conv " + words})[0].problem; }

void check_choice(const std::string& words, const char* arch, std::string_view part) {
  const std::string_view kernel = candidates(problem_of(words), arch).at(0).kernel;
  CHECK_MESSAGE(kernel.find(part) != kernel.npos, words, " gets ", kernel);
}

TEST_CASE("narrow products go to the patch kernel, and wide ones to wgmma") {
  for (const char* arch : {"sm_75", "sm_86", "sm_90"}) {
    check_choice("n=64 c=256 k=256 groups=32 size=28,28 filter=3 pad=1 layout=nhwc", arch, "_patch");
  }
  const std::string stem_dgrad = "n=64 c=3 k=64 size=224,224 filter=7 stride=2 pad=3 layout=nhwc pass=dgrad";
  for (const char* arch : {"sm_86", "sm_90"}) check_choice(stem_dgrad, arch, "_patch");
  check_choice(stem_dgrad, "sm_75", "_st");  // its patch takes 77 KB, over that architecture's 64
  for (const std::string pass : {"fprop", "dgrad", "wgrad"}) {
    check_choice("n=64 c=256 k=256 size=14,14 filter=3 pad=1 layout=nhwc pass=" + pass, "sm_90", "_wgmma_f16_" + pass);
  }
}

TEST_CASE("a stem's fprop reads its inputs where they lie") {
  for (const char* arch : {"sm_75", "sm_86", "sm_90"}) {
    for (const std::string words :
         {"type=f16 layout=nhwc", "type=f16 layout=nchw", "type=s8 out_type=s8 layout=nhwc"}) {
      check_choice("n=64 c=3 k=64 size=224,224 filter=7 stride=2 pad=3 " + words, arch, "_stem");
    }
  }
}

TEST_CASE("what TMA cannot load falls to mma.sync") {
  check_choice("n=8 c=64 k=768 size=224,224 filter=32 stride=16 layout=nhwc", "sm_90", "_mma_");
  check_choice("n=8 c=256 k=256 size=4000 filter=3 dilation=512 pad=512 layout=nwc", "sm_90", "_mma_");
}

TEST_CASE("the workspace of fprop and dgrad stays within the size of the operands, plus one split's partial sums") {
  constexpr size_t partials = size_t{2} * 132 * 128 * 256 * sizeof(float);  // two tiles for each processor
  for (const Workload::Entry& entry : Workload::open({resnet, "pass=fprop,dgrad layout=nhwc,nchw"})) {
    size_t operands = 0;
    for (const kreg_operand operand : {KREG_OPERAND_A, KREG_OPERAND_B, KREG_OPERAND_OUT}) {
      operands += operand_bytes(*entry.problem, operand);
    }
    INFO(to_words(*entry.problem));
    const kreg_candidate chosen = candidates(*entry.problem, "sm_90").at(0);
    CHECK(chosen.workspace_bytes <= operands + (Variant::of(chosen.variant).shares_tail() ? partials : 0));
  }
}

// The estimate of the best candidate within `bytes` of workspace, or infinity.
double capped_us(Problem problem, const char* arch, int64_t bytes) {
  problem.max_workspace = bytes;
  for (const kreg_candidate& candidate : candidates(problem, arch)) {
    if (std::cmp_less_equal(candidate.workspace_bytes, bytes)) return candidate.estimated_us;
  }
  return INFINITY;
}

TEST_CASE("any convolution has a plan within 1 MiB of workspace, and one within none") {
  std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): a failure must repeat
  const auto any = [&](std::initializer_list<const char*> words) { return std::data(words)[random() % words.size()]; };
  const auto up_to = [&](int bits) { return static_cast<int64_t>(1 + random() % (1U << random() % (bits + 1))); };
  for (int trial = 0; trial < 300; ++trial) {
    const std::string types = any({"f16", "bf16", "tf32", "f32", "f64", "cf32", "s8", "u8 w_type=s8", "s4"});
    const bool integers = types[0] == 's' || types[0] == 'u';
    const int64_t block = integers ? 4 : 1;
    Problem problem = problem_of("n=1 c=4 k=4 filter=1 type=" + types + " size=" + any({"1", "1,1", "1,1", "1,1,1"}) +
                                 " pass=" + any({"fprop", "dgrad", integers ? "fprop" : "wgrad"}) +
                                 " layout=" + any({"nchw", "nhwc", integers ? "nchw4" : "nchw"}) +
                                 any({"", "", " beta=1", " align=8"}));
    problem.n = up_to(7);
    problem.groups = random() % 3 == 0 ? up_to(6) : 1;
    problem.c = problem.groups * block * up_to(problem.groups > 1 ? 5 : 11);
    problem.k = problem.groups * block * up_to(problem.groups > 1 ? 5 : 11);
    for (int axis = 0; axis < problem.axes; ++axis) {
      problem.filter[axis] = up_to(6 / problem.axes);
      problem.stride[axis] = up_to(8 / problem.axes);
      problem.dilation[axis] = up_to(2);
      problem.pad[axis] = problem.pad_end[axis] = up_to(3) - 1;
      problem.size[axis] = (problem.filter[axis] - 1) * problem.dilation[axis] + up_to(18 / problem.axes);
    }
    INFO(to_words(problem));
    const char* arch = any({"sm_75", "sm_86", "sm_90"});
    const double none_us = capped_us(problem, arch, 0);
    CHECK(std::isfinite(none_us));
    CHECK(capped_us(problem, arch, 1 << 20) <= none_us);
  }
}

TEST_CASE("a cap of 32 MiB adds at most half to the estimate") {
  for (const auto& arguments : {std::vector<std::string>{"configs/workloads/conv_everyday.toml"},
                                {resnet, "type=tf32 layout=nchw n=32"},
                                {resnet}}) {
    for (const Workload::Entry& entry : Workload::open(arguments)) {
      INFO(to_words(*entry.problem));
      CHECK(capped_us(*entry.problem, "sm_90", 32 << 20) <= 1.5 * capped_us(*entry.problem, "sm_90", INT64_MAX));
    }
  }
}

TEST_CASE("a wgrad in NCHW stays on tensor cores under a cap that holds its sums only once") {
  check_choice("pass=wgrad n=7 c=552 k=680 size=1265 filter=11 pad=5 layout=nchw max_workspace=33554432", "sm_90",
               "_wgmma_");
}

TEST_CASE("tf32 in NCHW runs on tensor cores, and a pointwise layer where it lies") {
  const std::string common = "type=tf32 layout=nchw n=32 c=256 k=128 size=28,28 ";
  check_choice(common + "filter=1", "sm_90", "_pointwise");
  check_choice(common + "filter=1 pass=dgrad", "sm_90", "_pointwise");
  check_choice(common + "filter=3 pad=1 pass=wgrad", "sm_90", "_wgmma_tf32_");
  check_choice(common + "filter=3 pad=1 pass=wgrad", "sm_80", "_mma_tf32_");
  check_choice("type=tf32 layout=nchw n=74 c=56 k=112 size=63,63 filter=1 pass=wgrad", "sm_90", "_planes");
}

TEST_CASE("a pointwise layer of few channels goes to the narrow kernel") {
  check_choice("n=64 c=24 k=144 size=56,56 filter=1 layout=nhwc", "sm_90", "_narrow");
  for (const char* arch : {"sm_75", "sm_90"}) {
    check_choice("n=8 c=40 k=24 size=21,21 filter=1 layout=nchw pass=dgrad", arch, "_narrow");
  }
}

TEST_CASE("small groups of a small layer take one launch of the grouped kernel") {
  for (const char* arch : {"sm_75", "sm_90"}) {
    for (const std::string pass : {"fprop", "dgrad", "wgrad"})
      check_choice("n=5 c=352 k=352 groups=88 size=15,15 filter=3 stride=2 pad=1 layout=nhwc pass=" + pass, arch,
                   "_grouped");
  }
}

TEST_CASE("no estimate is below what the card's tensor cores take") {
  // A GeForce card's SM does 256 multiply-adds a cycle into f32 sums.
  const Device device = Device::find("sm_86");
  for (const Workload::Entry& entry : Workload::open({resnet, "pass=fprop"})) {
    const Problem layer = resolve(*entry.problem);
    const int64_t products = layer.n * layer.c * layer.k * layer.filter[0] * layer.filter[1] *
                             kreg_output_size(&layer, 0) * kreg_output_size(&layer, 1);
    INFO(to_words(layer));
    CHECK(candidates(layer, "sm_86").at(0).estimated_us >=
          static_cast<double>(products) / 256 / device.processors / device.clock_mhz);
  }
}

TEST_CASE("pairs of channels go to the direct kernel") {
  check_choice("type=f32 n=1 c=512 k=512 groups=256 size=20,20 filter=3 pad=1", "sm_90", "_direct");
}

TEST_CASE("weights prepared for one batch size serve the others") {
  for (const char* arch : {"sm_75", "sm_90"}) {
    for (const Workload::Entry& entry : Workload::open({resnet, "pass=fprop,dgrad type=f16,s8 layout=nchw"})) {
      INFO(std::string(arch), ": ", to_words(*entry.problem));
      const kreg_candidate first = candidates(*entry.problem, arch).at(0);
      if (first.w_format == 0) continue;
      Problem other = *entry.problem;
      other.n = 1;
      other.w_format = first.w_format;
      const std::vector<kreg_candidate> offered = candidates(other, arch);
      CHECK(!offered.empty());
      for (const kreg_candidate& candidate : offered) CHECK(candidate.prepared_bytes == first.prepared_bytes);
    }
  }
}

TEST_CASE("weights prepared for another filter are refused") {
  const std::string shape = "n=2 c=64 size=8,8 filter=3 layout=nchw";
  Problem other = problem_of(shape + " k=32");
  other.w_format = candidates(problem_of(shape + " k=64"), "sm_90").at(0).w_format;
  REQUIRE(other.w_format != 0);
  CHECK(built_plugins().explain(other, Device::find("sm_90")).status == KREG_UNSUPPORTED);
  other.pass = KREG_PASS_WGRAD;
  CHECK_THROWS_AS(resolve(other), Error);
}

TEST_CASE("weights prepared for an overlap-add are refused for taps in another order") {
  const auto patches = [](const std::string& words) {
    Problem problem = problem_of("pass=dgrad n=8 k=768 size=224,224 stride=16 " + words);
    problem.kernel = "*fprop*";
    return problem;
  };
  const std::vector<kreg_candidate> offered = candidates(patches("c=3 filter=16 layout=nchw"), "sm_90");
  const auto preparing = std::ranges::find_if(offered, &kreg_candidate::w_format);
  REQUIRE(preparing != offered.end());
  for (const char* words : {"c=3 filter=16 layout=nhwc", "c=12 filter=8 layout=nchw"}) {
    Problem other = patches(words);
    other.w_format = preparing->w_format;
    CHECK(built_plugins().explain(other, Device::find("sm_90")).status == KREG_UNSUPPORTED);
  }
}

TEST_CASE("a filter that is read where it lies has nothing to prepare") {
  const Problem problem = problem_of("n=2 c=64 k=64 size=8,8 filter=3 layout=nhwc");
  for (const kreg_candidate& candidate : candidates(problem, "sm_90")) CHECK(candidate.w_format == 0);
  std::array<std::byte, 16> memory{};
  const Plan plan = built_plugins().plan(problem, Device::cpu());
  CHECK(kreg_plan_prepare_weights(plan.handle(), memory.data(), memory.data(), memory.size(), nullptr) == KREG_INVALID);
}

}  // namespace
}  // namespace kreg::test
