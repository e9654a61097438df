#include "src/registry/library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <boost/dll/shared_library.hpp>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "src/support/error.hpp"

namespace kreg::core {
namespace {

namespace fs = std::filesystem;

// Found while the core loads: the loader may hold a relative path, and the host may then change folder.
const std::array<char, PATH_MAX> core_path = [] {
  std::array<char, PATH_MAX> path{};
  Dl_info info;
  if (dladdr(&core_path, &info) == 0 || realpath(info.dli_fname, path.data()) == nullptr) path[0] = '\0';
  return path;
}();

// The loader maps segments without looking at the file's size, and dies of SIGBUS on one that is missing.
void check_whole(const fs::path& path) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error) fail(KREG_INVALID, path.string(), ": ", error.message());
  const auto require_bytes = [&](uintmax_t offset, uintmax_t count) {
    if (offset > size || count > size - offset) {
      fail(KREG_INVALID, path.string(), ": is cut short, at ", size, " bytes of at least ", offset + count);
    }
  };
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](uintmax_t offset, auto& record) {
    require_bytes(offset, sizeof record);
    file.seekg(static_cast<std::streamoff>(offset)).read(reinterpret_cast<char*>(&record), sizeof record);
    if (!file) fail(KREG_INVALID, path.string(), ": cannot be read");
  };

  Elf64_Ehdr header{};
  read(0, header);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64) {
    fail(KREG_INVALID, path.string(), ": is not a 64-bit shared library");
  }
  require_bytes(header.e_shoff, uintmax_t{header.e_shnum} * header.e_shentsize);
  for (uintmax_t i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    read(header.e_phoff + i * header.e_phentsize, segment);
    if (segment.p_type == PT_LOAD) require_bytes(segment.p_offset, segment.p_filesz);
  }
}

}  // namespace

PluginEntry& load_library(const fs::path& path) {
  namespace dll = boost::dll;
  check_whole(path);
  // Plans and kernel names outlive every registry, so closing the handle must unmap nothing.
  const auto stay_mapped = static_cast<dll::load_mode::type>(RTLD_NODELETE);
  dll::fs::error_code error;
  const dll::shared_library library(path, error, dll::load_mode::rtld_now | dll::load_mode::rtld_local | stay_mapped);
  if (error) {
    const char* reason = dlerror();
    fail(KREG_INVALID, reason != nullptr ? reason : concat(path.string(), ": ", error.message()));
  }
  constexpr const char* entry = "kreg_plugin_entry";
  if (!library.has(entry)) fail(KREG_INVALID, path.string(), ": does not export ", entry);
  return library.get<PluginEntry>(entry);
}

fs::path core_folder() { return fs::path(core_path.data()).parent_path(); }

}  // namespace kreg::core
