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

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace kreg::cli
