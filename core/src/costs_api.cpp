// costs.h: joins the plugins' costs into one list by their names.
#include <kreg/costs.h>

#include <algorithm>

#include "src/device.hpp"
#include "src/handles.hpp"
#include "src/text/device_model.hpp"

using namespace kreg::core;

struct kreg_costs {
  struct Owner {
    const Plugin* plugin;
    std::vector<size_t> places;  // of its costs in the joined list
  };

  kreg_device device;
  std::vector<Owner> owners;
  std::vector<std::string> names;
  std::vector<double> values;
  std::string origin;
};

namespace {

void add_owner(kreg_costs& costs, const Plugin& plugin) {
  const kreg_compute_interface& compute = plugin.provider()->compute;
  const double* calibrated = plugin.costs_on(costs.device);
  std::vector<size_t>& places = costs.owners.emplace_back(kreg_costs::Owner{&plugin, {}}).places;
  for (const std::string_view name : cost_names_of(compute)) {
    const size_t own = places.size();
    if (places.emplace_back(std::ranges::find(costs.names, name) - costs.names.begin()) < costs.names.size()) continue;
    costs.names.emplace_back(name);
    costs.values.push_back(calibrated != nullptr ? calibrated[own] : compute.cost_values[own]);
  }
}

std::string origin_of(const kreg_costs& costs, const Calibration& calibration) {
  if (calibration.path().empty()) return {};
  std::string why_none = "for this device";
  for (const Calibration::Entry& entry : calibration.entries()) {
    if (!is_same_model(entry.device, costs.device)) continue;
    why_none = concat("for this release, but those of kreg ", entry.release);
    if (!entry.is_of_this_release()) continue;
    std::vector<std::string_view> unknown;
    for (const auto& [name, value] : entry.costs) {
      if (std::ranges::count(costs.names, name) == 0) unknown.emplace_back(name);
    }
    return concat(calibration.path(), " sets ", entry.costs.size() - unknown.size(), " of ", costs.names.size(),
                  " costs", unknown.empty() ? "" : "; no plugin has ", join(unknown, ", "));
  }
  return concat(calibration.path(), " has no costs ", why_none, ", so the built-in ones hold");
}

void estimate(const kreg_costs::Owner& owner, const double* values, const Request& request, const kreg_device& device,
              kreg_candidate_visitor* visit, void* context) {
  const Provider& provider = *owner.plugin->provider();
  const Resolved& form = request.form_for(owner.plugin->manifest());
  if (!contains(owner.plugin->manifest().ops, form.problem.op) || provider.vocabulary.first_unknown(form) != nullptr) {
    return;
  }
  std::vector<double> own(owner.places.size());
  std::ranges::transform(owner.places, own.begin(), [&](size_t place) { return values[place]; });
  auto show = [&](const kreg_candidate* offered) {
    if (offered == nullptr || !is_struct_size(offered->struct_size) || offered->kernel == nullptr) return;
    const kreg_candidate candidate = shared_fields(*offered);
    visit(context, provider.name, &candidate);
  };
  const kreg_offers offers{sizeof(kreg_offers), &show, [](void* shown, const kreg_candidate* offered) {
                             (*static_cast<decltype(show)*>(shown))(offered);
                           }};
  const CostScope scope(provider.compute, own.empty() ? nullptr : own.data());
  provider.compute.offer(&form.problem, &device, &offers);
}

}  // namespace

kreg_status kreg_costs_open(kreg_registry* registry, const kreg_device* device, kreg_costs** costs) {
  return guarded([&] {
    kreg_costs*& result = cleared(costs, "costs");
    auto opened = std::make_unique<kreg_costs>();
    opened->device = read_device(device);
    for (const Plugin& plugin : required(registry, "registry").plugins()) {
      const Manifest& manifest = plugin.manifest();
      if (!contains(manifest.devices, device->kind) || contains(manifest.on_request, device->kind)) continue;
      if (plugin.provider() != nullptr && plugin.provider()->compute.offer != nullptr) add_owner(*opened, plugin);
    }
    opened->origin = origin_of(*opened, registry->calibration());
    result = opened.release();
  });
}

void kreg_costs_close(kreg_costs* costs) { delete costs; }

const char* kreg_costs_name(const kreg_costs* costs, size_t index) {
  return costs != nullptr && index < costs->names.size() ? costs->names[index].c_str() : nullptr;
}

const double* kreg_costs_values(const kreg_costs* costs) { return costs != nullptr ? costs->values.data() : nullptr; }
const char* kreg_costs_origin(const kreg_costs* costs) { return costs != nullptr ? costs->origin.c_str() : nullptr; }

kreg_status kreg_costs_estimate(const kreg_costs* costs, const double* values, const kreg_problem* problem,
                                const kreg_device* device, kreg_candidate_visitor* visit, void* context) {
  return guarded([&] {
    if (!required(costs, "costs").names.empty()) required(values, "values");
    required(visit, "visit");
    const Request request(read_struct(problem, "problem"));
    const kreg_device target = read_device(device);
    if (target.kind != costs->device.kind) fail(KREG_INVALID, "device: is of another kind than that of the costs");
    if (request.resolved().is_empty() || contains(collectives, problem->op)) return;
    for (const kreg_costs::Owner& owner : costs->owners) estimate(owner, values, request, target, visit, context);
  });
}

kreg_status kreg_costs_store(const kreg_costs* costs, const double* values, const char* path) {
  return guarded([&] {
    Calibration::Entry entry{required(costs, "costs").device, kreg_version(), {}};
    for (size_t i = 0; values != nullptr && i < costs->names.size(); ++i) {
      entry.costs[costs->names[i]] = values[i];
    }
    Calibration::store(&required(path, "path"), values != nullptr ? &entry : nullptr);
  });
}
