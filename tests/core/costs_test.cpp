// Files of costs: how a registry plans by one, and how one is written.
#include <kreg/costs.h>

#include <fstream>
#include <future>

#include "file_size_limit.hpp"
#include "sandbox.hpp"

namespace kreg::test {
namespace {

using Costs = std::unique_ptr<kreg_costs, detail::Closer<kreg_costs_close>>;

constexpr Problem gemm{.m = 1, .n = 1, .k = 1};
const std::string heading = "# Written by kreg calibrate: the costs that were fitted to each device.\nversion = 1\n";

std::string entry(const std::string& costs, const std::string& name = "cpu",
                  const std::string& release = kreg_version()) {
  return "\n[[device]]\nname = \"" + name +
         "\"\nkind = \"cpu\"\narch = 3\nprocessors = 8\nshared_bytes_per_block = 0\nshared_bytes_per_processor = 0\n"
         "threads_per_processor = 0\nclock_mhz = 0\nl2_bytes = 0\nmemory_bytes_per_us = 0\nrelease = \"" +
         release + "\"\n\n[device.costs]\n" + costs + "\n";
}

struct Calibrated : Sandbox {
  Calibrated() { script.candidates = {candidate("usual", 1), candidate("other", 2)}; }

  [[nodiscard]] Registry open_with(const std::string& text) const {
    return open({.costs = write("out/costs.toml", text).c_str()});
  }
  [[nodiscard]] std::string choice(const Registry& registry) const {
    return std::string(registry.plan(gemm, device).kernel());
  }
  [[nodiscard]] Costs costs_of(const Registry& registry) const {
    kreg_costs* costs = nullptr;
    check(kreg_costs_open(registry.handle(), &device, &costs));
    return Costs(costs);
  }
  [[nodiscard]] std::string origin(const Registry& registry) const {
    return kreg_costs_origin(costs_of(registry).get());
  }
  [[nodiscard]] kreg_status store(std::array<double, 2> values) const {
    return kreg_costs_store(costs_of(open()).get(), values.data(), path.c_str());
  }
  [[nodiscard]] std::string text() const { return read("out/costs.toml"); }

  Script& script = add_plugin("two");
  kreg_device device{.arch = 3, .processors = 8, .name = "cpu"};
  std::string path = write("out/costs.toml", "");
};

TEST_CASE_FIXTURE(Calibrated, "each registry offers and plans by its own costs, also at the same time") {
  const Registry calibrated = open_with(entry("fake.first = 3")), plain = open();
  CHECK(choice(calibrated) == "other");
  CHECK(script.first_cost_of_plan == 3);
  CHECK(choice(plain) == "usual");
  CHECK(script.first_cost_of_plan == 1);

  const auto always = [&](const Registry& registry, const char* kernel) {
    bool held = true;
    for (int i = 0; i < 2000; ++i) held = held && choice(registry) == kernel;
    return held;
  };
  auto beside = std::async(std::launch::async, [&] { return always(calibrated, "other"); });
  CHECK(always(plain, "usual"));
  CHECK(beside.get());
}

TEST_CASE_FIXTURE(Calibrated, "a config names the costs, and the option overrides it") {
  write("out/costs.toml", entry("\"fake.first\" = 3"));
  const std::string config = write("out/kreg.toml", "costs = 'costs.toml'");
  CHECK(choice(open({.config = config.c_str()})) == "other");
  CHECK(choice(open({.config = config.c_str(), .costs = ""})) == "usual");
  CHECK_HOLDS(failure([&] { return open({.costs = "absent.toml"}); }), "absent.toml: No such file");
}

TEST_CASE_FIXTURE(Calibrated, "the costs of another device or release, and unknown ones, are passed over and named") {
  const Registry elsewhere = open_with(entry("fake.first = 3", "another"));
  CHECK(choice(elsewhere) == "usual");
  CHECK_HOLDS(origin(elsewhere), "has no costs for this device");

  const Registry older = open_with(entry("fake.first = 3", "cpu", "0.0.1"));
  CHECK(choice(older) == "usual");
  CHECK_HOLDS(origin(older), "those of kreg 0.0.1");

  const Registry misspelt = open_with(entry("fake.frist = 3\nfake.other = 2"));
  CHECK(choice(misspelt) == "usual");
  CHECK_HOLDS(origin(misspelt), "sets 1 of 2 costs; no plugin has fake.frist");
  CHECK(origin(open()).empty());
}

TEST_CASE_FIXTURE(Calibrated, "a plugin from before costs serves as it did") {
  script.compute_size = offsetof(kreg_compute_interface, cost_names);
  const Registry registry = open_with(entry("fake.first = 3"));
  CHECK(choice(registry) == "usual");
  CHECK(kreg_costs_name(costs_of(registry).get(), 0) == nullptr);
}

TEST_CASE_FIXTURE(Calibrated, "a bad file of costs is refused, with its line") {
  const auto refusal = [&](const std::string& text) { return failure([&] { return open_with(text); }); };
  for (const std::string value : {"0", "-1", "nan", "inf", "1e10", "true", "'fast'", "'1,5'"}) {
    CHECK_HOLDS(refusal(entry("fake.first = " + value)), "costs.toml:16: first: expected a number from 1e-9 to 1e9");
  }
  CHECK_HOLDS(refusal(entry("fake.first = [1, 2]")), "expected one value");
  CHECK_HOLDS(refusal(entry("fake.first = 1\n'fake.first' = 2")), "given twice");
  CHECK_HOLDS(refusal(entry("") + entry("")), "states cpu a second time");
  CHECK_HOLDS(refusal("[[device]]\nkind = 'cpu'"), "name: must be given");
  CHECK_HOLDS(refusal("[[device]]\nwinners = []"), "winners: unknown key");
}

TEST_CASE_FIXTURE(Calibrated, "plugins share the costs that they name alike, and estimate by any values") {
  Script& second = add_plugin("zwei");
  second.cost_names = "fake.other fake.own";
  second.candidates = {candidate("third", 10)};
  const Registry registry = open_with(entry("fake.own = 5"));
  const Costs costs = costs_of(registry);
  CHECK(std::string(kreg_costs_name(costs.get(), 2)) == "fake.own");
  CHECK(kreg_costs_name(costs.get(), 3) == nullptr);
  CHECK(kreg_costs_values(costs.get())[2] == 5);

  std::vector<double> estimates;
  const auto visit = [](void* list, const char* /*plugin*/, const kreg_candidate* offered) {
    static_cast<std::vector<double>*>(list)->push_back(offered->estimated_us);
  };
  check(kreg_costs_estimate(costs.get(), std::array{4.0, 3.0, 1.0}.data(), &gemm, &device, visit, &estimates));
  CHECK(estimates == std::vector{4.0, 2.0, 30.0});
  CHECK(choice(open()) == "usual");
}

TEST_CASE_FIXTURE(Calibrated, "storing replaces one entry, and keeps the others and the comments") {
  const std::string others = entry("\"a.b\" = 2  # theirs", "another") + entry("\"a.b\" = 4", "cpu", "0.0.1");
  write("out/costs.toml", heading + entry("# Mine.\n\"fake.first\" = 9") + others);
  check(store({3, 0.25}));
  CHECK_HOLDS(text(), "# Mine.\n\"fake.first\" = 3\n\"fake.other\" = 0.25\n" + others);
  CHECK(choice(open({.costs = path.c_str()})) == "other");
}

TEST_CASE_FIXTURE(Calibrated, "a store that fails leaves the file as it was") {
  std::string before = heading + entry("fake.first = 9");
  write("out/costs.toml", before);
  CHECK_HOLDS(failure([&] { check(store({0, 1})); }), "expected a number");
  const kreg_status on_full_disk = [&] {
    const FileSizeLimit limit(100);
    return store({3, 1});
  }();
  CHECK(on_full_disk == KREG_INVALID);
  CHECK(text() == before);

  write("out/costs.toml", before = "problem = []\n");
  CHECK_HOLDS(failure([&] { check(store({3, 1})); }), "problem: unknown key");
  CHECK(text() == before);
}

TEST_CASE_FIXTURE(Calibrated, "the first format of costs is read, and loses nothing when it is stored again") {
  std::ifstream file("tests/formats/v1/costs.toml", std::ios::binary);
  const std::string sample{std::istreambuf_iterator<char>(file), {}};
  REQUIRE(!sample.empty());
  check(kreg_costs_store(costs_of(open_with(sample)).get(), nullptr, path.c_str()));
  CHECK(text() == sample);
}

}  // namespace
}  // namespace kreg::test
