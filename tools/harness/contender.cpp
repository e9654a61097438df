#include "harness/contender.hpp"

#include <strings.h>

#include <algorithm>

#include "harness/machine.hpp"

namespace kreg::harness {
namespace {

Contender enter(const Registry& registry, Problem problem, const Device& device, const Verdict& verdict, bool chosen) {
  const kreg_candidate& candidate = verdict.candidate.value();
  Contender contender;
  contender.name = {verdict.plugin, candidate.kernel, candidate.variant, verdict.variant_words};
  contender.estimated_us = candidate.estimated_us;
  contender.chosen = chosen;
  if (!chosen) {
    problem.plugin = verdict.plugin.c_str();
    problem.kernel = candidate.kernel;
    problem.variant = candidate.variant;
  }
  try {
    contender.plan = registry.plan(problem, device);
  } catch (const Error& error) {
    contender.failure = std::string("planning failed: ") + error.what();
  }
  return contender;
}

}  // namespace

Lineup line_up(const Registry& registry, const Problem& problem, const Device& device, Field field) {
  const Explanation explanation = registry.explain(problem, device);
  Lineup lineup;
  lineup.unsupported = explanation.message;
  if (explanation.status != KREG_OK) return lineup;

  for (const Verdict& verdict : explanation.verdicts) {
    const bool chosen = lineup.contenders.empty();
    if (!verdict.candidate || !verdict.declined.empty()) continue;
    if (chosen || (field == Field::all_kernels && verdict.plugin != "reference")) {
      lineup.contenders.push_back(enter(registry, problem, device, verdict, chosen));
    }
  }
  return lineup;
}

// Asks about a trivial problem, because listing the plugins would load every one of them.
void require_plugin(const Registry& registry, const Device& device, const std::string& name) {
  const Problem trivial{.m = 1, .n = 1, .k = 1, .plugin = name.c_str()};
  const Explanation explanation = registry.explain(trivial, device);
  if (explanation.verdicts.empty()) throw Error(KREG_INVALID, "there is no plugin named " + name + ": see kreg doctor");
}

void require_loadable(const Registry& registry, const Device& device, const std::string& name) {
  require_plugin(registry, device, name);
  std::string reasons;
  for (const PluginInfo& plugin : registry.plugins(&device)) {
    if (strcasecmp(plugin.name.c_str(), name.c_str()) != 0) continue;
    if (plugin.skipped.empty()) return;
    reasons += "\n  " + plugin.manifest + ": " + plugin.skipped;
  }
  throw Error(KREG_INVALID, "the plugin " + name + " cannot be used" + reasons);
}

Problem for_plugin(Problem problem, const char* plugin) {
  const Problem defaults;
  problem.plugin = plugin;
  problem.kernel = defaults.kernel;
  problem.variant = defaults.variant;
  problem.split_k = defaults.split_k;
  problem.split_mode = defaults.split_mode;
  problem.max_workspace = defaults.max_workspace;
  return problem;
}

Problem for_peer(const Problem& problem, const char* plugin) {
  Problem theirs = for_plugin(problem, plugin);
  theirs.kernel = "*";
  theirs.align = timed_alignment(problem);
  return theirs;
}

int32_t timed_alignment(const Problem& problem) {
  if (problem.align < Problem{}.align) return problem.align;
  return std::max<int32_t>(problem.align, Machine::allocation_alignment);
}

}  // namespace kreg::harness
