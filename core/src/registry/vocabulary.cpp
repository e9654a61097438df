#include "src/registry/vocabulary.hpp"

#include <algorithm>

#include "src/text/words.hpp"

namespace kreg::core {

Vocabulary::Vocabulary(std::string_view declaration) {
  for (const Key& key : all_keys()) unknown_[key.index()] = key.role == Key::Role::operation;
  const std::string words = lower_case(declaration);
  for (const std::string_view word : split_words(words)) declare(word);
  for (const std::string_view name : {"op", "type"}) {
    if (unknown_[find_key(name)->index()]) fail(KREG_INVALID, "its keys do not declare ", name);
  }
}

void Vocabulary::declare(std::string_view word) {
  const size_t equals = word.find('=');
  const Key* key = find_key(word.substr(0, equals));
  if (key == nullptr) return;
  unknown_[key->index()] = false;
  if (key->name == "align") knows_align_ = true;
  // A plugin that lists no activations cannot have meant those that came after it.
  if (word == "activation") return declare("activation=none,relu,hswish,gelu,gelu_tanh,silu");
  if (key->kind != Key::Kind::choice || equals == std::string_view::npos) return;

  auto choice = std::find_if(choices_.begin(), choices_.end(), [&](const Choice& other) { return other.key == key; });
  // To list the types of a bias is not to demand one.
  if (choice == choices_.end())
    choice = choices_.insert(choice, {key, key->name == "bias" ? set_of(KREG_TYPE_NONE) : 0});
  for (const std::string_view name : split(word.substr(equals + 1), ',')) {
    if (const std::optional<int32_t> value = find_value(*key, name)) choice->values |= set_of(*value);
  }
}

const Key* Vocabulary::first_unknown(const Resolved& resolved) const {
  const kreg_problem& problem = resolved.problem;
  for (const auto& [key, values] : choices_) {
    if (contains(key->ops, problem.op) && !contains(values, key->get<int32_t>(problem))) return key;
  }
  if (const KeySet unknown = resolved.used & unknown_; unknown.any()) {
    size_t index = 0;
    while (!unknown[index]) ++index;
    return &all_keys()[index];
  }
  return problem.align < default_problem.align && !knows_align_ ? find_key("align") : nullptr;
}

std::string Vocabulary::why_unknown(const Resolved& resolved, const Key& key) const {
  for (const Choice& choice : choices_) {
    if (choice.key == &key) {
      return concat("does not serve ", format_word(resolved.problem, key), ", only ", list_values(key, choice.values));
    }
  }
  return concat("does not know the key ", key.name_in(resolved.problem.op), ", and so cannot serve ",
                format_word(resolved.problem, key));
}

}  // namespace kreg::core
