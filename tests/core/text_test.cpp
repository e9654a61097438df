#include <cstring>

#include "sandbox.hpp"

namespace kreg::test {
namespace {

namespace fs = std::filesystem;

using Lines = std::vector<std::string>;

Lines words_of(const std::vector<std::string>& items) {
  Lines lines;
  for (const Workload::Entry& entry : Workload::open(items)) lines.push_back(to_words(*entry.problem));
  return lines;
}

// Byte for byte up to the pins, which are pointers.
bool same_fields(const Problem& left, const Problem& right) {
  return std::memcmp(&left, &right, offsetof(Problem, plugin)) == 0;
}

TEST_CASE("every shipped problem reads, resolves to itself, and reads back from its words") {
  size_t count = 0;
  for (const char* folder : {"configs/workloads", "configs/coverage"}) {
    for (const fs::path& path : fs::directory_iterator(folder)) {
      if (path.stem() == "collectives") continue;
      for (const Workload::Entry& entry : Workload::open({path})) {
        const std::string words = to_words(*entry.problem);
        CAPTURE(words);
        const Workload again = Workload::open({words});
        REQUIRE(again.size() == 1);
        REQUIRE(same_fields(*again[0].problem, *entry.problem));
        REQUIRE(same_fields(resolve(*entry.problem), *entry.problem));
        REQUIRE(to_words(*again[0].problem) == words);
        ++count;
      }
    }
  }
  CHECK(count > 1000);
}

TEST_CASE("words leave out what would be derived") {
  CHECK(to_words(problem("k=4 n=3 m=2 lda=4 ldb=8 out_type=f16 batch=1 alpha=0.1 kernel=A*")) ==
        "op=gemm type=f16 m=2 n=3 k=4 ldb=8 alpha=0.1 kernel=a*");
  CHECK(to_words(problem("op=conv type=u8 b_type=s8 a_zero=3 n=1 c=2 k=2 size=5,5,5 filter=3,3,3 pad=1 pad_end=1,1,0"
                         " layout=nhwc out_layout=nchw")) ==
        "op=conv type=u8 w_type=s8 n=1 c=2 k=2 size=5,5,5 filter=3 pad=1 pad_end=1,1,0 layout=ndhwc out_layout=ncdhw"
        " in_zero=3");
}

TEST_CASE("words are cut as snprintf cuts") {
  const Problem gemm{.m = 1, .n = 2, .k = 3};
  char text[6] = "?????";
  size_t length = 0;
  REQUIRE(kreg_problem_to_words(&gemm, text, 5, &length) == KREG_OK);
  CHECK(std::string(text) == "op=g");
  CHECK(length == std::strlen("op=gemm type=f16 m=1 n=2 k=3"));
}

TEST_CASE("sweeps multiply, rows override defaults, and words override both") {
  const Sandbox sandbox;
  const std::string file = sandbox.write("a=b.toml", R"(
    problem = [{ name = "first", m = [1, 2], count = 3 }, { m = 5, type = "f64" }]
    [defaults]
    type = ["f16", "f32"]
    n = 1
    k = 1
    stride = 1)");
  CHECK(words_of({file}) == Lines{"op=gemm type=f16 m=1 n=1 k=1", "op=gemm type=f16 m=2 n=1 k=1",
                                  "op=gemm type=f32 m=1 n=1 k=1", "op=gemm type=f32 m=2 n=1 k=1",
                                  "op=gemm type=f64 m=5 n=1 k=1"});
  CHECK(words_of({"type=bf16", file, "m=7 k=2"}) == Lines(2, "op=gemm type=bf16 m=7 n=1 k=2"));

  const Workload workload = Workload::open({file});
  CHECK(std::string(workload[3].name) == "first");
  CHECK(workload[3].count == 3);
  CHECK(std::string(workload[4].name) == "row2");
  CHECK(workload[4].count == 1);
}

TEST_CASE("a spatial list is one value, and a list of them a sweep") {
  const Sandbox sandbox;
  const std::string file = sandbox.write("w.toml", "[[problem]]\nsize = [[8, 9], [7]]\nfilter = 3");
  CHECK(words_of({file, "op=dwconv n=1 c=2"}) ==
        Lines{"op=dwconv type=f16 n=1 c=2 size=8,9 filter=3", "op=dwconv type=f16 n=1 c=2 size=7 filter=3"});
}

TEST_CASE("a BOM, CRLF and capitals read as the clean file does") {
  const Sandbox sandbox;
  const std::string clean = "version = 1\n[[problem]]\ntype = 'bf16'\nb_layout = 'col'\nmask = true\nplugin = 'cpu'\n";
  const std::string saved =
      "\xef\xbb\xbfversion = 1\r\n[[problem]]\r\nType = 'BF16'\r\nb_layout = 'Col'\r\nmask = 'TRUE'\r\nplugin = 'CPU'";
  CHECK(words_of({sandbox.write("saved.toml", saved), "M=1 N=1 K=1"}) ==
        words_of({sandbox.write("clean.toml", clean), "m=1 n=1 k=1"}));
}

TEST_CASE("a bad file gets its path, line and key") {
  const Sandbox sandbox;
  const auto check = [&](const std::string& text, const std::string& message) {
    const std::string path = sandbox.write("bad.toml", text);
    CHECK_HOLDS(failure([&] { Workload::open({path}); }), path + message);
  };
  const std::string row = "[[problem]]\nm = 4\nn = 4\nk = 4\n";
  check(row + "a_laoyut = 'row'", ":5: a_laoyut: unknown key; did you mean a_layout?");
  check(row + "axes = 2", ":5: axes: unknown key");
  check(row + "type = 'fp16'", ":5: type: expected one of f16, bf16,");
  check(row + "batch = 1.5", ":5: batch: expected a 64-bit whole number");
  check(row + "lda = -1", ":5: lda: expected a 64-bit whole number of at least 0");
  check(row + "batch = []", ":5: batch: the list is empty");
  check(row + "batch = [[1]]", ":5: batch: expected one value, not a list");
  check(row + "batch = 2020-01-01", ":5: batch: no key takes a date");
  check(row + "name = \"a\\u0000b\"", ":5: name: holds a NUL");
  check(row + "count = 0", ":5: count: expected a whole number of at least 1");
  check(row + "b_type = 'f16'\nw_type = 'f16'", ":6: w_type: given twice");
  check(row + "K = 8", ":4: k: given twice");
  check(row + "name = 'thin'\n[defaults]\nlda = 3",
        ":7: lda: must be at least 4 for this shape and layout, not 3 (in thin)");
  check(row + "[[problem]]\nm = 1", ":5: n: must be given");
  check(row + "padding = 1", ":5: padding: unknown key; did you mean pad?");
  check(row + "[default]", ":5: default: unknown key; did you mean defaults?");
  check(row + "batch 2", ":5:7: ");
  check("version = 2\nnews = 1\n" + row, ":1: version: 2 is newer");
  check("", ":1: problem: must be given");
  check("problem = []", ":1: problem: expected a list of one or more tables");
  check("problem = [1]", ":1: problem: expected a table");
  check("\xff\xfe", ": is UTF-16");
}

TEST_CASE("a letter beyond ASCII is never taken for white space") {
  const Sandbox sandbox;
  const std::string row = "[[problem]]\nm = 1\nn = 1\nk = 1\n";
  for (const std::string letter : {"\u00e9", "\u03df", "\u2d00", "\u3042", "\ufe70"}) {
    const std::string good = sandbox.write("good.toml", row + "name = \"\"\"\\\n  " + letter + "\"\"\"");
    CHECK(Workload::open({good})[0].name == letter);
    for (const std::string& line : {letter + " = 1", "batch" + letter + " = 1", "batch = 1" + letter}) {
      CHECK_HOLDS(failure([&] { Workload::open({sandbox.write("bad.toml", row + line)}); }), "bad.toml:5:");
    }
  }
}

TEST_CASE("a file over a limit is refused") {
  const Sandbox sandbox;
  const auto refused = [&](const std::string& text) {
    return failure([&] { Workload::open({sandbox.write("large.toml", text)}); });
  };
  CHECK_HOLDS(refused(std::string((4 << 20) + 1, '\n')), "limit of 4 MiB");
  CHECK_HOLDS(refused("problem = " + std::string(9, '[') + std::string(9, ']')), "nested deeper");
  CHECK_HOLDS(refused("problem = " + std::string(100000, '[')), "nested");
  std::string dotted = "a";
  for (int i = 0; i < 100000; ++i) dotted += ".a";
  CHECK_HOLDS(refused(dotted + " = 1"), "nested deeper");
  std::string sweeps = "[[problem]]\n";
  for (const std::string key : {"m", "n", "k", "batch", "heads", "alpha"}) sweeps += key + " = [1, 2, 3, 4, 5, 6, 7]\n";
  CHECK_HOLDS(refused(sweeps), "limit of 100000 problems");
  CHECK_HOLDS(refused("[defaults]\nname = '" + std::string(257, 'a') + "'"),
              "name: longer than the limit of 256 bytes");
}

// Copying it for each row would take many minutes.
TEST_CASE("a long default sweep that every row replaces costs nothing") {
  std::string text = "defaults = { n = 1, k = 1, count = 3, name = 'shared', m = [";
  for (int i = 0; i < 500'000; ++i) text += "1,";
  text += "] }\nproblem = [";
  for (int i = 0; i < 100'000; ++i) text += "{ m = 2 },";
  const Sandbox sandbox;
  const Workload workload = Workload::open({sandbox.write("long.toml", text + "]")});
  REQUIRE(workload.size() == 100'000);
  CHECK(workload[99'999].problem->m == 2);
  CHECK(workload[99'999].count == 3);
  CHECK(std::string(workload[99'999].name) == "shared");
}

TEST_CASE("bad words and paths") {
  const auto refused = [](const std::vector<std::string>& items) { return failure([&] { Workload::open(items); }); };
  CHECK_HOLDS(refused({}), "no problems given");
  CHECK_HOLDS(refused({"m=1 n"}), "expected key=value, not \"n\"");
  CHECK_HOLDS(refused({"m=1,,2"}), "m: expected");
  CHECK_HOLDS(refused({"m=4k"}), "m: expected");
  CHECK_HOLDS(refused({"m=99999999999999999999"}), "m: expected");
  CHECK_HOLDS(refused({"a_zero=4294967296"}), "a_zero: expected");
  CHECK_HOLDS(refused({"size=1,2,3,4"}), "size: expected 1 to 3 values");
  for (const std::string bytes : {"caf\xe9", "\xc3", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    CHECK_HOLDS(refused({"m=1 n=1 k=1 name=" + bytes}), "name: is not UTF-8");
  }
  CHECK_HOLDS(refused({std::string("m=1 n=1 k=1 name=a") + '\0' + "b"}), "a NUL follows");
  CHECK_HOLDS(refused({"absent.toml"}), "absent.toml: No such file");
  CHECK_HOLDS(refused({"configs"}), "configs: Is a directory");
}

}  // namespace
}  // namespace kreg::test
