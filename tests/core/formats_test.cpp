// Files of the first release must mean the same in every later one, so those in tests/formats/v1 never change.
#include <kreg/tuning.h>

#include <fstream>

#include "sandbox.hpp"

namespace kreg::test {
namespace {

using Lines = std::vector<std::string>;

std::string sample(const std::string& format) {
  std::ifstream file("tests/formats/v1/" + format + ".toml", std::ios::binary);
  REQUIRE(file.is_open());
  return {std::istreambuf_iterator<char>(file), {}};
}

Lines rows_of(const std::string& path) {
  Lines rows;
  for (const Workload::Entry& entry : Workload::open({path})) {
    rows.push_back(entry.name + (" x" + std::to_string(entry.count)) + ": " + to_words(*entry.problem));
  }
  return rows;
}

Lines plugins_in_order(const Registry& registry, const Problem& problem, const Device& device) {
  Lines plugins;
  for (const Verdict& verdict : registry.explain(problem, device).verdicts) {
    if (verdict.declined.empty()) plugins.push_back(verdict.plugin);
  }
  return plugins;
}

constexpr Problem gemm{.m = 8, .n = 8, .k = 8};

TEST_CASE("the first release's workload") {
  const Lines expected{
      "sweep x3: op=gemm type=f32 m=1 n=3 k=4",
      "sweep x3: op=gemm type=f32 m=2 n=3 k=4",
      ("strides x1: op=gemm type=cf32 m=2 n=3 k=4 batch=5 heads=6 a_layout=col b_layout=col out_layout=col lda=7 ldb=8"
       " ldc=9 ldo=10 a_batch_stride=1001 b_batch_stride=1002 c_batch_stride=1003 out_batch_stride=1004"
       " a_head_stride=101 b_head_stride=102 c_head_stride=103 out_head_stride=104 planar=true a_plane_stride=10001"
       " b_plane_stride=10002 c_plane_stride=10003 out_plane_stride=10004 conj_a=true conj_b=true alpha_imag=0.25"
       " beta_imag=-1.5"),
      ("epilogue x1: op=gemm type=u8 b_type=s8 out_type=s8 c_type=u8 m=2 n=3 k=4 alpha=0.5 beta=2 bias=s32"
       " bias_scale=0.125 out_scale=4 a_zero=128 b_zero=-1 c_zero=2 out_zero=3 activation=relu row_scale=true"
       " col_scale=true mask=true column_sums=true"),
      ("steering x1: op=gemm type=e4m3 acc_type=f16 fast_accum=true m=2 n=3 k=512 split_k=2 split_mode=serial align=4"
       " max_workspace=65536 plugin=gemm_tensorop kernel=*_wgmma_* variant=210"),
      "bits x1: op=gemm type=b1 m=2 n=3 k=128 bit_op=and",
      ("window x1: op=conv pass=dgrad type=u8 w_type=s8 n=1 c=4 k=6 size=9,11 filter=3 stride=2,1 pad=1 pad_end=0,2"
       " dilation=1,2 groups=2 mode=convolution w_format=7 layout=nhwc in_zero=5 w_zero=6"),
      "depthwise x1: op=dwconv type=f32 n=1 c=4 size=8 filter=3 multiplier=2",
      "depthwise x1: op=dwconv type=f32 n=1 c=4 size=8,8 filter=3 multiplier=2",
      "collective x1: op=reduce type=f32 ranks=4 elements=9 root=3 reduction=premulsum scalar=0.5 in_place=true"};
  const Lines rows = rows_of("tests/formats/v1/workload.toml");
  REQUIRE(rows.size() == expected.size());
  for (size_t i = 0; i < rows.size(); ++i) CHECK(rows[i] == expected[i]);
}

// tests/gen/test_selection.py reads its kernels.
TEST_CASE("the first release's kernel set") {
  CHECK(rows_of("tests/formats/v1/kernel_set.toml") ==
        Lines{"prefill x32: op=gemm type=bf16 m=4096 n=6144 k=4096 b_layout=col"});
}

TEST_CASE("the first release's record is read, and added to") {
  const Sandbox sandbox;
  sandbox.add_plugin("fake");
  const std::string path = sandbox.write("host/record.toml", sample("record"));
  static_cast<void>(sandbox.open({.record = path.c_str()}).plan(gemm, Device::cpu()));
  CHECK(rows_of(path) == Lines{"row1 x42: op=gemm type=f16 m=8 n=8 k=8",
                               "row2 x2: op=conv type=f32 n=1 c=3 k=64 size=224,224 filter=7 alpha=0.5",
                               "row3 x1000000: op=all_reduce type=bf16 ranks=8 elements=4096"});
}

TEST_CASE("the first release's manifest") {
  const Sandbox sandbox;
  sandbox.add_plugin("sample").keys = "op=gemm,conv type=f16 m n c k size filter";
  sandbox.write("sample.toml", sample("manifest"));
  sandbox.add_plugin("slower").candidates[0].estimated_us = 2;
  const Registry registry = sandbox.open();
  CHECK(plugins_in_order(registry, gemm, Device::cpu()) == Lines{"slower", "sample"});
  CHECK(plugins_in_order(registry, problem("op=conv n=1 c=1 k=1 size=1 filter=1"), Device::cpu()) == Lines{"sample"});
  CHECK(plugins_in_order(registry, gemm, Device::find("sm_90")).empty());
  CHECK(plugins_in_order(registry, problem("m=8 n=8 k=8 plugin=sample"), Device::find("sm_90")) == Lines{"sample"});

  Lines with_code;
  for (const char* name : {"sm_75", "sm_86", "sm_90", "sm_100", "sm_121"}) {
    const Device gpu = Device::find(name);
    if (registry.plugins(&gpu).at(0).skipped.empty()) with_code.emplace_back(name);
  }
  CHECK(with_code == Lines{"sm_86", "sm_90", "sm_121"});
}

TEST_CASE("the first release's config") {
  const Sandbox sandbox;
  sandbox.add_plugin("fastest").candidates[0].estimated_us = 0.5;
  sandbox.add_plugin("favourite").candidates[0].estimated_us = 2;
  sandbox.add_plugin("optional", gemm_on_cpu + std::string("on_request = ['cpu']"));
  sandbox.add_plugin("unwanted");
  sandbox.write("host/tuning.toml", sample("tuning"));
  const Registry registry = sandbox.open({.config = sandbox.write("host/kreg.toml", sample("config")).c_str()});
  CHECK(plugins_in_order(registry, gemm, Device::cpu()) == Lines{"favourite", "optional", "fastest"});
  CHECK(registry.paths().at(2) == (sandbox.folder() / "host/plugins").string());
  CHECK(kreg_registry_tuned_device(registry.handle(), 0) != nullptr);
}

TEST_CASE("the first release's tuning file is obeyed, and loses nothing when it is stored again") {
  const Sandbox sandbox;
  sandbox.add_plugin("sample", "operations = ['gemm']\ndevices = ['cpu', 'cuda']").candidates = {
      candidate("untuned", 1), candidate("thin", 2), candidate("thin", 3, 420), candidate("wide", 4, 101)};
  const std::string path = sandbox.write("host/tuning.toml", sample("tuning"));
  const Registry registry = sandbox.open({.tuning = path.c_str()});
  const auto choice = [&](size_t model, const std::string& words) {
    const kreg_device* device = kreg_registry_tuned_device(registry.handle(), model);
    REQUIRE(device != nullptr);
    const Candidate chosen = registry.explain(problem(words), *device).verdicts.at(0).candidate.value();
    return chosen.kernel + ("/" + std::to_string(chosen.variant));
  };
  CHECK(choice(0, "m=16 n=4096 k=4096 alpha=0.1") == "thin/420");
  CHECK(choice(0, "m=4096 n=4096 k=4096") == "wide/101");
  CHECK(choice(0, "type=f32 m=64 n=64 k=64") == "untuned/0");
  CHECK(choice(1, "type=f32 m=64 n=64 k=64") == "wide/101");

  check(kreg_tuning_store(path.c_str(), nullptr));
  CHECK(sandbox.read("host/tuning.toml") == sample("tuning"));
}

TEST_CASE("every format refuses a newer version, and a file over the limits") {
  const Sandbox sandbox;
  const auto refusal = [&](const std::string& format, const std::string& text) {
    const std::string path = sandbox.write(format + "/file.toml", text);
    if (format == "manifest") return Registry::open({sandbox.folder() / format}).plugins().at(0).skipped;
    std::string message = failure([&] {
      if (format == "config") Registry::open({}, {.config = path.c_str()});
      if (format == "tuning") Registry::open({}, {.tuning = path.c_str()});
      if (format == "costs") Registry::open({}, {.costs = path.c_str()});
      if (format == "record") Registry::open({}, {.record = path.c_str()});
      if (format == "workload" || format == "kernel_set") Workload::open({path});
    });
    CHECK((sandbox.read(format + "/file.toml") == text));
    return message;
  };
  for (const std::string format : {"manifest", "workload", "kernel_set", "tuning", "costs", "config", "record"}) {
    INFO(format);
    const std::string text = sample(format);
    const std::string version = "version = 1";
    CHECK_HOLDS(refusal(format, std::string(text).replace(text.find(version), version.size(), "version = 2\nnews = 1")),
                "version: 2 is newer");
    CHECK_HOLDS(refusal(format, text + std::string(4 << 20, '\n')), "larger than the limit of 4 MiB");
    if (format == "record") continue;  // the recorder reads lines, and nothing nested
    CHECK_HOLDS(refusal(format, "a.a.a.a.a.a.a.a.a.a = 1\n" + text), "nested deeper than the limit of 8");
  }
}

}  // namespace
}  // namespace kreg::test
