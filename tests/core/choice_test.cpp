#include <cmath>

#include "sandbox.hpp"

namespace kreg::test {
namespace {

Problem gemm(const std::string& words = {}) { return problem("m=2 n=2 k=2 " + words); }

std::string chosen(const Registry& registry, const std::string& words = {}) {
  const Plan plan = registry.plan(gemm(words), Device::cpu());
  CHECK(registry.explain(gemm(words), Device::cpu()).verdicts.at(0).candidate->kernel == plan.candidate().kernel);
  return std::string(plan.kernel()) + "/" + std::to_string(plan.candidate().variant);
}

std::string unserved(const Registry& registry, const Problem& given) {
  return failure([&] { static_cast<void>(registry.plan(given, Device::cpu())); }, KREG_UNSUPPORTED);
}

TEST_CASE("the order of choice is a pin, the lowest estimate, the name") {
  const Sandbox sandbox;
  sandbox.add_plugin("one").candidates = {candidate("unsure", NAN), candidate("slow", 9), candidate("tie_b", 2),
                                          candidate("split", 1, 4, 1000), candidate("split", 3, 2, 500)};
  sandbox.add_plugin("two").candidates = {candidate("tie_a", 2), candidate("other", 5)};
  const Registry registry = sandbox.open();
  CHECK(chosen(registry) == "split/4");
  CHECK(chosen(registry, "max_workspace=1000") == "split/4");
  CHECK(chosen(registry, "max_workspace=999") == "tie_a/0");
  CHECK(chosen(registry, "max_workspace=0 plugin=one") == "tie_b/0");
  CHECK(chosen(registry, "kernel=s[l]*") == "slow/0");
  CHECK(chosen(registry, "kernel=split variant=2") == "split/2");
  CHECK(chosen(registry, "kernel=unsure") == "unsure/0");
}

TEST_CASE("a last resort comes last, and a plugin on request only when named") {
  const Sandbox sandbox;
  sandbox.add_plugin("fallback", gemm_on_cpu + std::string("last_resort = true")).candidates = {candidate("plain", 1)};
  sandbox.add_plugin("vendor", gemm_on_cpu + std::string("on_request = ['cpu']")).candidates = {candidate("peer", 2)};
  Script& family = sandbox.add_plugin("family");
  family.candidates = {candidate("tuned", 3)};
  const Registry registry = sandbox.open();
  CHECK(chosen(registry) == "tuned/0");
  CHECK(chosen(registry, "plugin=vendor") == "peer/0");
  CHECK(chosen(registry, "kernel=p*") == "peer/0");
  family.candidates.clear();
  CHECK(chosen(registry) == "plain/0");
}

TEST_CASE("a failed plan gives each plugin's reason, and the best kernel that was not built") {
  const Sandbox sandbox;
  Script& trimmed = sandbox.add_plugin("trimmed");
  trimmed.candidates = {candidate("worse", 2), candidate("better", 1)};
  for (kreg_candidate& offered : trimmed.candidates) offered.built = 0;
  sandbox.add_plugin("picky").candidates.clear();
  sandbox.add_plugin("greedy").candidates = {candidate("split", 1, 0, 64)};
  sandbox.add_plugin("elsewhere", gemm_on_gpu);
  const Registry registry = sandbox.open();

  const std::string message = unserved(registry, gemm("max_workspace=8"));
  CHECK_HOLDS(message, "no kernel serves op=gemm type=f16 m=2 n=2 k=2 max_workspace=8 on the CPU");
  CHECK_HOLDS(message, "trimmed: its best kernel, better, is not in this build");
  CHECK(message.find("-Dcuda_archs") == std::string::npos);
  CHECK_HOLDS(message, "picky: has no kernel for this shape");
  CHECK_HOLDS(message, "split, needs 64 bytes of workspace");
  CHECK_HOLDS(message, "elsewhere: does not run on the CPU");
  CHECK_HOLDS(unserved(registry, gemm("plugin=absent")), "no plugin named absent was found in");
}

TEST_CASE("a plugin that predates the special kinds of gemm gets none, though it takes any type and layout") {
  const Sandbox sandbox;
  sandbox.add_plugin("older").keys = "op=gemm type b_type b_layout m n k batch activation";
  const Registry registry = sandbox.open();
  CHECK(chosen(registry, "activation=silu batch=2") == "older_kernel/0");
  CHECK_HOLDS(unserved(registry, gemm("b_layout=tiled b_type=nf4 scale_type=f16")), "know the key scale_type");
  CHECK_HOLDS(unserved(registry, gemm("type=e4m3 scale_type=f32")), "know the key scale_type");
  CHECK_HOLDS(unserved(registry, gemm("gate=pairs activation=silu")), "know the key gate");
  CHECK_HOLDS(unserved(registry, gemm("ragged=k batch=2")), "know the key ragged");
}

TEST_CASE("a plugin's decline does not disturb the last error") {
  const Sandbox sandbox;
  sandbox.add_plugin("picky").candidates.clear();
  sandbox.add_plugin("willing");
  const Registry registry = sandbox.open();
  const std::string earlier = failure([] { resolve({}); });
  CHECK(chosen(registry) == "willing_kernel/0");
  CHECK(kreg_last_error() == earlier);
}

TEST_CASE("explain lists the candidates in order, then what was declined, and plans nothing") {
  const Sandbox sandbox;
  Script& script = sandbox.add_plugin("one");
  script.candidates = {candidate("big", 1, 0, 64), candidate("second", 3), candidate("first", 2, 7)};
  sandbox.add_plugin("picky").candidates.clear();
  const Explanation explanation = sandbox.open().explain(gemm("max_workspace=0"), Device::cpu());
  CHECK(explanation.status == KREG_OK);
  const std::vector<Verdict>& verdicts = explanation.verdicts;
  REQUIRE(verdicts.size() >= 4);
  CHECK(verdicts[0].variant_words == "split 7");
  CHECK(std::string(verdicts[1].candidate->kernel) == "second");
  CHECK(verdicts[1].declined.empty());
  CHECK_HOLDS(verdicts[2].declined, "needs 64 bytes");
  CHECK(verdicts[3].plugin == "picky");
  CHECK_FALSE(verdicts[3].candidate);
  CHECK(script.plans == 0);
}

TEST_CASE("a description sees every row of a plugin that holds no code for it, and cannot be planned for") {
  const Sandbox sandbox;
  sandbox.add_plugin("hopper", gemm_on_gpu + std::string("architectures = ['sm_90']")).candidates[0].built = 0;
  const Registry registry = sandbox.open();
  CHECK(registry.explain(gemm(), Device::find("sm_86")).status == KREG_OK);
  CHECK(registry.explain(gemm(), Device::find("sm_90")).status == KREG_UNSUPPORTED);
  CHECK_HOLDS(failure([&] { static_cast<void>(registry.plan(gemm(), Device::find("sm_86"))); }, KREG_NO_DEVICE),
              "is a description");
}

TEST_CASE("a plugin is declined for keys and values that it does not declare") {
  const Sandbox sandbox;
  sandbox.add_plugin("older").keys =
      "op=gemm type=f16,tf32,f128 m n k out_type=f16 bias=f32 w_zero layout=nhwc newer_key newer_choice=a,b";
  const Registry registry = sandbox.open();
  for (const char* words :
       {"lda=2 ldc=2 b_type=f16 acc_type=f32", "bias=f32", "align=32", "max_workspace=0 variant=0"}) {
    CHECK(chosen(registry, words) == "older_kernel/0");
  }
  CHECK_HOLDS(unserved(registry, gemm("lda=3")), "older: does not know the key lda");
  CHECK_HOLDS(unserved(registry, gemm("activation=relu")), "older: does not know the key activation");
  for (const std::string key : {"residual_last", "pre_activation", "device_scalars"}) {
    CHECK_HOLDS(unserved(registry, gemm(key + "=true")), "older: does not know the key " + key);
  }
  CHECK_HOLDS(unserved(registry, gemm("derivative=relu")), "older: does not know the key derivative");
  CHECK_HOLDS(unserved(registry, gemm("align=8")), "older: does not know the key align");
  CHECK_HOLDS(unserved(registry, gemm("type=bf16")), "older: does not serve type=bf16, only f16, tf32");
  CHECK_HOLDS(unserved(registry, gemm("type=tf32")), "older: does not serve out_type=f32");
  CHECK_HOLDS(unserved(registry, gemm("bias=f16")), "older: does not serve bias=f16");
}

TEST_CASE("a conv with one channel a group is a dwconv to the plugins that know those") {
  const Sandbox sandbox;
  Problem seen;
  for (const std::string op : {"conv", "dwconv"}) {
    Script& script = sandbox.add_plugin("only_" + op, "operations = ['" + op + "']\ndevices = ['cpu']");
    script.keys = "op=" + op + " type=f16 n c size filter " + (op == "conv" ? "k groups" : "multiplier");
    script.on_plan = [&](const Problem& given) { seen = given; };
  }
  const Registry registry = sandbox.open();
  const std::string conv = "op=conv n=1 c=4 k=8 size=5,5 filter=3 ";
  CHECK(registry.plan(problem(conv + "groups=4 plugin=only_dwconv"), Device::cpu()).plugin() == "only_dwconv");
  CHECK(seen.op == KREG_OP_DWCONV);
  CHECK(seen.multiplier == 2);
  CHECK(registry.plan(problem(conv + "groups=4 plugin=only_conv"), Device::cpu()).plugin() == "only_conv");
  CHECK(seen.op == KREG_OP_CONV);
  CHECK(seen.multiplier == 1);
  CHECK_HOLDS(unserved(registry, problem(conv + "groups=2 plugin=only_dwconv")), "does not serve conv");
}

TEST_CASE("a conv of one channel goes to whichever of a conv and a dwconv plugin is faster") {
  const Sandbox sandbox;
  Script& dense = sandbox.add_plugin("dense", "operations = ['conv']\ndevices = ['cpu']");
  Script& depthwise = sandbox.add_plugin("depthwise", "operations = ['dwconv']\ndevices = ['cpu']");
  dense.keys = "op=conv type=f16 n c k size filter";
  depthwise.keys = "op=dwconv type=f16 n c multiplier size filter";
  dense.candidates = {candidate("dense_kernel", 2)};
  const Registry registry = sandbox.open();
  for (const std::string k : {"1", "6"}) {
    const Problem conv = problem("op=conv n=1 c=1 size=40,40 filter=9 k=" + k);
    depthwise.candidates = {candidate("depthwise_kernel", 1)};
    depthwise.on_plan = [&](const Problem& given) { CHECK(given.multiplier == conv.k); };
    CHECK(registry.plan(conv, Device::cpu()).plugin() == "depthwise");
    depthwise.candidates[0].estimated_us = 3;
    CHECK(registry.plan(conv, Device::cpu()).plugin() == "dense");
  }
}

TEST_CASE("an empty output needs no plugin and no memory") {
  const Registry registry = Sandbox().open();
  for (const char* words : {"m=0 n=2 k=2", "m=2 n=2 k=2 batch=0", "op=conv n=0 c=1 k=1 size=3 filter=3"}) {
    const Plan plan = registry.plan(problem(words), Device::cpu());
    CHECK(plan.plugin() == "none");
    CHECK(plan.kernel() == "none");
    CHECK_NOTHROW(plan.run({}));
    CHECK(registry.explain(problem(words), Device::cpu()).verdicts.at(0).plugin == "none");
  }
}

TEST_CASE("the column sums of no rows are zeros, with no plugin") {
  const Registry registry = Sandbox().open();
  const Problem no_rows = problem("type=f64 m=0 n=2 k=3 batch=2 column_sums=true");
  CHECK(operand_bytes(no_rows, KREG_OPERAND_COLUMN_SUMS) == 32);
  CHECK(operand_bytes(no_rows, KREG_OPERAND_B) == 0);
  alignas(16) std::array<double, 5> sums{7, 7, 7, 7, 7};
  SUBCASE("planned") { registry.plan(no_rows, Device::cpu()).run({.column_sums = sums.data()}); }
  SUBCASE("cached") { registry.gemm(no_rows, Device::cpu(), {.column_sums = sums.data()}); }
  CHECK(sums == std::array<double, 5>{0, 0, 0, 0, 7});
  CHECK(failure([&] { registry.gemm(no_rows, Device::cpu(), {}); }) == "column_sums: is null");
  CHECK_NOTHROW(registry.gemm(problem("m=2 n=0 k=3 column_sums=true"), Device::cpu(), {}));
}

}  // namespace
}  // namespace kreg::test
