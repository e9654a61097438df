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

// As a linear layer keeps them.
Problem with_plain_weights(Problem problem) {
  const Problem defaults;
  problem.b_type = problem.type;
  problem.b_layout = KREG_LAYOUT_COL;
  problem.ldb = problem.b_head_stride = problem.b_batch_stride = KREG_AUTO;
  problem.b_zero = defaults.b_zero;
  problem.scale_type = defaults.scale_type;
  problem.group_size = defaults.group_size;
  problem.group_columns = defaults.group_columns;
  problem.group_offset = defaults.group_offset;
  return resolve(problem);
}

Problem without_gate(Problem problem) {
  problem.gate = KREG_GATE_NONE;
  problem.activation = KREG_ACTIVATION_NONE;
  problem.ldo = problem.out_head_stride = problem.out_batch_stride = KREG_AUTO;
  problem.ldc = problem.c_head_stride = problem.c_batch_stride = KREG_AUTO;
  return resolve(problem);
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

Lineup line_up_peer(const Registry& registry, const Problem& problem, const Device& device, const char* plugin) {
  Lineup lineup = line_up(registry, for_peer(problem, plugin), device, Field::all_kernels);
  const auto try_instead = [&](Problem (*plainer)(Problem)) {
    if (lineup.unsupported.empty()) return;
    const Problem stand_in = plainer(lineup.stand_in.value_or(problem));
    lineup = line_up(registry, for_peer(stand_in, plugin), device, Field::all_kernels);
    lineup.stand_in = stand_in;
    for (Contender& contender : lineup.contenders) contender.has_stand_in = true;
  };
  if (problem.b_layout == KREG_LAYOUT_TILED) try_instead(with_plain_weights);
  if (problem.gate != KREG_GATE_NONE) try_instead(without_gate);
  return lineup;
}

int32_t timed_alignment(const Problem& problem) {
  if (problem.align < Problem{}.align) return problem.align;
  return std::max<int32_t>(problem.align, Machine::allocation_alignment);
}

}  // namespace kreg::harness
