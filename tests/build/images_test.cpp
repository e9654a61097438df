// One plugin's archive, loaded on the mock driver. PACKED_FILES lists the archive, then its fatbins in order.
#include "common/sdk/images.hpp"

#include <dlfcn.h>
#include <doctest/doctest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <list>
#include <sstream>
#include <thread>

#include "common/sdk/archive.hpp"
#include "common/sdk/error.hpp"
#include "common/sdk/ptx_numbers.hpp"
#include "core/fixtures/mock_driver.hpp"

namespace kreg::test {
namespace {

constexpr size_t fatbin_header_bytes = 16;

void* mock_symbol(const char* name) { return dlsym(dlopen(MOCK_DRIVER, RTLD_NOW), name); }
MockDriver& mock = *reinterpret_cast<decltype(&mock_driver)>(mock_symbol("mock_driver"))();

std::string contents(const std::filesystem::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

std::filesystem::path packed_file(int index) {
  const char* list = std::getenv("PACKED_FILES");
  std::istringstream paths(list != nullptr ? list : "");
  std::string path;
  for (int i = 0; i <= index; ++i) REQUIRE(static_cast<bool>(std::getline(paths, path, ':')));
  return path;
}

// A copy of the archive, of which nothing is loaded yet. Loads are remembered by address, so none is ever freed.
struct Archive {
  std::string bytes = contents(packed_file(0));
  std::list<Shard> shards;
  std::list<Kernel> kernels;

  static Archive& fresh() {
    static const kreg_host services{.struct_size = sizeof(kreg_host), .set_error = nullptr, .cuda_symbol = mock_symbol};
    static std::list<Archive> copies;
    set_host(&services);
    mock = {};
    unsetenv("CUDA_FORCE_PTX_JIT");
    return copies.emplace_back();
  }

  [[nodiscard]] const unsigned char* data() const { return reinterpret_cast<const unsigned char*>(bytes.data()); }
  [[nodiscard]] std::span<const PackedImage> images() const { return packed_images(data()); }

  // Every image holds the empty name.
  const Kernel& kernel_in(const PackedImage& image) {
    return kernels.emplace_back(Kernel{{.name = ""}, &shards.emplace_back(Shard{data(), {}, 0, image.shard})});
  }

  void load(const PackedImage& image) {
    mock.arch = image.arch;
    setenv("CUDA_FORCE_PTX_JIT", image.is_ptx != 0 ? "1" : "0", 1);
    load_kernel(kernel_in(image), 0);
  }
};

TEST_CASE("the images that reach the driver make up nvcc's fatbins, and stay there") {
  Archive& archive = Archive::fresh();
  for (const PackedImage& image : archive.images()) archive.load(image);
  REQUIRE(mock.images.size() == archive.images().size());

  std::map<int, std::string> entries;
  for (size_t i = 0; i < mock.images.size(); ++i) {
    entries[archive.images()[i].shard] += mock.images[i].substr(fatbin_header_bytes);
  }
  const std::string_view list = std::getenv("PACKED_FILES");
  CHECK(std::ssize(entries) == std::ranges::count(list, ':'));
  for (const auto& [shard, loaded] : entries) {
    const std::filesystem::path fatbin = packed_file(1 + shard);
    const bool same = loaded == contents(fatbin).substr(fatbin_header_bytes);
    CHECK_MESSAGE(same, fatbin.string());
  }
}

TEST_CASE("the plugin's library embeds the archive") {
  const std::filesystem::path path = packed_file(0);
  const std::string library = contents(path.parent_path() / ("libkreg_" + path.stem().string() + ".so"));
  CHECK(library.find(contents(path)) != std::string::npos);
}

TEST_CASE("GPUs of one kind share one image, whichever threads ask") {
  Archive& archive = Archive::fresh();
  mock.arch = archive.images()[0].arch;
  {
    std::vector<std::jthread> threads;
    for (const int gpu : {0, 1, 2})
      threads.emplace_back(load_kernel, std::cref(archive.kernel_in(archive.images()[0])), gpu);
  }
  CHECK(mock.images.size() == 1);
}

TEST_CASE("a later GPU gets PTX, and an earlier one is refused") {
  Archive& archive = Archive::fresh();
  const auto images = archive.images();
  mock.arch = 70;
  CHECK_THROWS_WITH(load_kernel(archive.kernel_in(images[0]), 0), "this build has no code for sm_70");

  const auto ptx = std::ranges::find(images, 1, &PackedImage::is_ptx);
  if (ptx == images.end()) return;
  mock.arch = 990;
  load_kernel(archive.kernel_in(*ptx), 0);
  CHECK(mock.images.at(0).find("\n.target sm_") != std::string::npos);
}

TEST_CASE("a damaged image or base is an error, and never reaches the driver") {
  Archive& archive = Archive::fresh();
  const PackedImage& image = *std::ranges::max_element(archive.images(), {}, &PackedImage::base);
  for (const PackedImage* damaged :
       {&image, image.base == PackedImage::no_base ? &image : &archive.images()[image.base]}) {
    for (const uint32_t at : {0U, damaged->frame_bytes / 2, damaged->frame_bytes - 1}) {
      char& byte = archive.bytes[damaged->frame_offset + at];
      byte ^= 0x0f;  // at 0, this makes the magic number of zstd 0.7
      CHECK_THROWS_WITH(archive.load(image), doctest::Contains("device code is damaged"));
      byte ^= 0x0f;
    }
  }
  CHECK(mock.images.empty());
  archive.load(image);
  CHECK(mock.images.size() == 1);
}

TEST_CASE("relative numbers make repeated PTX read alike, and give any text back") {
  const std::string relative = with_relative_numbers("add %r1, %r0;\nadd %r2, %r1;\nadd %r3, %r2;\n");
  CHECK(relative == "add %r4, %r6;\nadd %r4, %r6;\nadd %r4, %r6;\n");
  for (const std::string text : {"", "%", "7%7", "%r007 %r0 %r00 %r<12> %tid.x", "$L__BB12_900: %rd5%rd4000$1 %rd4001",
                                 "%r99999999999999999999 \377%\3771 %f123456789012"}) {
    CHECK(with_absolute_numbers(with_relative_numbers(text)) == text);
  }
}

}  // namespace
}  // namespace kreg::test
