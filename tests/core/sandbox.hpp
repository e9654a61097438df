// A scratch folder of fake plugins, and the helpers that the core's tests share.
#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <functional>
#include <kreg/kreg.hpp>

#include "fixtures/script.hpp"

namespace kreg::test {

inline constexpr const char* gemm_on_cpu = "operations = ['gemm']\ndevices = ['cpu']\n";
inline constexpr const char* gemm_on_gpu = "operations = ['gemm']\ndevices = ['cuda']\n";

class Sandbox {
 public:
  Sandbox();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox();

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  // Returns the file's path.
  std::string write(const std::string& name, std::string_view text) const;
  [[nodiscard]] std::string read(const std::string& name) const;

  // A manifest for lib<name>.so, with `rest` after its name, ABI and library.
  void add_manifest(const std::string& name, const std::string& rest = gemm_on_cpu) const;
  // A copy of a fixture as lib<name>.so, and its manifest. Returns the copy's path.
  std::filesystem::path add_library(const std::string& name, const std::string& fixture,
                                    const std::string& rest = gemm_on_cpu) const;
  // A copy of the fake plugin, which offers "<name>_kernel" until told otherwise.
  Script& add_plugin(const std::string& name, const std::string& rest = gemm_on_cpu) const;

  // A registry in which the build's own plugins are hidden.
  [[nodiscard]] Registry open(const kreg_registry_options& options = {}) const;

 private:
  std::filesystem::path folder_;
};

kreg_candidate candidate(const char* kernel, double estimated_us, int64_t variant = 0, size_t workspace_bytes = 0);

// The one problem that the words make. Its pins stay valid.
Problem problem(const std::string& words);

// The message of the Error that `action` throws, which must have this status.
std::string failure(const std::function<void()>& action, kreg_status status = KREG_INVALID);

}  // namespace kreg::test

#define CHECK_HOLDS(text, part)                                                \
  do {                                                                         \
    const std::string whole = (text);                                          \
    const std::string sought = (part);                                         \
    CHECK_MESSAGE(whole.find(sought) != whole.npos, whole, " lacks ", sought); \
  } while (false)
