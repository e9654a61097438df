#include "src/support/error.hpp"

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace kreg::core {
namespace {

// Not a string: a host's static destructors may call in after thread-local objects are gone.
thread_local std::array<char, 4096> message;

enum class LogSetting : uint8_t { unread, off, on };
std::atomic<LogSetting> log_setting = LogSetting::unread;

kreg_status record(kreg_status status, const char* text) {
  std::snprintf(message.data(), message.size(), "%s", text);
  if (logging()) std::fprintf(stderr, "kreg: %s\n", text);
  return status;
}

}  // namespace

const char* last_error() { return message.data(); }

kreg_status record_exception() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return record(failure.status(), failure.what());
  } catch (const std::bad_alloc&) {
    return record(KREG_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return record(KREG_INTERNAL, error.what());
  } catch (...) {
    return record(KREG_INTERNAL, "an unknown exception");
  }
}

// Not a local static, whose guard a forked child could find taken.
bool logging() {
  if (log_setting == LogSetting::unread) {
    const char* value = secure_getenv("KREG_LOG");
    log_setting =
        value != nullptr && *value != '\0' && std::string_view(value) != "0" ? LogSetting::on : LogSetting::off;
  }
  return log_setting == LogSetting::on;
}

void log_line(const std::string& line) { std::fprintf(stderr, "kreg: %s\n", line.c_str()); }

}  // namespace kreg::core
