// All of a plugin's device code, as gen/pack writes it: a 32-bit count, that many PackedImages, and their zstd frames.
// An image is a fatbin with one entry, the machine code or the PTX of one shard for one architecture.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace kreg {

struct PackedImage {
  static constexpr int32_t no_base = -1;

  int32_t shard;
  int32_t arch;
  int32_t is_ptx;  // if so, the frame holds it with relative numbers
  int32_t base;    // the image whose frame's content is the dictionary of this one's
  uint32_t content_bytes;
  uint32_t frame_offset;  // in the archive
  uint32_t frame_bytes;
};

inline std::span<const PackedImage> packed_images(const unsigned char* archive) {
  return {reinterpret_cast<const PackedImage*>(archive + sizeof(uint32_t)),
          *reinterpret_cast<const uint32_t*>(archive)};
}

struct Unmap {
  size_t bytes;
  void operator()(char* pages) const;
};
using Pages = std::unique_ptr<char, Unmap>;

// Throws if the archive is damaged.
Pages unpack(const unsigned char* archive, const PackedImage& image);

}  // namespace kreg
