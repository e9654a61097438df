// The commands that run nothing: list, doctor and explain.
#include <algorithm>

#include "cli/selection.hpp"
#include "costs/models.hpp"

namespace kreg::cli {
namespace {

Json verdict_json(const Verdict& verdict) {
  Json json;
  json.text("plugin", verdict.plugin);
  if (const auto& candidate = verdict.candidate) {
    json.text("kernel", candidate->kernel)
        .integer("variant", candidate->variant)
        .text("variant_words", verdict.variant_words);
    json.number("estimated_us", candidate->estimated_us).integer("workspace_bytes", candidate->workspace_bytes);
    json.integer("blocks", candidate->blocks).integer("threads", candidate->threads);
    json.integer("shared_bytes", candidate->shared_bytes).boolean("built", candidate->built != 0);
    json.boolean("tuned", verdict.tuned);
  }
  return verdict.declined.empty() ? json : json.text("reason", verdict.declined);
}

Json explanation_json(const Item& item, const Explanation& explanation) {
  const bool served = explanation.status == KREG_OK;
  const bool named = served && !explanation.verdicts.empty();
  Json json = problem_json(item, named ? name_in(explanation.verdicts.front()) : harness::KernelName{},
                           served ? Status::ok : Status::unsupported);
  if (!served) json.text("detail", explanation.message);
  std::vector<Json> candidates;
  std::vector<Json> declined;
  for (const Verdict& verdict : explanation.verdicts) {
    (verdict.declined.empty() ? candidates : declined).push_back(verdict_json(verdict));
  }
  return json.objects("candidates", candidates).objects("declined", declined);
}

std::string verdict_line(const Verdict& verdict, bool first) {
  const std::string who = verdict.plugin + (verdict.candidate ? " " + describe(name_in(verdict)) : "");
  if (!verdict.candidate || !verdict.declined.empty()) return "  declined  " + who + ": " + verdict.declined;
  const size_t workspace = verdict.candidate->workspace_bytes;
  return formatted("  {:<8}  {}: about {} us", first ? "chosen" : "also", who, rough(verdict.candidate->estimated_us)) +
         (workspace == 0 ? "" : formatted(", {} bytes of workspace", workspace)) + (verdict.tuned ? ", tuned" : "");
}

void print_explanation(const Item& item, const Explanation& explanation, bool everything) {
  constexpr size_t best_few = 4;
  print("\n" + item.name + ": " + item.words);
  if (explanation.status != KREG_OK)
    print(explanation.verdicts.empty() ? indent(explanation.message, "  ") : "  unsupported");
  size_t offered = 0;
  size_t declined = 0;
  size_t hidden = 0;
  for (const Verdict& verdict : explanation.verdicts) {
    const size_t rank = verdict.candidate ? (verdict.declined.empty() ? offered : declined)++ : 0;
    if (rank < best_few || everything) {
      print(verdict_line(verdict, rank == 0));
    } else {
      ++hidden;
    }
  }
  if (hidden != 0) print(formatted("  and {} more, which --all-kernels shows", hidden));
}

// The CPU and every GPU; `no_gpu` gets the reason if there is none.
std::vector<Device> find_devices(std::string& no_gpu) {
  std::vector<Device> devices{Device::cpu()};
  try {
    for (int ordinal = 0;; ++ordinal) devices.push_back(Device::cuda(ordinal));
  } catch (const Error& error) {
    if (devices.size() == 1) no_gpu = error.what();
  }
  return devices;
}

void report_devices(const std::vector<Device>& devices, const std::string& no_gpu, bool json) {
  if (!json) print("devices");
  for (const Device& device : devices) {
    const std::string id = device.kind == KREG_DEVICE_CPU ? "cpu" : formatted("cuda:{}", device.ordinal);
    Json object;
    object.text("device", id).text("name", device.name).integer("arch", device.arch);
    print(json ? object.integer("processors", device.processors).str() : "  " + describe(device));
  }
  if (!no_gpu.empty())
    print(json ? Json().text("device", "cuda").text("skipped", no_gpu).str() : "  cuda: none: " + no_gpu);
}

}  // namespace

ExitCode list(const Options& options) {
  const Registry registry = open_registry(options);
  const std::vector<KernelInfo> kernels = registry.kernels();
  if (options.json) {
    for (const KernelInfo& kernel : kernels) {
      Json json;
      json.text("plugin", kernel.plugin).text("kernel", kernel.name).boolean("built", kernel.built != 0);
      print(json.optional_text("serves", kernel.serves != nullptr ? kernel.serves : ""));
    }
    return exit_ok;
  }
  for (const PluginInfo& plugin : registry.plugins()) {
    std::string lines;
    size_t total = 0;
    size_t built = 0;
    for (const KernelInfo& kernel : kernels) {
      if (kernel.plugin != plugin.name) continue;
      ++total;
      built += kernel.built != 0 ? 1 : 0;
      lines += formatted("\n  {}{}", kernel.name, kernel.built != 0 ? "" : "  (not built)");
    }
    const std::string counts = formatted("{} of {} built", built, plural(total, "kernel"));
    print(plugin.name + ": " + (plugin.skipped.empty() ? counts + lines : "skipped: " + plugin.skipped));
  }
  return exit_ok;
}

ExitCode doctor(const Options& options) {
  const Registry registry = open_registry(options);
  if (!options.json) print(std::string("kreg ") + kreg_version());
  std::string no_gpu;
  const std::vector<Device> devices = find_devices(no_gpu);
  report_devices(devices, no_gpu, options.json);

  if (!options.json) print("search path");
  for (const std::string& path : registry.paths()) print(options.json ? Json().text("path", path).str() : "  " + path);

  if (!options.json) print("plugins");
  bool any_serves = false;
  for (const PluginInfo& plugin : registry.plugins(no_gpu.empty() ? &devices.at(1) : nullptr)) {
    any_serves = any_serves || plugin.skipped.empty();
    if (options.json) {
      Json json;
      json.text("plugin", plugin.name).text("manifest", plugin.manifest).optional_text("skipped", plugin.skipped);
      print(json.boolean("on_request", plugin.on_request));
    } else {
      const std::string loaded = plugin.on_request ? "loaded, serves when named" : "loaded";
      print("  " + plugin.name + ": " + (plugin.skipped.empty() ? loaded : "skipped: " + plugin.skipped) + " (" +
            plugin.manifest + ")");
    }
  }
  for (const Device& device : devices) {
    const std::string origin = fitting::Models(registry, device).origin();
    if (origin.empty() || (device.kind == KREG_DEVICE_CPU && no_gpu.empty())) continue;
    print(options.json ? Json().text("costs", origin).text("on", &device.name[0]).str()
                       : formatted("costs on {}: {}", &device.name[0], origin));
  }
  if (!any_serves) warn("no plugin can serve");
  return any_serves ? exit_ok : exit_not_ok;
}

ExitCode explain(const Options& options) {
  const Selection selection(options);
  const Device device = find_device(options);
  const Registry registry = open_registry(options);
  if (!options.json) print(describe(device));
  ExitCode code = exit_ok;
  for (const Item& item : selection.items()) {
    const Explanation explanation = registry.explain(item.problem, device);
    if (explanation.status != KREG_OK) code = exit_not_ok;
    if (options.json) {
      print(explanation_json(item, explanation));
    } else {
      print_explanation(item, explanation, options.all_kernels);
    }
  }
  return code;
}

}  // namespace kreg::cli
