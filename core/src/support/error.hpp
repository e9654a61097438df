// Failures are exceptions inside the core, and a status with a message at its edge.
#pragma once

#include <kreg/kreg.h>

#include <stdexcept>
#include <string>

#include "src/support/strings.hpp"

namespace kreg::core {

class Failure : public std::runtime_error {
 public:
  Failure(kreg_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] kreg_status status() const { return status_; }

 private:
  kreg_status status_;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(kreg_status status, const Parts&... parts) {
  throw Failure(status, concat(parts...));
}

const char* last_error();

// Makes the exception in flight this thread's last error.
kreg_status record_exception() noexcept;

// Runs the body of a C entry point.
template <class Body>
kreg_status guarded(Body&& body) noexcept {
  try {
    body();
    return KREG_OK;
  } catch (...) {
    return record_exception();
  }
}

// Whether KREG_LOG asks for lines on stderr.
bool logging();
void log_line(const std::string& line);

}  // namespace kreg::core
