#include "costs/models.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "common/costs.hpp"

namespace kreg::fitting {
namespace {

// Offers need no driver, and the reasons for declining do not matter here.
constexpr kreg_host host{sizeof(kreg_host), [](const char*) {}, [](const char*) -> void* { return nullptr; }};

template <class Function>
Function* symbol(const std::string& library, const char* name) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* address = handle == nullptr ? nullptr : dlsym(handle, name);
  if (address == nullptr) throw Error(KREG_INVALID, dlerror());
  return reinterpret_cast<Function*>(address);
}

// As the core shows a convolution with one channel in each group to the depthwise family.
Problem depthwise_form(Problem problem) {
  problem.op = KREG_OP_DWCONV;
  problem.multiplier = problem.k / problem.c;
  check(kreg_problem_resolve(&problem, &problem));
  return problem;
}

}  // namespace

Models::Models(const std::vector<std::string>& libraries) {
  for (const std::string& library : libraries) {
    plugins_.push_back(symbol<decltype(kreg_plugin_entry)>(library, "kreg_plugin_entry")(&host));
    const NamedCost* cost = symbol<decltype(kreg_named_costs)>(library, "kreg_named_costs")();
    for (; cost->name != nullptr; ++cost) places_[cost->name].push_back(cost->value);
  }
}

const std::vector<double*>& Models::places_of(const std::string& cost) const {
  const auto found = places_.find(cost);
  if (found == places_.end()) throw Error(KREG_INVALID, "this build has no cost named " + cost);
  return found->second;
}

void Models::set(const std::string& cost, double value) {
  for (double* place : places_of(cost)) *place = value;
}

void Models::estimate(const Sample& sample, std::span<double> us) const {
  for (const kreg_plugin* plugin : plugins_) {
    const std::string_view name = plugin->name;
    if (std::ranges::find(sample.timings, name, &Timing::plugin) == sample.timings.end()) continue;
    auto note = [&](const kreg_candidate& candidate) {
      for (size_t i = 0; i < us.size(); ++i) {
        const Timing& timing = sample.timings[i];
        if (timing.variant == candidate.variant && timing.kernel == candidate.kernel && timing.plugin == name)
          us[i] = candidate.estimated_us;
      }
    };
    const kreg_offers offers{sizeof(kreg_offers), &note, [](void* context, const kreg_candidate* candidate) {
                               (*static_cast<decltype(note)*>(context))(*candidate);
                             }};
    const bool reforms = name == "dwconv" && sample.problem.op == KREG_OP_CONV;
    const Problem problem = reforms ? depthwise_form(sample.problem) : sample.problem;
    plugin->compute->offer(&problem, &sample.device, &offers);
  }
}

}  // namespace kreg::fitting
