// Which kernel serves a problem: a pure function of the problem, the device's description and the plugins.
#pragma once

#include "src/registry/registry.hpp"

namespace kreg::core {

// A valid problem, in each form that a plugin may take it.
class Request {
 public:
  explicit Request(const kreg_problem& problem);

  [[nodiscard]] const Resolved& resolved() const { return resolved_; }
  // A conv with one channel a group is a dwconv to a plugin that serves those.
  [[nodiscard]] const Resolved& form_for(const Manifest& manifest) const;

 private:
  Resolved resolved_;
  std::optional<Resolved> depthwise_;
};

struct Offer {
  const Plugin* plugin = nullptr;  // null for an empty output, which needs none
  kreg_candidate candidate{};
  bool tuned = false;

  [[nodiscard]] const char* plugin_name() const;
};

// Throws KREG_UNSUPPORTED, with each plugin's reason, if nothing serves.
Offer choose(const Registry& registry, const Request& request, const kreg_device& device);

// Shows every verdict, then returns or throws as `choose` does.
void explain(const Registry& registry, const Request& request, const kreg_device& device, kreg_verdict_visitor* visit,
             void* context);

}  // namespace kreg::core
