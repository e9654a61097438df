// tuning.h: checks what a host passes, and lets no exception out.
#include <kreg/tuning.h>

#include <cmath>

#include "src/device.hpp"
#include "src/handles.hpp"
#include "src/registry/tuning_store.hpp"

using namespace kreg::core;

namespace {

const char* checked_name(const char* name, const char* field) {
  if (!is_pin_name(&required(name, field))) fail(KREG_INVALID, field, ": ", pin_name_rule);
  return name;
}

void store_entry(const char* path, const kreg_tuning_entry& entry) {
  if (!(entry.us >= 0 && entry.us < 1e15)) fail(KREG_INVALID, "us: ", entry.us, " is not a time");
  store_winner(path, resolve(read_struct(entry.problem, "problem")).problem, read_device(entry.device),
               {lower_case(checked_name(entry.plugin, "plugin")), checked_name(entry.kernel, "kernel"), entry.variant,
                std::round(entry.us * 1e3) / 1e3});
}

}  // namespace

kreg_status kreg_tuning_store(const char* path, const kreg_tuning_entry* entry) {
  return guarded([&] {
    required(path, "path");
    if (entry == nullptr) return merge_winners(path);
    store_entry(path, read_struct(entry, "entry"));
  });
}

const kreg_device* kreg_registry_tuned_device(const kreg_registry* registry, size_t index) {
  if (registry == nullptr || index >= registry->tuning().models().size()) return nullptr;
  return &registry->tuning().models()[index].device;
}
