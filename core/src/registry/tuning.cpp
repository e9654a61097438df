#include "src/registry/tuning.hpp"

#include <algorithm>
#include <cmath>

#include "src/problem/scalars.hpp"
#include "src/text/device_model.hpp"
#include "src/text/words.hpp"
#include "src/text/workload.hpp"

namespace kreg::core {
namespace {

constexpr int tuning_version = 1;

template <class Models>
auto find_model(Models& models, const kreg_device& device) {
  return std::ranges::find_if(models, [&](const Tuning::Model& model) { return is_same_model(model.device, device); });
}

// Pins count, since their winner beat only the candidates that they let in.
std::string identity_of(const kreg_problem& problem) {
  return lower_case(format_problem(resolve(with_scalar_classes(problem))));
}

// A cap on the workspace need not have been tuned for: the winner without one serves if it fits.
const Winner* find_under_cap(const Tuning::Model& model, kreg_problem problem) {
  const auto& indices = model.index_of_problem;
  auto found = indices.find(identity_of(problem));
  if (found == indices.end() && problem.max_workspace != default_problem.max_workspace) {
    problem.max_workspace = default_problem.max_workspace;
    found = indices.find(identity_of(problem));
  }
  return found != indices.end() ? &model.winners[found->second].second : nullptr;
}

Winner read_winner(const Document& document, const Node& table) {
  document.allow_only(table, {"problem", "plugin", "kernel", "variant", "us"});
  Winner winner{lower_case(document.text(document.required(table, "plugin"))),
                document.text(document.required(table, "kernel"))};
  if (const Node* variant = table.find("variant")) winner.variant = document.integer(*variant);
  if (const Node* us = table.find("us")) {
    winner.us = parse_number<double>(document.text(*us)).value_or(NAN);
    if (!std::isfinite(winner.us)) document.refuse(*us, "expected a number, not \"", us->text, "\"");
  }
  return winner;
}

}  // namespace

Document Tuning::read_document(const std::string& path, std::string text) {
  return {path, std::move(text), tuning_version, {"device"}};
}

std::string Tuning::identity_of_table(const Node& table) {
  if (const Node* problem = table.find("problem")) return identity_of(only_problem_of(row_from_words(problem->text)));
  return identity_of_model(table);
}

Tuning::Tuning(const std::filesystem::path& path) : Tuning(read_document(path, read_file(path))) {}

Tuning::Tuning(const Document& document) {
  for (const Node& table : document.items("device")) {
    const kreg_device device = read_model(document, table, {"winners"});
    for (const Node& entry : items_of(document.required(table, "winners"))) {
      const Winner winner = read_winner(document, entry);
      const Node& problem = document.required(entry, "problem");
      const std::string& words = document.text(problem);
      try {
        set(only_problem_of(row_from_words(words)), device, winner);
      } catch (const Failure& failure) {
        document.refuse(problem, failure.what());
      }
    }
  }
}

const Winner* Tuning::find(const kreg_problem& problem, const kreg_device& device) const {
  const auto model = find_model(models_, device);
  if (model == models_.end()) return nullptr;
  if (const Winner* own = find_under_cap(*model, problem)) return own;

  // The winner of all candidates is also the winner under any pins that it meets.
  kreg_problem unpinned = problem;
  unpinned.plugin = unpinned.kernel = nullptr;
  unpinned.variant = default_problem.variant;
  return differing_keys(unpinned, problem).any() ? find_under_cap(*model, unpinned) : nullptr;
}

void Tuning::set(const kreg_problem& problem, const kreg_device& device, const Winner& winner) {
  set(identity_of(problem), device, winner);
}

void Tuning::set(const std::string& identity, const kreg_device& device, const Winner& winner) {
  auto model = find_model(models_, device);
  if (model == models_.end()) model = models_.insert(model, {device, {}, {}});
  const auto [found, is_new] = model->index_of_problem.try_emplace(identity, model->winners.size());
  if (is_new) model->winners.emplace_back();
  model->winners[found->second] = {identity, winner};
}

void Tuning::override_with(const Tuning& other) {
  for (const Model& model : other.models_) {
    for (const auto& [identity, winner] : model.winners) set(identity, model.device, winner);
  }
}

std::string Tuning::text() const {
  return concat("# Written by kreg tune: the fastest kernels.\nversion = ", tuning_version, "\n", tables());
}

std::string Tuning::tables() const {
  std::string text;
  for (const auto& [device, winners, index_of_problem] : models_) {
    text += concat("\n[[device]]\n", model_lines(device), "winners = [\n");
    for (const auto& [problem, winner] : winners) {
      text += concat("  { problem = ", toml_string(problem), ", plugin = ", toml_string(winner.plugin),
                     ", kernel = ", toml_string(winner.kernel), ", variant = ", winner.variant, ", us = ", winner.us,
                     " },\n");
    }
    text += "]\n";
  }
  return text;
}

}  // namespace kreg::core
