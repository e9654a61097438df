// Writing into a tuning file that holds comments, or many winners.
#include <kreg/tuning.h>
#include <sys/stat.h>

#include <cstring>

#include "file_size_limit.hpp"
#include "sandbox.hpp"

namespace kreg::test {
namespace {

const std::string figures =
    "kind = \"cpu\"\narch = 3\nprocessors = 8\nshared_bytes_per_block = 0\nshared_bytes_per_processor = 0\n"
    "threads_per_processor = 0\nclock_mhz = 0\nl2_bytes = 0\nmemory_bytes_per_us = 0\n";

std::string row(int m, const std::string& kernel) {
  return "  { problem = \"op=gemm type=f16 m=" + std::to_string(m) + " n=1 k=1\", plugin = \"two\", kernel = \"" +
         kernel + "\", variant = 0, us = 1.5 },";
}

std::string file_of(int rows, int first_fast = 0, int last_fast = 0) {
  std::string text = "# Mine.\nversion = 1\n\n[[device]]\nname = \"cpu\"\n" + figures + "winners = [\n";
  for (int m = 1; m <= rows; ++m) text += row(m, m >= first_fast && m <= last_fast ? "fast" : "slow") + "\n";
  return text + "]\n";
}

struct Storing : Sandbox {
  Storing() { add_plugin("two").candidates = {candidate("untuned", 1), candidate("fast", 2), candidate("slow", 3)}; }

  [[nodiscard]] kreg_status store(int m) const {
    const Problem problem{.m = m, .n = 1, .k = 1};
    const kreg_tuning_entry entry{.device = &device, .problem = &problem, .plugin = "two", .kernel = "fast", .us = 1.5};
    return kreg_tuning_store(path.c_str(), &entry);
  }
  [[nodiscard]] std::string choice(int m) const {
    const Registry registry = open({.tuning = path.c_str()});
    return registry.explain({.m = m, .n = 1, .k = 1}, device).verdicts.at(0).candidate.value().kernel;
  }
  void set_text(const std::string& text) const { write("out/tuned.toml", text); }
  [[nodiscard]] std::string text() const { return read("out/tuned.toml"); }

  kreg_device device{.arch = 3, .processors = 8, .name = "cpu"};
  std::string path = write("out/tuned.toml", "");
};

TEST_CASE_FIXTURE(Storing, "comments stay where they were, and winners in their order") {
  const auto commented = [](const std::string& kernel, const std::string& added) {
    return "# Top.\n\n# Caf\u00e9's \"own\".\nversion = 1  # format\n\n# The laptop.\n[[device]]\nname = \"cpu\"  # "
           "a\n" +
           figures + "winners = [  # by hand\n  # Large first.\n" + row(9, kernel) + "  # why\n" + row(2, "a#b") +
           "\n" + added + "  # " + row(7, "slow") + "\n]\n# The end.\n";
  };
  set_text(commented("slow", ""));
  check(store(9));
  check(store(1));
  CHECK(text() == commented("fast", row(1, "fast") + "\n"));
}

TEST_CASE_FIXTURE(Storing, "comments outlast another layout, a BOM and CRLF") {
  set_text("\xef\xbb\xbf# Top.\r\n[[Device]]\r\nname = 'cpu'\r\n" + figures +
           "[[Device.winners]]\r\nproblem = 'm=5 n=1 k=1'\r\nplugin = 'two'\r\nkernel = 'slow'\r\nus = 1.5\r\n"
           "# Second.\r\n[[Device.winners]]\r\nproblem = 'K=1 n=1 m=4'\r\nplugin = 'two'\r\nkernel = 'slow' # why");
  check(store(4));
  CHECK(text() == "# Top.\nversion = 1\n\n[[device]]\nname = \"cpu\"\n" + figures + "winners = [\n" + row(5, "slow") +
                      "\n# Second.\n" + row(4, "fast") + "  # why\n]\n");
}

TEST_CASE_FIXTURE(Storing, "a large file is seldom written afresh, yet holds each winner at once") {
  set_text(file_of(2000));
  const auto inode = [&] {
    struct stat status {};
    stat(path.c_str(), &status);
    return status.st_ino;
  };
  int rewrites = 0;
  for (int m = 1001; m <= 3000; ++m) {
    const ino_t before = inode();
    check(store(m));
    if (inode() != before) ++rewrites;
  }
  CHECK(rewrites <= 6);
  CHECK(text().size() <= 2 * file_of(3000).size());
  CHECK(choice(1000) == "slow");
  CHECK(choice(2000) == "fast");
  CHECK(choice(3000) == "fast");

  check(kreg_tuning_store(path.c_str(), nullptr));
  CHECK((text() == file_of(3000, 1001, 3000)));
}

TEST_CASE_FIXTURE(Storing, "a winner for which the disk has no room leaves the file as it was") {
  set_text(file_of(500));
  check(store(1));
  const std::string before = text();
  const kreg_status status = (FileSizeLimit(before.size() + 30), store(2));
  CHECK(status == KREG_INVALID);
  CHECK((text() == before));
}

TEST_CASE_FIXTURE(Storing, "a tuning file stops short of the size that cannot be read") {
  constexpr size_t limit = 4 << 20;
  const std::string rows = file_of(1);
  set_text("#" + std::string(limit - rows.size() - 1500, '-') + "\n" + rows);
  int m = 2;
  for (; store(m) == KREG_OK; ++m) REQUIRE(std::filesystem::file_size(path) <= limit);
  CHECK_HOLDS(kreg_last_error(), "would grow past the limit of 4 MiB");
  CHECK(std::filesystem::file_size(path) + row(m, "fast").size() >= limit);
  CHECK(choice(m - 1) == "fast");
}

TEST_CASE_FIXTURE(Storing, "a device reads back alike, or is refused") {
  std::strcpy(device.name, "a\x7f\n\"\\\u00e9");
  check(store(1));
  CHECK(choice(1) == "fast");
  const std::string before = text();

  SUBCASE("not UTF-8") { std::strcpy(device.name, "a\xff"); }
  SUBCASE("no end to its name") { std::memset(device.name, 'a', sizeof device.name); }
  SUBCASE("a negative figure") { device.l2_bytes = -1; }
  CHECK_HOLDS(failure([&] { check(store(2)); }), "would not read back");
  CHECK(text() == before);
}

}  // namespace
}  // namespace kreg::test
