#include "bases.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <utility>

#include "common/sdk/archive.hpp"

namespace kreg::pack {
namespace {

// The first plan that needs an image decompresses its whole chain of bases. This is how much longer that may take than
// the image alone would. PTX has no limit, since the driver takes far longer to compile it.
constexpr int64_t max_delay_ns = 800'000;
// Decompression on a server's core: for each KiB of output, and each hash of the fingerprint that the base lacks.
constexpr int64_t ns_per_kib = 400;
constexpr int64_t ns_per_new_hash = 24;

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

// For each pair of images of one kind, the hashes that both have.
using Likeness = std::vector<std::vector<int64_t>>;

Likeness likeness_of(std::span<const Image> images) {
  Likeness shared(images.size(), std::vector<int64_t>(images.size()));
  std::vector<std::vector<uint64_t>> prints;
  std::vector<uint64_t> common;
  for (size_t i = 0; i < images.size(); ++i) {
    prints.push_back(fingerprint(images[i].bytes));
    for (size_t j = 0; j <= i; ++j) {
      if (images[i].is_ptx != images[j].is_ptx) continue;
      common.clear();
      std::ranges::set_intersection(prints[i], prints[j], std::back_inserter(common));
      shared[i][j] = shared[j][i] = std::ssize(common);
    }
  }
  return shared;
}

// Trees of images, in which each image's parent is its base.
class Forest {
 public:
  Forest(std::span<const Image> images, const Likeness& shared)
      : images_(images), shared_(&shared), bases_(images.size(), none) {}

  [[nodiscard]] const std::vector<int>& bases() const { return bases_; }

  // Joins the trees of two images by an edge between them, unless that delays an image too much under any root.
  void try_join(int first, int second) {
    if (root(first) == root(second)) return;
    Forest joined = *this;
    joined.make_root(first);
    joined.bases_[first] = second;

    std::vector<int> tree;
    for (int image = 0; image < std::ssize(bases_); ++image) {
      if (joined.root(image) == joined.root(first)) tree.push_back(image);
    }
    int64_t least_delay = images_[first].is_ptx ? INT64_MAX : max_delay_ns;
    for (const int candidate : tree) {
      joined.make_root(candidate);
      int64_t delay = 0;
      for (const int image : tree) delay = std::max(delay, joined.delay_ns(image));
      if (delay >= least_delay) continue;
      least_delay = delay;
      bases_ = joined.bases_;
    }
  }

 private:
  static constexpr int none = PackedImage::no_base;

  [[nodiscard]] int root(int image) const {
    while (bases_[image] != none) image = bases_[image];
    return image;
  }

  void make_root(int image) {
    for (int base = none; image != none;) base = std::exchange(image, std::exchange(bases_[image], base));
  }

  [[nodiscard]] int64_t decompression_ns(int image, int base) const {
    const std::vector<int64_t>& shared = (*shared_)[image];
    const int64_t new_hashes = shared[image] - (base == none ? 0 : shared[base]);
    return std::ssize(images_[image].bytes) / 1024 * ns_per_kib + new_hashes * ns_per_new_hash;
  }

  [[nodiscard]] int64_t delay_ns(int image) const {
    int64_t chain = 0;
    for (int link = image; link != none; link = bases_[link]) chain += decompression_ns(link, bases_[link]);
    return chain - decompression_ns(image, none);
  }

  std::span<const Image> images_;
  const Likeness* shared_;
  std::vector<int> bases_;
};

}  // namespace

// The most alike are joined first, which would give the best forest if delays had no limit.
std::vector<int> choose_bases(std::span<const Image> images) {
  const Likeness shared = likeness_of(images);
  std::vector<std::pair<int, int>> pairs;
  for (int i = 0; i < std::ssize(images); ++i) {
    for (int j = 0; j < i; ++j) {
      if (shared[i][j] > 0) pairs.emplace_back(i, j);
    }
  }
  std::ranges::stable_sort(pairs, std::greater(), [&](const auto& pair) { return shared[pair.first][pair.second]; });

  Forest forest(images, shared);
  for (const auto& [first, second] : pairs) forest.try_join(first, second);
  return forest.bases();
}

}  // namespace kreg::pack
