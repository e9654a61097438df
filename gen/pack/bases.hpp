#pragma once

#include <span>
#include <vector>

#include "fatbin.hpp"

namespace kreg::pack {

// For each image, the index of the one that serves best as its dictionary, or PackedImage::no_base.
std::vector<int> choose_bases(std::span<const Image> images);

}  // namespace kreg::pack
