#include "src/plan/choice.hpp"

#include <algorithm>

#include "src/plan/survey.hpp"
#include "src/text/words.hpp"

namespace kreg::core {
namespace {

constexpr const char* nothing = "none";

Offer empty_offer() {
  Offer offer;
  offer.candidate.struct_size = sizeof(kreg_candidate);
  offer.candidate.kernel = nothing;
  offer.candidate.built = 1;
  return offer;
}

// Candidates come in order of choice, then by how close they came.
Findings gather(const Registry& registry, const Request& request, const kreg_device& device) {
  Findings findings;
  if (request.resolved().is_empty()) {
    findings.candidates.push_back({empty_offer(), Objection::none});
    return findings;
  }
  survey(registry, request, device, &findings);
  std::sort(findings.candidates.begin(), findings.candidates.end(), [](const auto& left, const auto& right) {
    return left.objection != right.objection ? left.objection > right.objection : ranks_before(left.offer, right.offer);
  });
  return findings;
}

std::string objection_text(const Findings::Candidate& found, const kreg_problem& problem) {
  switch (found.objection) {
    case Objection::other_kernel: return concat("does not match kernel=", problem.kernel);
    case Objection::other_variant: return concat("is not variant=", problem.variant);
    case Objection::workspace:
      return concat("needs ", found.offer.candidate.workspace_bytes,
                    " bytes of workspace, over max_workspace=", problem.max_workspace);
    case Objection::not_built: return "is not in this build";
    case Objection::none: break;
  }
  return {};
}

std::string what_to_add(const Offer& best, const kreg_device& device) {
  if (device.kind == KREG_DEVICE_CPU) return {};  // these options trim only GPU kernels
  return concat("\n  to serve it, build with ", best.candidate.kernel, " in -Dkernels and ", device.arch,
                " in -Dcuda_archs, or add the problem to those given to `kreg trim`");
}

[[noreturn]] void fail_unserved(const Registry& registry, const Request& request, const kreg_device& device,
                                const Findings& findings) {
  const kreg_problem& problem = request.resolved().problem;
  std::string message = concat("no kernel serves ", format_problem(request.resolved()), " on ",
                               device.kind == KREG_DEVICE_CPU ? "the CPU" : concat("sm_", device.arch));
  std::vector<const Plugin*> reported;
  for (const Findings::Candidate& found : findings.candidates) {
    if (std::count(reported.begin(), reported.end(), found.offer.plugin) != 0) continue;
    reported.push_back(found.offer.plugin);
    message += concat("\n  ", found.offer.plugin_name(), ": its best kernel, ", found.offer.candidate.kernel, ", ",
                      objection_text(found, problem));
  }
  for (const auto& [plugin, reason] : findings.refusals)
    message += concat("\n  ", plugin->manifest().name, ": ", reason);
  if (findings.candidates.empty() && findings.refusals.empty()) {
    message += concat("\n  no plugin ", problem.plugin != nullptr ? concat("named ", problem.plugin, " ") : "",
                      "was found in ", join(registry.folders(), ", "));
  }
  if (!findings.candidates.empty() && findings.candidates.front().objection == Objection::not_built) {
    message += what_to_add(findings.candidates.front().offer, device);
  }
  throw Failure(KREG_UNSUPPORTED, message);
}

}  // namespace

Request::Request(const kreg_problem& problem) : resolved_(resolve(problem)) {
  const kreg_problem& conv = resolved_.problem;
  if (conv.op != KREG_OP_CONV || conv.groups != conv.c || conv.k == 0) return;
  kreg_problem depthwise = conv;
  depthwise.op = KREG_OP_DWCONV;
  depthwise.multiplier = conv.k / conv.c;
  depthwise_ = resolve(depthwise);
}

const Resolved& Request::form_for(const Manifest& manifest) const {
  if (!depthwise_ || !contains(manifest.ops, KREG_OP_DWCONV)) return resolved_;
  // A lone group is as dense as it is depthwise, so a plugin that serves both gets the form that the host chose.
  return resolved_.problem.groups == 1 && contains(manifest.ops, KREG_OP_CONV) ? resolved_ : *depthwise_;
}

const char* Offer::plugin_name() const { return plugin != nullptr ? plugin->provider()->name : nothing; }

Offer choose(const Registry& registry, const Request& request, const kreg_device& device) {
  if (const kreg_op op = request.resolved().problem.op; contains(collectives, op)) {
    fail(KREG_INVALID, "op: ", op_name(op), " has no plan; it runs on a communicator");
  }
  if (request.resolved().is_empty()) return empty_offer();
  if (const std::optional<Offer> best = survey(registry, request, device, nullptr)) return *best;
  fail_unserved(registry, request, device, gather(registry, request, device));
}

void explain(const Registry& registry, const Request& request, const kreg_device& device, kreg_verdict_visitor* visit,
             void* context) {
  const Findings findings = gather(registry, request, device);
  const bool computes = !contains(collectives, request.resolved().problem.op);
  const auto show = [&](const char* plugin, const Offer* offer, const char* variant, const std::string& declined) {
    const kreg_verdict verdict{sizeof(kreg_verdict),
                               plugin,
                               offer != nullptr ? &offer->candidate : nullptr,
                               variant,
                               declined.empty() ? nullptr : declined.c_str(),
                               offer != nullptr && offer->tuned};
    if (visit != nullptr) visit(context, &verdict);
  };
  for (const Findings::Candidate& found : findings.candidates) {
    const Offer& offer = found.offer;
    std::array<char, 128> variant{};
    if (computes && offer.plugin != nullptr && offer.plugin->provider()->compute.describe != nullptr) {
      offer.plugin->provider()->compute.describe(&offer.candidate, variant.data(), variant.size());
    }
    show(offer.plugin_name(), &offer, variant.data(), objection_text(found, request.resolved().problem));
  }
  for (const auto& [plugin, reason] : findings.refusals) show(plugin->manifest().name.c_str(), nullptr, "", reason);
  if (findings.candidates.empty() || findings.candidates.front().objection != Objection::none) {
    fail_unserved(registry, request, device, findings);
  }
}

}  // namespace kreg::core
