// One fuzz target for each parser of the core, through the public API.
#pragma once

#include <span>
#include <string>

namespace kreg::test {

struct FuzzTarget {
  const char* name;  // also of its folder in samples/
  // Returns whether the text was accepted. Throws if it was refused for another reason than being bad, or if what was
  // read from it cannot be written and read again.
  bool (*accepts)(const std::string& text);
};

std::span<const FuzzTarget> fuzz_targets();

}  // namespace kreg::test
