#include "sandbox.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <deque>
#include <fstream>

#include "support/paths.hpp"

namespace kreg::test {

namespace fs = std::filesystem;

Sandbox::Sandbox() {
  std::string name = fs::temp_directory_path() / "kreg-core-XXXXXX";
  REQUIRE(mkdtemp(name.data()) != nullptr);
  folder_ = fs::canonical(name);
  for (const char* variable : {"KREG_PATH", "KREG_CONFIG", "KREG_RECORD"}) unsetenv(variable);
}

Sandbox::~Sandbox() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::string Sandbox::write(const std::string& name, std::string_view text) const {
  const fs::path path = folder_ / name;
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << text;
  return path;
}

std::string Sandbox::read(const std::string& name) const {
  std::ifstream file(folder_ / name, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void Sandbox::add_manifest(const std::string& name, const std::string& rest) const {
  write(name + ".toml", "name = '" + name + "'\nabi = 1\nlibrary = 'lib" + name + ".so'\n" + rest);
}

fs::path Sandbox::add_library(const std::string& name, const std::string& fixture, const std::string& rest) const {
  fs::path library = folder_ / ("lib" + name + ".so");
  fs::copy_file(fixture_dir("core") / ("lib" + fixture + ".so"), library);
  add_manifest(name, rest);
  return library;
}

Script& Sandbox::add_plugin(const std::string& name, const std::string& rest) const {
  // Lazily, so that the way the core opens it still decides whose symbols it binds to.
  void* library = dlopen(add_library(name, "fake_plugin", rest).c_str(), RTLD_LAZY | RTLD_LOCAL);
  REQUIRE(library != nullptr);
  Script& script = *reinterpret_cast<decltype(&fake_script)>(dlsym(library, "fake_script"))();
  static std::deque<std::string> kernel_names;
  script.name = name;
  script.candidates = {candidate(kernel_names.emplace_back(name + "_kernel").c_str(), 1)};
  return script;
}

Registry Sandbox::open(const kreg_registry_options& options) const {
  const fs::path own = Registry::open().paths().back();
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(own, absent)) {
    if (path.extension() != ".toml") continue;
    write("hiding" / path.filename(), "name = '" + path.stem().string() + "'\nabi = 1\nlibrary = ''\noperations = []");
  }
  return Registry::open({folder_, folder_ / "hiding"}, options);
}

kreg_candidate candidate(const char* kernel, double estimated_us, int64_t variant, size_t workspace_bytes) {
  return {sizeof(kreg_candidate), kernel, variant, workspace_bytes, estimated_us, 1, 0, 0, 0};
}

Problem problem(const std::string& words) {
  static std::deque<Workload> kept;
  const Workload& workload = kept.emplace_back(Workload::open({words}));
  REQUIRE(workload.size() == 1);
  return *workload[0].problem;
}

std::string failure(const std::function<void()>& action, kreg_status status) {
  try {
    action();
  } catch (const Error& error) {
    CHECK_MESSAGE(error.status() == status, std::string(error.what()));
    return error.what();
  }
  FAIL_CHECK("nothing was thrown");
  return {};
}

}  // namespace kreg::test
