// Every row of a coverage list finds a kernel on every architecture, within the device's limits. Choice needs only
// the plugins' tables, so this needs neither a GPU nor device code.
#include <doctest/doctest.h>

#include <algorithm>
#include <kreg/kreg.hpp>

namespace kreg {
namespace {

struct CoverageList {
  std::string name;                   // in configs/coverage
  std::vector<std::string> families;  // that serve it between them
  int first_bf16_arch = 75;
};

const std::vector<CoverageList>& coverage_lists() {
  static const std::vector<CoverageList> lists{
      {"gemm", {"gemm_simt", "gemm_tensorop"}},
      {"gemm_special", {"gemm_tensorop"}, 80},
      {"gemm_quantized", {"gemm_quantized"}, 80},
      {"dwconv", {"dwconv"}},
      {"conv", {"conv"}},
  };
  return lists;
}

const Registry& registry() {
  static const Registry opened = Registry::open();
  return opened;
}

bool has_families(const CoverageList& list) {
  const std::vector<PluginInfo> plugins = registry().plugins();
  return std::all_of(list.families.begin(), list.families.end(), [&](const std::string& family) {
    return std::any_of(plugins.begin(), plugins.end(), [&](const PluginInfo& plugin) { return plugin.name == family; });
  });
}

bool has_all_families() { return std::all_of(coverage_lists().begin(), coverage_lists().end(), has_families); }

bool within_limits(const kreg_candidate& candidate, const Device& device) {
  constexpr int max_block_threads = 1024;
  return candidate.blocks >= 1 && candidate.blocks <= INT32_MAX && candidate.threads >= 1 &&
         candidate.threads <= max_block_threads && candidate.shared_bytes <= device.shared_bytes_per_block;
}

// Empty if the families offer the problem a kernel, and none that the device could not launch.
std::string fault(const CoverageList& list, const Problem& problem, const Device& device) {
  bool served = false;
  for (const Verdict& verdict : registry().explain(problem, device).verdicts) {
    if (!verdict.candidate || std::count(list.families.begin(), list.families.end(), verdict.plugin) == 0) continue;
    if (!within_limits(*verdict.candidate, device)) return std::string(verdict.candidate->kernel) + " is over a limit";
    // A build may lack the code, but the table has the kernel all the same.
    served = served || verdict.declined.empty() || verdict.declined.ends_with("is not in this build");
  }
  return served ? "" : "no kernel";
}

void check_list(const CoverageList& list, const std::vector<std::string>& words) {
  std::vector<std::string> items{"configs/coverage/" + list.name + ".toml"};
  items.insert(items.end(), words.begin(), words.end());
  const Workload workload = Workload::open(items);
  REQUIRE(workload.size() > 0);
  for (const char* arch : {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_120"}) {
    const Device device = Device::find(arch);
    for (const Workload::Entry& entry : workload) {
      if (entry.problem->type == KREG_TYPE_BF16 && device.arch < list.first_bf16_arch) continue;
      INFO(std::string(arch), " ", std::string(entry.name), ": ", to_words(*entry.problem));
      CHECK(fault(list, *entry.problem, device) == "");
    }
  }
}

TEST_CASE("each coverage row finds a kernel on each architecture" * doctest::skip(!has_all_families())) {
  for (const CoverageList& list : coverage_lists()) check_list(list, {});
}

TEST_CASE("gemm needs no workspace at element alignment and odd strides" * doctest::skip(!has_all_families())) {
  const CoverageList& gemm = coverage_lists().front();
  const Workload workload = Workload::open(
      {"op=gemm type=f16,bf16,tf32,f32,f64,e4m3,e5m2,cf16,cf32,cf64,s8,u8,s32 m=1,131 n=67 k=45 lda=133 ldb=135 "
       "a_layout=row,col b_layout=row,col max_workspace=0"});
  for (const char* arch : {"sm_75", "sm_90"}) {
    for (const Workload::Entry& entry : workload) {
      Problem problem = *entry.problem;
      problem.align = kreg_type_bits(problem.type) / 8;
      INFO(std::string(arch), ": ", to_words(problem));
      CHECK(fault(gemm, problem, Device::find(arch)) == "");
    }
  }
}

}  // namespace
}  // namespace kreg
