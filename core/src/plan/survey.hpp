// One round of asking the plugins for their candidates.
#pragma once

#include "src/plan/choice.hpp"

namespace kreg::core {

// Why a candidate cannot be chosen. Later ones came closer.
enum class Objection : uint8_t { other_kernel, other_variant, workspace, not_built, none };

struct Findings {
  struct Candidate {
    Offer offer;
    Objection objection;
  };
  struct Refusal {
    const Plugin* plugin;
    std::string reason;
  };

  std::vector<Candidate> candidates;
  std::vector<Refusal> refusals;
};

// The order of choice.
bool ranks_before(const Offer& left, const Offer& right);

// The best candidate. Without `findings` to fill, it builds no text and loads no plugin that cannot win.
std::optional<Offer> survey(const Registry& registry, const Request& request, const kreg_device& device,
                            Findings* findings);

// The best of those that rank after `refused`.
std::optional<Offer> next_best(const Registry& registry, const Request& request, const kreg_device& device,
                               const Offer& refused);

}  // namespace kreg::core
