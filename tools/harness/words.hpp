// A problem's text as a map, for deriving one problem from another.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace kreg::harness {

using Words = std::map<std::string, std::string>;

// Of a key given twice, the first value stays.
Words parse_words(const std::string& text);
std::string join_words(const Words& words);
// With a space before it.
std::string word(const std::string& key, int64_t value);

// Multiplies out the lists under keys that take one value.
std::vector<Words> expand_sweeps(const Words& words);

std::vector<std::string> split(const std::string& text, char separator);

}  // namespace kreg::harness
