// What the files of the C API share.
#pragma once

#include "src/plan/cache.hpp"
#include "src/support/sized_struct.hpp"

struct kreg_registry : kreg::core::Registry {
  using Registry::Registry;
  kreg::core::PlanCache cache;
};

namespace kreg::core {

// Null unless the call succeeds.
template <class Handle>
Handle*& cleared(Handle** result, const char* name) {
  return required(result, name) = nullptr;
}

}  // namespace kreg::core
