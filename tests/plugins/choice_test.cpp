// The estimates for most cards cannot be checked against times, so this holds their choices to what is plainly sound.
#include <doctest/doctest.h>

#include <algorithm>
#include <kreg/kreg.hpp>
#include <regex>

namespace kreg {
namespace {

using Words = std::vector<std::string>;

constexpr const char* large_products = "configs/workloads/gemm_large.toml";

bool has_plugins(const Words& names) {
  const std::vector<PluginInfo> plugins = Registry::open().plugins();
  return std::ranges::all_of(
      names, [&](const std::string& name) { return std::ranges::count(plugins, name, &PluginInfo::name) > 0; });
}

Explanation explain_on_hopper(const std::string& words) {
  const Workload workload = Workload::open({words});
  return Registry::open().explain(*workload[0].problem, Device::find("sm_90"));
}

// Calls `check` with the kernel that each problem would get on each architecture, were all kernels built.
template <class Check>
void for_each_choice(const Words& problems, const Words& archs, Check check) {
  const Registry registry = Registry::open();
  const Workload workload = Workload::open(problems);
  REQUIRE(workload.size() > 0);
  for (const std::string& arch : archs) {
    for (const Workload::Entry& entry : workload) {
      const kreg_candidate* best = nullptr;
      const auto explanation = registry.explain(*entry.problem, Device::find(arch.c_str()));
      for (const Verdict& verdict : explanation.verdicts) {
        if (verdict.candidate && (best == nullptr || verdict.candidate->estimated_us < best->estimated_us))
          best = &*verdict.candidate;
      }
      REQUIRE(best != nullptr);
      const std::string kernel = best->kernel;
      INFO(arch, ": ", kernel, " for ", to_words(*entry.problem));
      check(kernel);
    }
  }
}

void check_large_and_pipelined(const std::string& kernel) {
  std::smatch numbers;
  REQUIRE(std::regex_search(kernel, numbers, std::regex(R"(_(\d+)x(\d+)x\d+_st(\d+))")));
  CHECK(std::stoi(numbers[1]) * std::stoi(numbers[2]) >= 128 * 128);
  CHECK(std::stoi(numbers[3]) >= 3);
  CHECK(!kernel.ends_with("_direct"));
}

const Words archs_with_bf16{"sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_100", "sm_120"};

TEST_CASE("large products get large, pipelined tiles on every architecture" *
          doctest::skip(!has_plugins({"gemm_tensorop", "gemm_simt"}))) {
  const char* shapes = "m=4096 n=4096,6144 a_layout=row,col b_layout=row,col";
  for_each_choice({large_products, shapes, "type=f16,bf16"}, archs_with_bf16, check_large_and_pipelined);
  for_each_choice({large_products, shapes, "type=f16"}, {"sm_75"}, check_large_and_pipelined);
}

TEST_CASE("large convolutions do too" * doctest::skip(!has_plugins({"conv"}))) {
  const char* layers = "op=conv layout=nhwc n=64 c=256,512 k=256,512 size=28,28 filter=3 pad=1 pass=fprop,dgrad";
  for_each_choice({layers, "type=f16,bf16"}, archs_with_bf16, check_large_and_pipelined);
  for_each_choice({layers, "type=f16"}, {"sm_75"}, check_large_and_pipelined);
}

TEST_CASE("batches of small matrices get tensor cores, and a whole sum if it may not be split" *
          doctest::skip(!has_plugins({"gemm_tensorop", "gemm_simt"}))) {
  for_each_choice({"op=gemm type=f16,bf16 m=30 n=30,32 k=30 batch=4000"}, {"sm_80", "sm_90"},
                  [](const std::string& kernel) { CHECK(kernel.ends_with("_narrow")); });
  const auto variant_with = [](const std::string& words) {
    return explain_on_hopper("op=gemm m=30 n=30 k=500 kernel=*_narrow " + words).verdicts.at(0).candidate->variant;
  };
  CHECK(variant_with("") == 400);
  CHECK(variant_with("split_k=1") == 100);
}

TEST_CASE("sums are in f16 only where they are permitted and faster" *
          doctest::skip(!has_plugins({"gemm_tensorop", "conv"}))) {
  const auto sums_in_f16 = [](bool expected) {
    return [=](const std::string& kernel) { CHECK(kernel.ends_with("_acc16") == expected); };
  };
  const Words geforces{"sm_75", "sm_86", "sm_89", "sm_120"};
  for (const char* problems : {"op=gemm type=f16 m=4096 n=4096 k=4096 a_layout=row,col b_layout=row,col",
                               "op=conv type=f16 layout=nhwc n=64 c=256 k=256 size=28,28 filter=3 pad=1"}) {
    for_each_choice({problems, "acc_type=f16"}, geforces, sums_in_f16(true));
    for_each_choice({problems, "acc_type=f16"}, {"sm_80", "sm_87", "sm_90", "sm_100"}, sums_in_f16(false));
    for_each_choice({problems}, geforces, sums_in_f16(false));
  }
}

TEST_CASE("a refusal names the key that the user would change" * doctest::skip(!has_plugins({"gemm_simt", "dwconv"}))) {
  for (const auto& [words, key] : {std::pair{"type=cf16 m=64 n=64 k=64 device_scalars=true", "takes device_scalars"},
                                   {"type=e4m3 m=64 n=64 k=64 batch=2 pointer_arrays=true", "takes pointer_arrays"},
                                   {"op=dwconv type=f64 n=1 c=8 size=9,9 filter=3", "not serve type=f64"}}) {
    const std::string message = explain_on_hopper(words).message;
    CHECK_MESSAGE(message.find(key) != std::string::npos, message);
  }
}

}  // namespace
}  // namespace kreg
