// Where a test program finds what was built with it, in the build folder or in an installed tree.
#pragma once

#include <filesystem>
#include <string_view>

namespace kreg::test {

// The targets of tests/<folder>.
std::filesystem::path fixture_dir(std::string_view folder);

std::filesystem::path kreg_program();

}  // namespace kreg::test
