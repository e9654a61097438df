#include "src/plan/survey.hpp"

#include <fnmatch.h>
#include <strings.h>

#include <cmath>
#include <tuple>

#include "src/support/sized_struct.hpp"

namespace kreg::core {
namespace {

class Survey {
 public:
  Survey(const Registry& registry, const Request& request, const kreg_device& device, Findings* findings)
      : request_(request),
        problem_(request.resolved().problem),
        device_(device),
        findings_(findings),
        winner_(registry.tuning().find(problem_, device)),
        untrimmed_(registry.is_untrimmed()) {}

  [[nodiscard]] const std::optional<Offer>& best() const { return best_; }

  [[nodiscard]] bool could_win(const Plugin& plugin) const {
    if (winner_ != nullptr && winner_->plugin == plugin.manifest().name) return true;
    return !best_ || (!best_->tuned && plugin.rank() <= best_->plugin->rank());
  }

  void ask(const Plugin& plugin) {
    plugin_ = &plugin;
    if (!admits_manifest()) return;
    const Provider* provider = plugin.provider();
    if (provider == nullptr) return decline([&] { return "skipped: " + plugin.why_skipped(); });
    const Resolved& form = request_.form_for(plugin.manifest());
    if (const Key* key = provider->vocabulary.first_unknown(form)) {
      return decline([&] { return provider->vocabulary.why_unknown(form, *key); });
    }
    const auto offer = contains(collectives, problem_.op) ? provider->communicator.offer : provider->compute.offer;
    if (offer == nullptr) return decline([&] { return concat("has no interface for ", op_name(problem_.op)); });
    const CostScope costs(provider->compute, plugin.costs_on(device_));
    collect(offer, form.problem);
  }

 private:
  template <class Reason>
  void decline(Reason reason) {
    if (findings_ != nullptr) findings_->refusals.push_back({plugin_, reason()});
  }

  bool admits_manifest() {
    const Manifest& manifest = plugin_->manifest();
    const bool named = problem_.plugin != nullptr || problem_.kernel != nullptr;
    if (problem_.plugin != nullptr && strcasecmp(problem_.plugin, manifest.name.c_str()) != 0) return false;
    if (!plugin_->is_listed()) {
      decline([&] { return "skipped: " + plugin_->why_skipped(); });
    } else if (!contains(manifest.ops, request_.form_for(manifest).problem.op)) {
      decline([&] { return concat("does not serve ", op_name(problem_.op)); });
    } else if (!contains(manifest.devices, device_.kind)) {
      decline([&] { return concat("does not run on ", device_.kind == KREG_DEVICE_CPU ? "the CPU" : "a GPU"); });
    } else if (contains(manifest.on_request, device_.kind) && !named) {
      decline([&] { return concat("serves only when named, as by plugin=", manifest.name, ", or enabled"); });
    } else {
      has_code_ = manifest.has_code_for(device_);
      if (has_code_ || is_description()) return true;
      decline([&] { return manifest.why_no_code(device_); });
      return findings_ != nullptr;  // its table still tells which kernel to build
    }
    return false;
  }

  void collect(decltype(kreg_compute_interface::offer) offer, const kreg_problem& problem) {
    const std::optional<Offer> best_before = best_;
    const size_t found_before = findings_ != nullptr ? findings_->candidates.size() : 0;
    const kreg_offers offers{.struct_size = sizeof(kreg_offers), .context = this, .add = add};
    offered_ = false;
    malformed_ = nullptr;
    clear_plugin_error();
    const kreg_status status = offer(&problem, &device_, &offers);
    if (out_of_memory_) throw std::bad_alloc();
    if (status == KREG_OK && offered_ && malformed_ == nullptr) return;

    best_ = best_before;
    if (findings_ != nullptr) findings_->candidates.resize(found_before);
    if (malformed_ != nullptr) return decline([&] { return concat("offered a kreg_candidate ", malformed_); });
    decline([&] { return concat(status == KREG_OK ? "offered no kernel" : plugin_error()); });
  }

  static void add(void* context, const kreg_candidate* candidate) noexcept {
    auto& self = *static_cast<Survey*>(context);
    try {
      if (candidate != nullptr) self.receive(*candidate);
    } catch (const std::bad_alloc&) {
      self.out_of_memory_ = true;
    }
  }

  void receive(const kreg_candidate& candidate) {
    if (!is_struct_size(candidate.struct_size)) {
      malformed_ = "whose struct_size is not set";
    } else if (candidate.kernel == nullptr) {
      malformed_ = "that names no kernel";
    } else {
      weigh({plugin_, shared_fields(candidate)});
    }
  }

  void weigh(Offer offer) {
    offered_ = true;
    if (std::isnan(offer.candidate.estimated_us)) offer.candidate.estimated_us = HUGE_VAL;
    offer.tuned = winner_ != nullptr && winner_->variant == offer.candidate.variant &&
                  strcasecmp(winner_->kernel.c_str(), offer.candidate.kernel) == 0 &&
                  winner_->plugin == plugin_->manifest().name;
    const Objection objection = objection_to(offer.candidate);
    if (objection == Objection::none && (!best_ || ranks_before(offer, *best_))) best_ = offer;
    if (findings_ != nullptr) findings_->candidates.push_back({offer, objection});
  }

  [[nodiscard]] Objection objection_to(const kreg_candidate& candidate) const {
    if (problem_.kernel != nullptr && fnmatch(problem_.kernel, candidate.kernel, FNM_CASEFOLD) != 0) {
      return Objection::other_kernel;
    }
    if (problem_.variant != KREG_AUTO && candidate.variant != problem_.variant) return Objection::other_variant;
    if (problem_.max_workspace != KREG_AUTO &&
        candidate.workspace_bytes > static_cast<size_t>(problem_.max_workspace)) {
      return Objection::workspace;
    }
    const bool counts_as_built =
        (has_code_ && candidate.built != 0) || (is_description() && (untrimmed_ || !has_code_));
    return counts_as_built ? Objection::none : Objection::not_built;
  }

  [[nodiscard]] bool is_description() const { return device_.ordinal < 0; }

  const Request& request_;
  const kreg_problem& problem_;
  const kreg_device& device_;
  Findings* findings_;
  const Winner* winner_;
  bool untrimmed_;
  std::optional<Offer> best_;
  bool out_of_memory_ = false;

  // Of the plugin being asked.
  const Plugin* plugin_ = nullptr;
  bool has_code_ = false;
  bool offered_ = false;
  const char* malformed_ = nullptr;  // what is wrong with one of its candidates
};

}  // namespace

bool ranks_before(const Offer& left, const Offer& right) {
  const auto cost = [](const Offer& offer) {
    return std::tuple(!offer.tuned, offer.plugin->rank(), offer.candidate.estimated_us);
  };
  if (cost(left) != cost(right)) return cost(left) < cost(right);
  const auto identity = [](const Offer& offer) {
    return std::tuple(std::string_view(offer.candidate.kernel), std::string_view(offer.plugin->manifest().name),
                      offer.candidate.variant);
  };
  return identity(left) < identity(right);
}

std::optional<Offer> survey(const Registry& registry, const Request& request, const kreg_device& device,
                            Findings* findings) {
  Survey round(registry, request, device, findings);
  for (const Plugin* plugin : registry.ranked_plugins()) {
    if (findings != nullptr || round.could_win(*plugin)) round.ask(*plugin);
  }
  return round.best();
}

std::optional<Offer> next_best(const Registry& registry, const Request& request, const kreg_device& device,
                               const Offer& refused) {
  Findings findings;
  survey(registry, request, device, &findings);
  std::optional<Offer> best;
  for (const auto& [offer, objection] : findings.candidates) {
    if (objection == Objection::none && ranks_before(refused, offer) && (!best || ranks_before(offer, *best)))
      best = offer;
  }
  return best;
}

}  // namespace kreg::core
