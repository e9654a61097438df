#include "common/sdk/archive.hpp"

#include <sys/mman.h>
#include <zstd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "common/sdk/error.hpp"
#include "common/sdk/ptx_numbers.hpp"

// A distribution's libzstd.a also decodes three formats from before zstd 1.0, in 100 KB. No such frame reaches it here,
// and with these names defined the linker leaves that code out.
#define KREG_OMIT(function) \
  extern "C" [[gnu::weak, gnu::cold]] void function() { std::abort(); }
#define KREG_OMIT_FORMAT(version)                      \
  KREG_OMIT(ZBUFF##version##_createDCtx)               \
  KREG_OMIT(ZBUFF##version##_decompressContinue)       \
  KREG_OMIT(ZBUFF##version##_decompressInitDictionary) \
  KREG_OMIT(ZBUFF##version##_freeDCtx)                 \
  KREG_OMIT(ZSTD##version##_createDCtx)                \
  KREG_OMIT(ZSTD##version##_decompress_usingDict)      \
  KREG_OMIT(ZSTD##version##_findFrameSizeInfoLegacy)   \
  KREG_OMIT(ZSTD##version##_freeDCtx)                  \
  KREG_OMIT(ZSTD##version##_getFrameParams)
KREG_OMIT_FORMAT(v05)
KREG_OMIT_FORMAT(v06)
KREG_OMIT_FORMAT(v07)

namespace kreg {
namespace {

// One call brings in all the pages, which is quicker than a fault for each, and they go back to the system when freed.
Pages map_pages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<char*>(pages), Unmap{bytes}};
}

[[noreturn]] void throw_damaged(const std::string& cause) {
  throw PluginError(KREG_INVALID, "the plugin's device code is damaged (" + cause + "); install the plugin again");
}

// Decompresses the image's chain of bases from its far end, back and forth between two buffers.
Pages decompress(const unsigned char* archive, const PackedImage& image) {
  std::vector<PackedImage> chain{image};
  while (chain.back().base != PackedImage::no_base) chain.push_back(packed_images(archive)[chain.back().base]);

  Pages buffers[2];
  for (size_t side = 0; side < 2 && side < chain.size(); ++side) {
    uint32_t bytes = 0;
    for (size_t link = side; link < chain.size(); link += 2) bytes = std::max(bytes, chain[link].content_bytes);
    buffers[side] = map_pages(bytes);
  }
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();

  size_t bytes = 0;
  for (size_t link = chain.size(); link-- > 0;) {
    const unsigned char* frame = archive + chain[link].frame_offset;
    const uint32_t magic = ZSTD_MAGICNUMBER;
    if (std::memcmp(frame, &magic, sizeof magic) != 0) throw_damaged("not a zstd frame");
    bytes = ZSTD_decompress_usingDict(context.get(), buffers[link % 2].get(), chain[link].content_bytes, frame,
                                      chain[link].frame_bytes, buffers[1 - link % 2].get(), bytes);
    if (ZSTD_isError(bytes) != 0) throw_damaged(ZSTD_getErrorName(bytes));
  }
  return std::move(buffers[0]);
}

}  // namespace

void Unmap::operator()(char* pages) const { munmap(pages, bytes); }

Pages unpack(const unsigned char* archive, const PackedImage& image) {
  Pages content = decompress(archive, image);
  if (image.is_ptx == 0) return content;
  const std::string ptx = with_absolute_numbers({content.get(), image.content_bytes});
  Pages pages = map_pages(ptx.size());
  std::ranges::copy(ptx, pages.get());
  return pages;
}

}  // namespace kreg
