#include "paths.hpp"

namespace kreg::test {
namespace fs = std::filesystem;
namespace {

fs::path program_dir() { return fs::read_symlink("/proc/self/exe").parent_path(); }

}  // namespace

fs::path fixture_dir(std::string_view folder) {
  const fs::path installed = program_dir() / "kreg-test-fixtures";
  return (fs::exists(installed) ? installed : program_dir()) / folder;
}

fs::path kreg_program() {
  const fs::path installed = program_dir() / "kreg";
  return fs::is_regular_file(installed) ? installed : program_dir() / "../tools/kreg";
}

}  // namespace kreg::test
