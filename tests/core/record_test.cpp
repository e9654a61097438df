// Recording the problems that a host plans.
#include <kreg/workload.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <thread>

#include "file_size_limit.hpp"
#include "sandbox.hpp"

namespace kreg::test {
namespace {

using Counts = std::map<std::string, int64_t>;

struct Recording : Sandbox {
  Recording() { add_plugin("fake"); }

  [[nodiscard]] Counts counts() const {
    Counts counts;
    for (const Workload::Entry& entry : Workload::open({path})) {
      CHECK(counts.emplace(to_words(*entry.problem), entry.count).second);
    }
    return counts;
  }

  // Empty for a record that is complete.
  [[nodiscard]] std::string refusal() const {
    const char* item = path.c_str();
    const kreg_workload_options options{.complete = 1};
    kreg_workload* workload = nullptr;
    const kreg_status status = kreg_workload_select(&item, 1, &options, &workload);
    kreg_workload_close(workload);
    return status == KREG_OK ? "" : kreg_last_error();
  }

  [[nodiscard]] std::string text() const { return read("out/seen.toml"); }
  void set_text(const std::string& text) const { write("out/seen.toml", text); }

  std::string path = write("out/seen.toml", "");
  [[nodiscard]] Registry registry() const { return open({.record = path.c_str()}); }
};

void plan_rows(const Registry& registry, int64_t m) {
  static_cast<void>(registry.plan({.m = m, .n = 1, .k = 1}, Device::cpu()));
}

std::string rows(int m) { return "op=gemm type=f16 m=" + std::to_string(m) + " n=1 k=1"; }

TEST_CASE("a record holds each distinct problem with its count, served or not") {
  const Recording recording;
  const Registry registry = recording.registry();
  const std::string conv = "op=conv type=s8 n=1 c=4 k=4 size=5,6 filter=3 bias=f32 col_scale=true kernel=a\"b\\*";
  failure([&] { static_cast<void>(registry.plan(problem(conv), Device::cpu())); }, KREG_UNSUPPORTED);
  failure([&] { plan_rows(registry, -2); });
  plan_rows(registry, 1);
  plan_rows(recording.registry(), 1);
  alignas(16) std::array<float, 12> memory{};
  for (const double alpha : {0.25, 0.75, 1.5}) {
    registry.gemm({.m = 1, .n = 1, .k = 1, .alpha = alpha}, Device::cpu(),
                  {.a = memory.data(), .b = &memory[4], .out = &memory[8]});
  }
  CHECK(recording.counts() ==
        Counts{{to_words(problem(conv)), 1}, {rows(1), 2}, {rows(1) + " alpha=0.5 max_workspace=0", 3}});
}

TEST_CASE("a pin that would not read back is refused, and leaves the record sound") {
  const Recording recording;
  const Registry registry = recording.registry();
  const std::string longest(256, '*');
  for (const std::string& pin : std::vector<std::string>{"a b", "a,b", "a\tb", "a\x01", "a\xff", longest + "*"}) {
    CAPTURE(pin);
    for (const auto& [key, field] : {std::pair{"plugin", &Problem::plugin}, {"kernel", &Problem::kernel}}) {
      Problem pinned{.m = 1, .n = 1, .k = 1};
      pinned.*field = pin.c_str();
      CHECK_HOLDS(failure([&] { static_cast<void>(registry.plan(pinned, Device::cpu())); }),
                  key + std::string(": expected one name"));
    }
  }
  static_cast<void>(registry.plan({.m = 1, .n = 1, .k = 1, .kernel = longest.c_str()}, Device::cpu()));
  CHECK(recording.counts() == Counts{{rows(1) + " kernel=" + longest, 1}});
}

TEST_CASE("threads and processes share a record, and being killed loses nothing") {
  const Recording recording;
  const Registry registry = recording.registry();
  constexpr int processes = 3;
  constexpr int threads = 3;
  constexpr int problems = 40;
  for (int process = 0; process < processes; ++process) {
    if (fork() != 0) continue;
    for (std::jthread& thread : std::array<std::jthread, threads>()) {
      thread = std::jthread([&] {
        for (int m = 1; m <= problems; ++m) plan_rows(registry, m);
      });
    }
    raise(SIGKILL);
  }
  for (int process = 0, status = 0; process < processes; ++process) {
    wait(&status);
    CHECK(WTERMSIG(status) == SIGKILL);
  }
  Counts expected;
  for (int m = 1; m <= problems; ++m) expected[rows(m)] = int64_t{processes} * threads;
  CHECK(recording.counts() == expected);
}

TEST_CASE("wherever a write is cut short, every whole row is read and recording goes on") {
  const Recording recording;
  const Registry registry = recording.registry();
  plan_rows(registry, 1);
  const std::string before = recording.text();
  const std::string conv = "op=conv type=f16 n=1 c=4 k=4 size=5,6 filter=3";
  failure([&] { static_cast<void>(registry.plan(problem(conv), Device::cpu())); }, KREG_UNSUPPORTED);
  const std::string after = recording.text();

  for (size_t cut = before.rfind(']'); cut <= after.size(); ++cut) {
    Counts expected{{rows(1), 1}};
    if (cut > after.rfind('}')) expected[conv] = 1;
    for (const std::string& left_over : {std::string(), before.substr(std::min(cut, before.size()))}) {
      recording.set_text(after.substr(0, cut) + left_over);
      INFO(recording.text());
      CHECK(recording.counts() == expected);
      CHECK(recording.refusal().empty());
      plan_rows(recording.registry(), 3);
      Counts grown = expected;
      grown[rows(3)] = 1;
      CHECK(recording.counts() == grown);
      CHECK(recording.text().ends_with("},\n]\n"));
    }
  }
}

TEST_CASE("no count crosses a page, where a kill could leave half of its digits") {
  const Recording recording;
  const Registry registry = recording.registry();
  constexpr int problems = 2000;
  for (int m = 1; m <= problems; ++m) plan_rows(registry, m);
  const std::string text = recording.text();
  for (size_t at = text.find("count"); at != std::string::npos; at = text.find("count", at + 1)) {
    REQUIRE(at / 4096 == (text.find(',', at) - 1) / 4096);
  }
  CHECK(recording.counts().size() == problems);
}

TEST_CASE("a row that a user edited is not taken for one that was cut short") {
  const Recording recording;
  plan_rows(recording.registry(), 1);
  const std::string rows_before = recording.text().substr(0, recording.text().rfind(']'));
  for (const char* last : {"  { count = 2, m = 2, n = 1, k = 1 }]", "  { count = 2, m = 2, n = 1, k = 1 }]\n"}) {
    recording.set_text(rows_before + last);
    CHECK(recording.counts() == Counts{{rows(1), 1}, {rows(2), 2}});
    CHECK_HOLDS(failure([&] { static_cast<void>(recording.registry()); }), "has been edited");
    CHECK(recording.text() == rows_before + last);
  }
  recording.set_text(rows_before + "{ m = 2, n = 1");
  CHECK_HOLDS(recording.refusal(), "seen.toml:5:");
}

TEST_CASE("a record outlasts its own removal") {
  const Recording recording;
  const Registry registry = recording.registry();
  plan_rows(registry, 1);
  plan_rows(registry, 2);
  std::filesystem::remove(recording.path);
  plan_rows(registry, 1);
  CHECK(recording.counts() == Counts{{rows(1), 1}});
}

TEST_CASE("a record on a full disk says that it is incomplete, and keeps saying so") {
  const Recording recording;
  const Registry registry = recording.registry();
  plan_rows(registry, 1);
  for (const size_t room : {0, 20}) {
    const FileSizeLimit full(recording.text().size() + room);
    plan_rows(registry, 2);
    plan_rows(registry, 1);
  }
  plan_rows(recording.registry(), 3);
  CHECK(recording.counts() == Counts{{rows(1), 3}, {rows(3), 1}});
  CHECK_HOLDS(recording.refusal(),
              "incomplete record, which lacks problems that could not be written (File too large)");

  const std::string text = recording.text();
  recording.set_text("\xef\xbb\xbf# A note.\r\n" + text);
  CHECK_HOLDS(recording.refusal(), "incomplete");
  recording.set_text(text.substr(text.find('\n')));
  CHECK(recording.refusal().empty());
}

TEST_CASE("a record that reaches its limit says that it is incomplete") {
  const Recording recording;
  plan_rows(recording.registry(), 1);
  std::string text = recording.text();
  recording.set_text(text.insert(text.rfind(']'), std::string((4 << 20) - text.size() - 10, ' ') + "\n"));
  CHECK(recording.refusal().empty());
  plan_rows(recording.registry(), 2);
  CHECK_HOLDS(recording.refusal(), "(reached the 4 MiB limit)");
  CHECK(recording.counts() == Counts{{rows(1), 1}});
}

TEST_CASE("a record that was out of reach for a while is marked afterwards") {
  const Recording recording;
  {
    const Registry registry = recording.registry();
    plan_rows(registry, 1);
    std::filesystem::rename(recording.folder() / "out", recording.folder() / "away");
    plan_rows(registry, 2);
    std::filesystem::rename(recording.folder() / "away", recording.folder() / "out");
  }
  CHECK_HOLDS(recording.refusal(), "(No such file");
}

TEST_CASE("KREG_RECORD names the file, which must be new or a record") {
  const Recording recording;
  setenv("KREG_RECORD", recording.path.c_str(), 1);
  const Registry registry = recording.open();
  unsetenv("KREG_RECORD");
  plan_rows(registry, 5);
  CHECK(recording.counts() == Counts{{rows(5), 1}});

  recording.write("out/seen.toml", "precious");
  CHECK_HOLDS(failure([&] { static_cast<void>(recording.registry()); }), "was not made by recording");
  plan_rows(registry, 5);
  CHECK(recording.read("out/seen.toml") == "precious");
  const std::string nowhere = recording.folder() / "absent/seen.toml";
  CHECK_HOLDS(failure([&] { Registry::open({}, {.record = nowhere.c_str()}); }), "seen.toml: No such file");
}

}  // namespace
}  // namespace kreg::test
