#include "harness/conformance.hpp"

#include <fnmatch.h>

#include <set>

#include "harness/collectives/ensemble.hpp"
#include "harness/edge_cases.hpp"

namespace kreg::harness {
namespace {

std::optional<Workload> open_if_valid(const std::string& words) {
  try {
    return Workload::open({words});
  } catch (const Error& error) {
    if (error.status() != KREG_INVALID) throw;
    return std::nullopt;
  }
}

}  // namespace

std::vector<KernelInfo> kernels_to_check(const Registry& registry, const Device& device, const std::string& plugin,
                                         const std::string& kernels) {
  if (!plugin.empty()) require_plugin(registry, device, plugin);
  std::set<std::string> plugins;
  for (const PluginInfo& info : registry.plugins(&device)) {
    // A copy that an earlier one hides is skipped too.
    if (info.name == plugin && !info.skipped.empty() && !plugins.contains(plugin)) {
      throw Error(KREG_UNSUPPORTED, "plugin " + plugin + " cannot serve: " + info.skipped);
    }
    const bool wanted = plugin.empty() ? !info.on_request && info.name != "reference" : info.name == plugin;
    if (wanted && info.skipped.empty()) plugins.insert(info.name);
  }

  std::vector<KernelInfo> found = registry.kernels();
  std::erase_if(found, [&](const KernelInfo& kernel) {
    const bool runs_here = kernel.device_kind == device.kind && kernel.min_arch <= device.arch &&
                           (kernel.max_arch == 0 || device.arch <= kernel.max_arch);
    return !runs_here || kernel.built == 0 || kernel.serves == nullptr || !plugins.contains(kernel.plugin) ||
           fnmatch(kernels.c_str(), kernel.name, 0) != 0;
  });
  return found;
}

void check_kernel(Rig& rig, Checker& checker, const KernelInfo& kernel, Thoroughness thoroughness,
                  Conformance& result) {
  const size_t least_served = thoroughness == Thoroughness::full ? 3 : 1;
  result = {};
  if (serves_collectives(kernel)) return check_collective_kernel(rig, kernel, thoroughness, result);
  const auto blame_kernel = [&](const std::string& problem, const std::string& what) {
    result.breaches.push_back({problem, {kernel.plugin, kernel.name, 0, ""}, what});
  };

  std::vector<EdgeCase> cases;
  try {
    cases = edge_cases(kernel, rig.device);
  } catch (const std::exception& error) {
    blame_kernel("", std::string("no problem can be made from \"") + kernel.serves + "\": " + error.what());
    return;
  }

  std::set<std::string> tried;
  std::string reason;
  const auto try_problem = [&](const std::string& words, Scrutiny scrutiny) {
    if ((thoroughness == Thoroughness::quick && result.served > 0) || !tried.insert(words).second) return;
    const std::optional<Workload> workload = open_if_valid(words);
    if (!workload) return;
    Problem problem = *(*workload)[0].problem;
    result.under_way = to_words(problem);
    problem.plugin = kernel.plugin.c_str();
    problem.kernel = kernel.name;
    try {
      Lineup lineup = line_up(rig.registry, problem, rig.device, Field::all_kernels);
      ++(lineup.contenders.empty() ? result.declined : result.served);
      if (reason.empty()) reason = lineup.unsupported;
      checker.check(problem, lineup.contenders, scrutiny);
      for (const Contender& contender : lineup.contenders) {
        if (!contender.failure.empty())
          result.breaches.push_back({result.under_way, contender.name, contender.failure});
      }
    } catch (const Error& error) {
      blame_kernel(result.under_way, error.what());
    }
  };

  std::vector<const EdgeCase*> unserved;
  for (const EdgeCase& edge_case : cases) {
    const size_t served_before = result.served;
    try_problem(edge_case.words, edge_case.scrutiny);
    if (result.served == served_before) unserved.push_back(&edge_case);
  }
  for (const EdgeCase* bundle : unserved) {
    for (const std::string& words : bundle->one_feature_each) try_problem(words, bundle->scrutiny);
  }

  if (result.served < least_served) {
    blame_kernel("", "it serves " + std::to_string(result.served) + " of the " + std::to_string(tried.size()) +
                         " problems made from \"" + kernel.serves + "\" and its tile: " + reason);
  }
}

}  // namespace kreg::harness
