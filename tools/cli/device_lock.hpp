// Lets processes share a device without spoiling each other's times: many may check at once, but one times alone.
#pragma once

#include <cstdio>
#include <memory>
#include <string>

namespace kreg::cli {

// Waits for the lock on a file, which is made if need be, and holds it until destroyed. An empty path locks nothing.
class DeviceLock {
 public:
  enum class Use { shared, alone };

  DeviceLock(const std::string& path, Use use);

  // The driver does the last of a process's work on the device as that process ends.
  static void share_until_exit(const std::string& path);

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace kreg::cli
