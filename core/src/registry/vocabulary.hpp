#pragma once

#include "src/problem/resolve.hpp"

namespace kreg::core {

// The keys and values that a plugin declares.
class Vocabulary {
 public:
  // Ignores words that this release does not know.
  explicit Vocabulary(std::string_view declaration);

  // A key of the problem that the plugin does not know, or whose value it does not; null if there is none.
  [[nodiscard]] const Key* first_unknown(const Resolved& resolved) const;
  [[nodiscard]] std::string why_unknown(const Resolved& resolved, const Key& key) const;

 private:
  struct Choice {
    const Key* key;
    ValueSet values;
  };

  void declare(std::string_view word);

  KeySet unknown_;
  bool knows_align_ = false;
  std::vector<Choice> choices_;
};

}  // namespace kreg::core
