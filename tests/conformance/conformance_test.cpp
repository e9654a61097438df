// Every built kernel of every plugin against `reference`. A plugin needs no code here to be covered.
#include "harness/conformance.hpp"

#include <set>

#include "harness/edge_cases.hpp"
#include "harness/flawed_rig.hpp"
#include "harness/words.hpp"
#include "support/rigs.hpp"

namespace kreg::harness {
namespace {

Conformance conformance_of(Rig& rig, const KernelInfo& kernel) {
  Checker checker(rig);
  Conformance result;
  check_kernel(rig, checker, kernel, Thoroughness::full, result);
  return result;
}

// One for all kernels, which saves pinning its large buffers anew for each.
template <Rig& (*rig)()>
Checker& lasting_checker() {
  static Checker checker(rig());
  return checker;
}

void check_conformance(Rig& rig, const KernelInfo& kernel) {
  Checker& checker =
      rig.device.kind == KREG_DEVICE_CPU ? lasting_checker<test::cpu_rig>() : lasting_checker<test::gpu_rig>();
  Conformance result;
  try {
    check_kernel(rig, checker, kernel, Thoroughness::full, result);
  } catch (const DeviceFault& fault) {
    FAIL(rig.watchdog.suspect().kernel, " faults on ", result.under_way, ": ", std::string(fault.what()));
  }
  CHECK(result.served > 0);
  for (const Breach& breach : result.breaches) {
    FAIL_CHECK(breach.name.kernel, " variant=", breach.name.variant, " on ", breach.problem, ": ", breach.what);
  }
}

// Each kernel is a subcase, so that --subcase=GLOB can spread them over processes.
ON_EACH_DEVICE("every kernel conforms") {
  std::vector<KernelInfo> kernels = kernels_to_check(rig.registry, rig.device);
  // Against itself, reference still has to keep within its memory and repeat its bits.
  for (const KernelInfo& kernel : kernels_to_check(rig.registry, rig.device, "reference")) kernels.push_back(kernel);
  REQUIRE_FALSE(kernels.empty());
  for (const KernelInfo& kernel : kernels) {
    SUBCASE(kernel.name) { check_conformance(rig, kernel); }
  }
}

Conformance flawed(const std::string& kernel) {
  Rig& rig = test::flawed_rig();
  return conformance_of(rig, kernels_to_check(rig.registry, rig.device, "flawed", kernel).at(0));
}

void is_caught(const std::string& kernel, const std::string& saying) {
  const Conformance result = flawed(kernel);
  REQUIRE_MESSAGE(!result.breaches.empty(), kernel);
  CHECK_MESSAGE(result.breaches[0].what.find(saying) != std::string::npos, result.breaches[0].what);
}

TEST_CASE("the suite passes a right plugin that declines some problems") {
  const Conformance result = flawed("flawless");
  CHECK(result.breaches.empty());
  CHECK(result.served > 10);
  CHECK(result.declined > 0);
  CHECK(flawed("conv_flawless").breaches.empty());
}

TEST_CASE("the suite catches a plugin that is wrong in one element") { is_caught("one_element", "out: 1 of "); }
TEST_CASE("the suite catches a plugin that writes past its output") { is_caught("past_end", "past its end"); }
TEST_CASE("the suite catches a plugin that relies on a clean workspace") { is_caught("clean_workspace", "wrong"); }
TEST_CASE("the suite catches a plugin that writes between rows") { is_caught("into_gap", "in its gaps"); }
TEST_CASE("the suite catches a kernel that declines nearly everything") { is_caught("picky", "it serves 1 of"); }

TEST_CASE("the suite catches a plugin that is wrong only on Infs and NaNs") {
  for (const char* kernel : {"pads_k", "loses_nan", "flips_infinity", "cuts_nan_payload", "conv_multiplies_padding"}) {
    is_caught(kernel, "on Infs and NaNs");
  }
}

TEST_CASE("the suite catches a plugin that truncates tf32") { is_caught("cuts_tf32", "on random data"); }
TEST_CASE("the suite catches a plugin that prepares weights wrongly") { is_caught("conv_prepares_short", "prepared"); }

void is_caught_only_with(const std::string& kernel, const std::string& word) {
  const Conformance result = flawed(kernel);
  REQUIRE_MESSAGE(!result.breaches.empty(), kernel);
  for (const Breach& breach : result.breaches)
    CHECK_MESSAGE(breach.problem.find(word) != std::string::npos, breach.problem);
}

TEST_CASE("the suite catches a plugin that is wrong only on a rare key") {
  is_caught_only_with("ignores_c_type", "c_type=");
  is_caught_only_with("ignores_c_zero", "c_zero=");
  is_caught_only_with("packs_batches", "out_batch_stride=");
  is_caught_only_with("mistakes_silu", "activation=silu");
}

// The edge cases with an out_scale have a bias too, which the plugin does not know.
TEST_CASE("the suite catches a key that is ignored, though its edge case is declined") {
  is_caught_only_with("ignores_out_scale", "out_scale=");
}

TEST_CASE("a quick check takes the first edge case alone") {
  Rig& rig = test::flawed_rig();
  Checker checker(rig);
  Conformance result;
  check_kernel(rig, checker, kernels_to_check(rig.registry, rig.device, "flawed", "flawless").at(0),
               Thoroughness::quick, result);
  CHECK(result.served == 1);
  CHECK(result.under_way == "op=gemm type=f16 m=16 n=24 k=32");
}

TEST_CASE("the suite tries every variant") {
  const Conformance result = flawed("bad_variant");
  REQUIRE_FALSE(result.breaches.empty());
  for (const Breach& breach : result.breaches) CHECK(breach.name.variant == 1);
}

TEST_CASE("edge cases keep what a kernel's words give, and are nearly all valid") {
  for (const char* serves :
       {"op=gemm type=bf16 a_layout=col m=3", "op=gemm type=s4 a_layout=col64 out_type=s4",
        "op=conv type=f16 layout=nhwc pass=dgrad stride=2", "op=conv type=f16 layout=ndhwc groups=4",
        "op=dwconv type=f32 filter=13,13", "op=dwconv type=f16 layout=ncw"}) {
    INFO(std::string(serves));
    const kreg_kernel_info kernel{sizeof kernel, "any", serves, {128, 64, 32}, KREG_DEVICE_CUDA, 75, 0, 1};
    const std::vector<EdgeCase> cases = edge_cases(kernel, Device::find("sm_90"));
    size_t valid = 0;
    for (const EdgeCase& edge_case : cases) {
      const std::string& words = edge_case.words;
      for (const auto& [key, value] : parse_words(serves)) {
        const bool is_rare_key = key.ends_with("layout") || key == "out_type" || key == "stride";
        if (!is_rare_key || &edge_case == &cases.front()) CHECK(parse_words(words).at(key) == value);
      }
      try {
        valid += Workload::open({words}).size();
      } catch (const Error& error) {
        CHECK(error.status() == KREG_INVALID);
      }
    }
    CHECK(cases.size() >= 20);
    CHECK(10 * valid >= 8 * cases.size());
  }
}

// Those of valid problems, and the keys alone as well.
std::set<std::string> words_held(const char* serves) {
  const kreg_kernel_info kernel{sizeof kernel, "any", serves, {128, 64, 32}, KREG_DEVICE_CUDA, 75, 0, 1};
  std::set<std::string> held;
  for (const EdgeCase& edge_case : edge_cases(kernel, Device::find("sm_90"))) {
    INFO(edge_case.words);
    CHECK_NOTHROW(Workload::open({edge_case.words}));
    for (const auto& [key, value] : parse_words(edge_case.words)) held.insert({key, join_words({{key, value}})});
  }
  return held;
}

TEST_CASE("edge cases hold every type, layout, stride and activation") {
  const auto holds = [](const char* serves, const std::string& words) {
    const std::set<std::string> held = words_held(serves);
    for (const std::string& word : split(words, ' ')) {
      const Words list = parse_words(word);
      if (word.find('=') == std::string::npos) CHECK_MESSAGE(held.contains(word), word);
      for (const Words& one : expand_sweeps(list)) CHECK_MESSAGE(held.contains(join_words(one)), join_words(one));
    }
  };
  const std::string types = "=f16,bf16,tf32,f32,f64,e4m3,e5m2,s8,u8,s4,u4,s32 ";
  const std::string layouts = "=row32,col32,row64,col64 ";
  const std::string epilogue =
      "out_type" + types + "c_type" + types + "bias" + types +
      "c_zero out_zero row_scale activation=relu,hswish,gelu,gelu_tanh,silu,relu6,leaky_relu,sigmoid,hardsigmoid ";
  holds("op=gemm type=s8 a_layout=row,col b_layout=row,col",
        epilogue + "a_layout" + layouts + "b_layout" + layouts + "out_layout" + layouts +
            "out_layout=col b_type=u8 a_batch_stride b_batch_stride c_batch_stride out_batch_stride a_head_stride "
            "b_head_stride c_head_stride out_head_stride max_workspace");
  holds("op=gemm type=cf32",
        "planar a_plane_stride b_plane_stride c_plane_stride out_plane_stride c_type=cf16,cf32,cf64");
  holds("op=conv type=u8 layout=nhwc", epilogue + "layout=nchw4,nchw32,nchw64 out_layout=nchw,nchw4,nchw32,nchw64");
  holds("op=gemm type=e4m3", "acc_type=f16 fast_accum b_type=e5m2");
}

}  // namespace
}  // namespace kreg::harness
