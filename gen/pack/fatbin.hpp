#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kreg::pack {

struct Image {
  int arch;
  bool is_ptx;
  std::string bytes;
};

// Makes each entry of nvcc's fatbin a fatbin of its own.
std::vector<Image> split_fatbin(std::string_view fatbin);

}  // namespace kreg::pack
