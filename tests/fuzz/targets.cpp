#include "targets.hpp"

#include <kreg/tuning.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <kreg/kreg.hpp>

namespace kreg::test {
namespace {

namespace fs = std::filesystem;

class ScratchFolder {
 public:
  ScratchFolder() : path_(fs::temp_directory_path() / "kreg-fuzz-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// Returns the file's path.
std::string as_file(const std::string& text) {
  static const ScratchFolder folder;
  std::string path = folder.path() + "/input.toml";
  std::ofstream(path, std::ios::binary) << text;
  return path;
}

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

// Empty if the input is bad.
template <class Read>
auto unless_invalid(Read read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const Error& error) {
    if (error.status() != KREG_INVALID || *error.what() == '\0') throw;
    return std::nullopt;
  }
}

bool accepts_item(const std::string& item) {
  const std::optional<Workload> workload = unless_invalid([&] { return Workload::open({item}); });
  if (!workload) return false;
  const std::string words = to_words(*(*workload)[workload->size() - 1].problem);
  const Workload again = Workload::open({words});
  require(again.size() == 1 && to_words(*again[0].problem) == words, words + " reads back as another problem");
  return true;
}

// The first word keeps the rest from being taken for a path.
bool accepts_words(const std::string& text) { return accepts_item("count=1 " + text); }

bool accepts_workload(const std::string& text) { return accepts_item(as_file(text)); }

// No problem is planned, so that no library is loaded. A bad manifest is skipped, and fails nothing.
bool accepts_manifest(const std::string& text) {
  const Registry registry = Registry::open({fs::path(as_file(text)).parent_path()}, {.config = "", .record = ""});
  return !registry.paths().empty();
}

// Folders and files that it names would be opened, so they are kept within the scratch folder.
bool accepts_config(const std::string& text) {
  if (text.find_first_of("/\\") != std::string::npos || text.find("..") != std::string::npos) return false;
  const std::string path = as_file(text);
  return unless_invalid([&] { return Registry::open({}, {.config = path.c_str(), .record = ""}); }).has_value();
}

bool accepts_tuning(const std::string& text) {
  const std::string path = as_file(text);
  const auto open = [&] { return Registry::open({}, {.config = "", .tuning = path.c_str(), .record = ""}); };
  if (!unless_invalid(open)) return false;
  check(kreg_tuning_store(path.c_str(), nullptr));
  open();
  return true;
}

bool accepts_costs(const std::string& text) {
  const std::string path = as_file(text);
  return unless_invalid([&] { return Registry::open({}, {.config = "", .record = "", .costs = path.c_str()}); })
      .has_value();
}

bool accepts_record(const std::string& text) {
  const std::string path = as_file(text);
  const auto registry = unless_invalid([&] { return Registry::open({}, {.config = "", .record = path.c_str()}); });
  // A problem is recorded even if nothing serves it.
  const Problem problem{.m = 1, .n = 1, .k = 1, .plugin = "absent"};
  const Device cpu = Device::cpu();
  for (int i = 0; registry && i < 2; ++i) {
    kreg_plan* plan = nullptr;
    const kreg_status status = kreg_plan_create(registry->handle(), &problem, &cpu, &plan);
    require(status == KREG_UNSUPPORTED, kreg_last_error());
  }
  return registry.has_value();
}

// Descriptions only, so that no driver starts.
bool accepts_device(const std::string& text) {
  return unless_invalid([&] { return Device::find("sm_" + text); }).has_value();
}

constexpr std::array<FuzzTarget, 8> targets{{{"words", accepts_words},
                                             {"workload", accepts_workload},
                                             {"manifest", accepts_manifest},
                                             {"config", accepts_config},
                                             {"tuning", accepts_tuning},
                                             {"costs", accepts_costs},
                                             {"record", accepts_record},
                                             {"device", accepts_device}}};

}  // namespace

std::span<const FuzzTarget> fuzz_targets() { return targets; }

}  // namespace kreg::test
