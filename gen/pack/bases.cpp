#include "bases.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <utility>

#include "common/host/archive.hpp"

namespace kreg::pack {
namespace {

// The first plan that needs an image decompresses its whole chain of bases. PTX has no limit, since the driver takes
// far longer to compile it.
constexpr int max_machine_code_chain = 3;

// The sorted hashes of one in 16 of the image's distinct stretches of 16 bytes, which is one instruction.
std::vector<uint64_t> fingerprint(std::string_view bytes) {
  constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  std::vector<uint64_t> hashes;
  uint64_t words[2];
  for (size_t at = 0; at + sizeof words <= bytes.size(); ++at) {
    std::memcpy(words, &bytes[at], sizeof words);
    const uint64_t hash = (std::rotl(words[0] * golden_ratio, 32) ^ words[1]) * golden_ratio;
    if (hash >> 60 == 0) hashes.push_back(hash);
  }
  std::ranges::sort(hashes);
  hashes.erase(std::unique(hashes.begin(), hashes.end()), hashes.end());
  return hashes;
}

// Which image is the base of which, and how much of their fingerprints that shares.
class Forest {
 public:
  explicit Forest(std::span<const Image> images)
      : images_(images), shared_(images.size(), std::vector<int64_t>(images.size())) {
    std::vector<std::vector<uint64_t>> prints;
    for (const Image& image : images) prints.push_back(fingerprint(image.bytes));
    std::vector<uint64_t> common;
    for (size_t i = 0; i < images.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        if (images[i].is_ptx != images[j].is_ptx) continue;
        common.clear();
        std::ranges::set_intersection(prints[i], prints[j], std::back_inserter(common));
        shared_[i][j] = shared_[j][i] = std::ssize(common);
      }
    }
  }

  // Joins the most similar images first, which would give the best forest if chains had no limit.
  [[nodiscard]] std::vector<int> grow() const {
    const int count = static_cast<int>(images_.size());
    std::vector<std::pair<int, int>> pairs;
    for (int i = 0; i < count; ++i) {
      for (int j = 0; j < i; ++j) {
        if (shared_[i][j] > 0) pairs.emplace_back(i, j);
      }
    }
    std::ranges::stable_sort(pairs, std::greater(), [&](const auto& pair) { return shared_[pair.first][pair.second]; });

    std::vector<int> bases(count, PackedImage::no_base);
    for (const auto& [i, j] : pairs) {
      if (root(bases, i) == root(bases, j)) continue;
      std::vector<int> joined = bases;
      make_root(joined, i);
      joined[i] = j;
      if (centre(joined, j) <= (images_[i].is_ptx ? count : max_machine_code_chain)) bases = joined;
    }
    return bases;
  }

 private:
  static int root(const std::vector<int>& bases, int image) {
    while (bases[image] != PackedImage::no_base) image = bases[image];
    return image;
  }

  static void make_root(std::vector<int>& bases, int image) {
    for (int base = PackedImage::no_base; image != PackedImage::no_base;) {
      base = std::exchange(image, std::exchange(bases[image], base));
    }
  }

  // The longest chain in the image's tree, from its far end to the root.
  static std::vector<int> longest_chain(const std::vector<int>& bases, int image) {
    std::vector<int> longest;
    for (int start = 0; start < std::ssize(bases); ++start) {
      std::vector<int> chain{start};
      while (bases[chain.back()] != PackedImage::no_base) chain.push_back(bases[chain.back()]);
      if (chain.back() == root(bases, image) && chain.size() > longest.size()) longest = chain;
    }
    return longest;
  }

  // Roots the image's tree in the middle of its longest path, and returns the length of its longest chain.
  static int centre(std::vector<int>& bases, int image) {
    make_root(bases, longest_chain(bases, image).front());
    const std::vector<int> path = longest_chain(bases, image);
    make_root(bases, path[path.size() / 2]);
    return static_cast<int>(path.size() / 2 + 1);
  }

  std::span<const Image> images_;
  std::vector<std::vector<int64_t>> shared_;
};

}  // namespace

std::vector<int> choose_bases(std::span<const Image> images) { return Forest(images).grow(); }

}  // namespace kreg::pack
