// Runs the fuzzers' samples: sound input to start from, and, named bad_*, input that once caused a fault.
#include <doctest/doctest.h>

#include <filesystem>
#include <fstream>

#include "targets.hpp"

namespace kreg::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("each parser accepts its sound samples and refuses the bad") {
  for (const FuzzTarget& target : fuzz_targets()) {
    for (const fs::path& path : fs::directory_iterator(fs::path("tests/fuzz/samples") / target.name)) {
      INFO(path.string());
      std::ifstream file(path, std::ios::binary);
      const bool is_sound = !path.filename().string().starts_with("bad_");
      CHECK(target.accepts({std::istreambuf_iterator<char>(file), {}}) == is_sound);
    }
  }
}

TEST_CASE("a multi-line string does not hide a key that is deep enough to overflow the stack") {
  std::string key = "a";
  for (int level = 0; level < 500'000; ++level) key += ".a";
  const FuzzTarget& workload = fuzz_targets()[1];
  CHECK_FALSE(workload.accepts("problem = ['''\n''', {" + key + " = 1}]"));
}

}  // namespace
}  // namespace kreg::test
