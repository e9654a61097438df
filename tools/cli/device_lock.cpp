#include "cli/device_lock.hpp"

#include <sys/file.h>

#include <cerrno>
#include <system_error>

namespace kreg::cli {

// Appending leaves a file's contents alone, and "e" keeps a restart from inheriting the lock.
DeviceLock::DeviceLock(const std::string& path, Use use)
    : file_(path.empty() ? nullptr : std::fopen(path.c_str(), "a+e"), std::fclose) {
  if (path.empty()) return;
  if (!file_ || flock(fileno(file_.get()), use == Use::alone ? LOCK_EX : LOCK_SH) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot lock " + path);
  }
}

void DeviceLock::share_until_exit(const std::string& path) {
  [[maybe_unused]] static const DeviceLock& never_released = *new DeviceLock(path, Use::shared);
}

}  // namespace kreg::cli
