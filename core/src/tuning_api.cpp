// tuning.h: checks what a host passes, and lets no exception out.
#include <kreg/tuning.h>

#include "src/device.hpp"
#include "src/handles.hpp"
#include "src/text/document.hpp"

using namespace kreg::core;

namespace {

const char* checked_name(const char* name, const char* field) {
  if (!is_pin_name(&required(name, field))) fail(KREG_INVALID, field, ": ", pin_name_rule);
  return name;
}

void add_entry(Tuning& tuning, const kreg_tuning_entry& entry) {
  if (!(entry.us >= 0 && entry.us < 1e15)) fail(KREG_INVALID, "us: ", entry.us, " is not a time");
  tuning.set(resolve(read_struct(entry.problem, "problem")).problem, read_device(entry.device),
             {lower_case(checked_name(entry.plugin, "plugin")), checked_name(entry.kernel, "kernel"), entry.variant,
              entry.us});
}

}  // namespace

kreg_status kreg_tuning_store(const char* path, const kreg_tuning_entry* entry) {
  return guarded([&] {
    const LockedFile file(&required(path, "path"));
    Tuning tuning(path);
    if (entry != nullptr) add_entry(tuning, read_struct(entry, "entry"));
    const std::string text = tuning.text();
    if (text.size() > Document::max_bytes) {
      fail(KREG_INVALID, path, ": would grow past the limit of ", Document::max_bytes >> 20, " MiB");
    }
    file.replace(text);
  });
}

const kreg_device* kreg_registry_tuned_device(const kreg_registry* registry, size_t index) {
  if (registry == nullptr || index >= registry->tuning().models().size()) return nullptr;
  return &registry->tuning().models()[index].device;
}
