// libFuzzer's entry, for the target that KREG_FUZZ_TARGET names.
#include <cstdint>
#include <cstdlib>
#include <stdexcept>

#include "targets.hpp"

namespace {

const kreg::test::FuzzTarget& chosen_target() {
  const char* name = std::getenv("KREG_FUZZ_TARGET");
  for (const kreg::test::FuzzTarget& target : kreg::test::fuzz_targets()) {
    if (name != nullptr && std::string_view(name) == target.name) return target;
  }
  throw std::invalid_argument("KREG_FUZZ_TARGET must name a folder of tests/fuzz/samples");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const kreg::test::FuzzTarget& target = chosen_target();
  target.accepts({data, data + size});
  return 0;
}
