// Every built kernel of every plugin against `reference`. A plugin needs no code here to be covered.
#include "harness/conformance.hpp"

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

void check_conformance(Rig& rig, const KernelInfo& kernel) {
  Checker checker(rig);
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
}

TEST_CASE("the suite catches a plugin that is wrong in one element") { is_caught("one_element", "out: 1 of "); }
TEST_CASE("the suite catches a plugin that writes past its output") { is_caught("past_end", "past its end"); }
TEST_CASE("the suite catches a plugin that relies on a clean workspace") { is_caught("clean_workspace", "wrong"); }
TEST_CASE("the suite catches a plugin that writes between rows") { is_caught("into_gap", "in its gaps"); }
TEST_CASE("the suite catches a kernel that declines nearly everything") { is_caught("picky", "it serves 1 of"); }

// The edge cases with an out_scale have a bias too, which the plugin does not know.
TEST_CASE("the suite catches a key that is ignored, though its edge case is declined") {
  const Conformance result = flawed("ignores_out_scale");
  REQUIRE_FALSE(result.breaches.empty());
  for (const Breach& breach : result.breaches) CHECK(parse_words(breach.problem).contains("out_scale"));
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
      for (const auto& given : parse_words(serves)) CHECK(parse_words(words).at(given.first) == given.second);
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

}  // namespace
}  // namespace kreg::harness
