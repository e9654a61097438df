// kreg-pack FATBIN...: writes the archive of a plugin's shards to standard output.
#include <zstd.h>

#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>

#include "bases.hpp"
#include "common/sdk/archive.hpp"
#include "common/sdk/ptx_numbers.hpp"
#include "fatbin.hpp"

namespace kreg::pack {
namespace {

constexpr int compression_level = 18;
constexpr int window_log = 27;  // reaches all of a base

size_t checked(size_t result) {
  if (ZSTD_isError(result) != 0) throw std::runtime_error(ZSTD_getErrorName(result));
  return result;
}

std::string compress(std::string_view content, std::string_view base) {
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  checked(ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, compression_level));
  checked(ZSTD_CCtx_setParameter(context.get(), ZSTD_c_windowLog, window_log));
  checked(ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1));
  checked(ZSTD_CCtx_refPrefix(context.get(), base.data(), base.size()));
  std::string frame(ZSTD_compressBound(content.size()), '\0');
  frame.resize(checked(ZSTD_compress2(context.get(), frame.data(), frame.size(), content.data(), content.size())));
  return frame;
}

// In the form that is compressed.
std::vector<Image> read_images(const std::string& path) try {
  std::ostringstream fatbin;
  if (!(fatbin << std::ifstream(path, std::ios::binary).rdbuf())) throw std::runtime_error("is empty or unreadable");
  std::vector<Image> images = split_fatbin(fatbin.view());
  for (Image& image : images) {
    if (!image.is_ptx) continue;
    std::string relative = with_relative_numbers(image.bytes);
    if (with_absolute_numbers(relative) != image.bytes) throw std::runtime_error("a name in its PTX has a huge number");
    image.bytes = std::move(relative);
  }
  return images;
} catch (const std::runtime_error& error) {
  throw std::runtime_error(path + ": " + error.what());
}

void write_archive(std::span<char*> paths, std::ostream& out) {
  std::vector<Image> images;
  std::vector<int> shards;
  for (int shard = 0; shard < std::ssize(paths); ++shard) {
    for (Image& image : read_images(paths[shard])) images.push_back(std::move(image));
    shards.resize(images.size(), shard);
  }
  const std::vector<int> bases = choose_bases(images);

  const auto count = static_cast<uint32_t>(images.size());
  out.write(reinterpret_cast<const char*>(&count), sizeof count);
  std::string frames;
  for (size_t i = 0; i < count; ++i) {
    const std::string frame = compress(images[i].bytes, bases[i] == PackedImage::no_base ? "" : images[bases[i]].bytes);
    const PackedImage packed{
        .shard = shards[i],
        .arch = images[i].arch,
        .is_ptx = images[i].is_ptx ? 1 : 0,
        .base = bases[i],
        .content_bytes = static_cast<uint32_t>(images[i].bytes.size()),
        .frame_offset = static_cast<uint32_t>(sizeof count + count * sizeof(PackedImage) + frames.size()),
        .frame_bytes = static_cast<uint32_t>(frame.size())};
    out.write(reinterpret_cast<const char*>(&packed), sizeof packed);
    frames += frame;
  }
  if (!(out << frames << std::flush)) throw std::runtime_error("cannot write the archive");
}

}  // namespace
}  // namespace kreg::pack

int main(int argc, char** argv) try {
  kreg::pack::write_archive({argv + 1, argv + argc}, std::cout);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
