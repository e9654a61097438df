// The planned ways to serve one problem.
#pragma once

#include <kreg/kreg.hpp>
#include <optional>
#include <string>
#include <vector>

namespace kreg::harness {

struct KernelName {
  std::string plugin;
  std::string kernel;
  int64_t variant = 0;
  std::string variant_words;
};

struct Contender {
  KernelName name;
  double estimated_us = 0;
  bool chosen = false;        // what a host would get
  bool has_stand_in = false;  // it is a peer that computes a plainer problem
  std::optional<Plan> plan;   // absent if planning failed
  std::string failure;        // empty until it fails to plan, to run or to be right
};

enum class Field { choice, all_kernels };

struct Lineup {
  std::vector<Contender> contenders;
  std::string unsupported;          // why there are none
  std::optional<Problem> stand_in;  // what they compute, if that is not the problem itself
};

// Plans the choice, or every candidate that could be chosen. `reference` takes part only if it is the choice.
Lineup line_up(const Registry& registry, const Problem& problem, const Device& device, Field field);

// Throws unless the registry has a manifest of this name.
void require_plugin(const Registry& registry, const Device& device, const std::string& name);

// Throws unless that plugin also loads, and has code for the device.
void require_loadable(const Registry& registry, const Device& device, const std::string& name);

// The problem as put to another plugin: without what steers our own choice, and with ample workspace.
Problem for_plugin(Problem problem, const char* plugin);
// The same for a peer that is to be timed at its best: it is told how the timer aligns the operands, and is asked for
// every candidate that it has.
Problem for_peer(const Problem& problem, const char* plugin);

// The peer's candidates. One that declines the problem gets it with plain weights of the activations' type, and then
// without its gate.
Lineup line_up_peer(const Registry& registry, const Problem& problem, const Device& device, const char* plugin);

// The alignment of timed operands: an allocator's, unless the problem promises less than usual.
int32_t timed_alignment(const Problem& problem);

}  // namespace kreg::harness
