// What a plugin says of itself before it is loaded.
#pragma once

#include <filesystem>

#include "src/problem/keys.hpp"

namespace kreg::core {

// Device code that a plugin holds: "sm_80", "sm_90a" or "compute_80".
struct Architecture {
  enum class Reach : uint8_t { itself, same_major, all_later };

  std::string name;
  int number;
  Reach reach;

  [[nodiscard]] bool runs_on(int arch) const;
};

struct Manifest {
  std::string name;
  std::filesystem::path library;
  ValueSet ops = 0;
  ValueSet devices = 0;
  ValueSet on_request = 0;  // of devices
  bool last_resort = false;
  std::optional<std::vector<Architecture>> architectures;  // absent if it needs no device code of its own

  [[nodiscard]] bool has_code_for(const kreg_device& device) const;
  [[nodiscard]] std::string why_no_code(const kreg_device& device) const;
};

Manifest read_manifest(const std::filesystem::path& path);

}  // namespace kreg::core
