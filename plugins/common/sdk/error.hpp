#pragma once

#include <kreg/plugin.h>

#include <stdexcept>
#include <string>

namespace kreg {

// Thrown inside a plugin; its entry points turn it into a status and a message.
class PluginError : public std::runtime_error {
 public:
  PluginError(kreg_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] kreg_status status() const { return status_; }

 private:
  kreg_status status_;
};

// The core's services, set by kreg_plugin_entry.
const kreg_host& host();
void set_host(const kreg_host* host);

// Runs the body of a C entry point.
template <class Body>
kreg_status guarded(Body&& body) noexcept {
  try {
    return body();
  } catch (const PluginError& error) {
    host().set_error(error.what());
    return error.status();
  } catch (const std::bad_alloc&) {
    host().set_error("out of host memory");
    return KREG_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    host().set_error(error.what());
    return KREG_INTERNAL;
  }
}

}  // namespace kreg
