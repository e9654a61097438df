// What the conformance problems cannot show. cuDNN lets an Inf spread further, so these pin the plugin.
#include <cmath>

#include "../cases/trial.hpp"
#include "harness/checker.hpp"

namespace kreg::test {
namespace {

void set_infinity(Trial& trial, int64_t channel, int64_t h, int64_t w) {
  trial.set(KREG_OPERAND_A, [=](At at) { return at[1] == channel && at[2] == h && at[3] == w ? INFINITY : 1; });
}

void check_all_kernels(const std::string& words) {
  harness::Rig& rig = gpu_rig();
  harness::Checker checker(rig);
  for (const Workload::Entry& entry : Workload::open({"op=conv plugin=conv " + words})) {
    INFO(to_words(*entry.problem));
    harness::Lineup lineup = line_up(rig.registry, *entry.problem, rig.device, harness::Field::all_kernels);
    REQUIRE(!lineup.contenders.empty());
    checker.check(*entry.problem, lineup.contenders);
    for (const harness::Contender& contender : lineup.contenders) {
      CHECK_MESSAGE(contender.failure.empty(), contender.name.kernel, ": ", contender.failure);
    }
  }
}

TEST_SUITE("gpu") {
  TEST_CASE("an Inf stays in its group") {
    for (const int64_t size : {2, 4, 8, 16, 24, 48, 96}) {
      const std::string channels = std::to_string(4 * size);
      const std::string words =
          "op=conv plugin=conv n=2 groups=4 size=3,3 filter=3 layout=nhwc type=f16,tf32,f32 c=" + channels +
          " k=" + channels;
      for_each_trial(gpu_rig(), words, [&](Trial& trial) {
        set_infinity(trial, size, 1, 1);
        trial.expect([&](At at) { return at[1] / size == 1 ? NAN : 9.0 * static_cast<double>(size); });
      });
    }
  }

  TEST_CASE("an Inf just past a stem's window stays out of it") {
    for_each_trial(gpu_rig(), "op=conv plugin=conv n=2 c=3 k=64 size=7,13 filter=7 stride=2 layout=nhwc type=f16,f32",
                   [](Trial& trial) {
                     set_infinity(trial, 0, 3, 7);
                     trial.expect([](At at) { return at[3] == 0 ? 147 : NAN; });
                   });
  }

  TEST_CASE("an Inf in dy reaches only the pixels under its window") {
    const char* words = "op=conv plugin=conv pass=dgrad n=2 c=3,64 k=64 size=8,8 filter=3 stride=2 layout=nhwc,nchw";
    for_each_trial(gpu_rig(), words, [](Trial& trial) {
      trial.set(KREG_OPERAND_A, [](At at) { return at[2] == 1 && at[3] == 1 ? INFINITY : 0; });
      trial.expect([](At at) { return at[2] >= 2 && at[2] <= 4 && at[3] >= 2 && at[3] <= 4 ? NAN : 0; });
    });
  }

  TEST_CASE("a dgrad of many phases is right by either route") {
    const std::string words = "pass=dgrad n=2 c=6 k=16 size=35,29 filter=11,4 stride=9,5 pad=2 kernel=*_fprop_1*x64x* ";
    check_all_kernels(words + "type=f16,f32,cf32 layout=nhwc,nchw groups=1,2 mode=convolution");
    check_all_kernels(words + "dilation=2,3 layout=nhwc out_layout=nhwc,nchw bias=f32 beta=1 activation=silu");
    check_all_kernels(words + "type=u8 w_type=s8 in_zero=3 w_zero=0,-2 out_type=s32,s8");
    check_all_kernels("pass=dgrad n=2 c=8 k=8 size=9,20,31 filter=2,3,4 stride=3,7,9 type=s8 layout=nchw4");
    check_all_kernels("pass=dgrad n=1 c=8 k=8 size=300,300 filter=1 stride=256");
  }

  TEST_CASE("blocked layouts and 4-bit types are right through each kind of copy and store") {
    // Only with a stride of 1 are an image's pixels whole strips, which TMA can store.
    const std::string words =
        "n=5 c=128 k=320 size=12,12 filter=1 type=s8,u4 out_type=s8,u4 layout=nchw4,nchw32,nchw64 ";
    check_all_kernels(words + "stride=1 bias=none,f32 activation=none,hswish");
    check_all_kernels(words + "stride=2 bias=f32");
  }

  TEST_CASE("channels may end anywhere within a step or a panel") {
    const std::string words = "n=3 size=11,13 filter=3 pad=1 layout=nhwc ";
    check_all_kernels(words + "pass=fprop c=16,96,104,112 k=168");
    check_all_kernels(words + "pass=dgrad c=168,296 k=16,96,104");
    check_all_kernels(words + "pass=fprop,dgrad c=96,160 k=96 groups=2");
    check_all_kernels(words + "pass=fprop c=32,168,224 k=72 type=s8,tf32");
    check_all_kernels(words + "pass=wgrad c=40,96,168 k=168 mode=cross,convolution");
    check_all_kernels(words + "pass=wgrad c=208 k=144 groups=2 beta=0,1");
  }

  TEST_CASE("the phases of a dgrad may differ in size") {
    const std::string words = "pass=dgrad n=5 k=64 filter=3 pad=1 ";
    for (const char* shape : {"size=13,9 stride=2", "size=8,7 stride=3,4", "size=9,2 stride=2", "size=41 stride=2"}) {
      check_all_kernels(words + shape + " c=8,72 layout=nhwc");
    }
    const std::string odd = words + "size=7,9 stride=2 c=64 ";
    check_all_kernels(odd + "layout=nhwc,nchw beta=1 bias=f32 row_scale=true");
    check_all_kernels(odd + "type=s8 out_type=s8,s4 layout=nchw4,nchw64");
    check_all_kernels(odd + "type=f16,f32 layout=nhwc groups=1,2 kernel=*");
  }

  TEST_CASE("the direct kernels take any type, layout and pass") {
    const std::string words = "kernel=*_direct n=3 size=9,13 filter=3,4 pad=1,2 ";
    const std::string floats = words + "pass=fprop,dgrad,wgrad type=f16,bf16,f32,f64,cf32 layout=nchw,nhwc ";
    check_all_kernels(floats + "c=6 k=22 groups=2 stride=2,3 dilation=2,1 mode=convolution");
    check_all_kernels(floats + "c=37 k=5 alpha=2 beta=1");
    check_all_kernels(words + "pass=fprop,dgrad c=8 k=12 type=s8,u4 w_type=s4,u8 in_zero=0,3 layout=nchw4,nhwc");
    check_all_kernels(words + "pass=fprop,dgrad c=16 k=9 type=f16,f32 bias=f16,f32 activation=relu layout=nchw,nhwc");
  }

  TEST_CASE("groups may share a unit of the patch") {
    const std::string words = "kernel=*_patch pass=fprop,dgrad n=7 size=14,13 filter=3 pad=1 layout=nhwc,nchw ";
    check_all_kernels(words + "groups=20 c=40 k=40,80 type=f16,tf32 stride=1,2");
    check_all_kernels(words + "groups=4 c=16 k=12,32 type=bf16,s8");
  }

  TEST_CASE("small groups are right in any pass, layout and alignment") {
    const std::string words = "kernel=*_grouped n=3 size=9,13 layout=nhwc,nchw ";
    const std::string passes = words + "pass=fprop,dgrad,wgrad ";
    check_all_kernels(passes + "type=f16,bf16,tf32 c=40 k=40 groups=10,20 filter=3 pad=1 stride=2");
    check_all_kernels(passes + "type=f16,tf32 c=48 k=48 groups=3,6 filter=3 pad=1");
    check_all_kernels(passes + "c=21 k=35 groups=7 filter=2,5 stride=1,3 dilation=2,1 pad=2 mode=convolution");
    check_all_kernels(passes + "c=24 k=48 groups=3 filter=3 out_layout=nhwc,nchw align=2 alpha=2 beta=0,1");
    check_all_kernels(words + "type=f16,tf32 c=24 k=24 groups=6 filter=3 bias=f32 col_scale=true activation=relu,gelu");
    check_all_kernels("kernel=*_grouped pass=fprop,dgrad,wgrad n=9 c=512 k=512 groups=64 size=61,60 filter=3 pad=1");
  }

  TEST_CASE("the stem and the patch kernels fuse a residual and an activation") {
    const std::string words = "n=3 size=37,41 filter=3 pad=1 bias=f16 beta=0,0.5 activation=none,relu,silu,hswish ";
    check_all_kernels(words + "kernel=*_stem c=3 k=72 layout=nhwc col_scale=false,true");
    check_all_kernels(words + "kernel=*_patch c=16 k=20,40 layout=nhwc,nchw col_scale=true");
  }

  TEST_CASE("narrow pointwise layers are right in any layout and at any alignment") {
    const std::string words = "kernel=*_narrow pass=fprop,dgrad filter=1 type=f16,bf16,tf32 layout=nhwc,nchw ";
    check_all_kernels(words + "n=3 c=24,37 k=72,10 size=5,8");
    check_all_kernels(words + "n=2 c=80 k=48 size=7,7 out_layout=nhwc,nchw align=4,16");
    check_all_kernels(words + "n=3 c=40 k=40,33 size=6,12 alpha=2 bias=f16,f32 beta=0.5 activation=relu,gelu");
    check_all_kernels(words + "n=2 c=16 k=40 size=9,8 col_scale=true bias=none,bf16");
    check_all_kernels(words + "n=70 c=1,28 k=1,136 size=1");
    check_all_kernels(words + "n=3 c=6,44 k=50,2 size=5,14 beta=0,1");
    const std::string wgrad = "kernel=*_narrow pass=wgrad filter=1 type=f16,bf16,tf32 ";
    check_all_kernels(wgrad + "n=3 c=24,37 k=72,10 size=5,7 layout=nhwc align=4,16");
    check_all_kernels(wgrad + "n=70 c=1,28 k=1,200 size=1 layout=nhwc,nchw alpha=2 beta=0.5");
  }

  TEST_CASE("few output channels are right by either route") {
    const std::string words = "n=2 size=19,14 filter=3,5 pad=1 type=f16,tf32,s8 layout=nhwc,nchw ";
    check_all_kernels(words + "pass=fprop c=40 k=3 mode=cross,convolution");
    check_all_kernels(words + "pass=dgrad c=3,8 k=40 stride=2");
  }

  TEST_CASE("tf32 is right in NCHW") {
    const std::string pointwise = "type=tf32 layout=nchw pass=fprop,dgrad filter=1 kernel=*_pointwise ";
    check_all_kernels(pointwise + "n=5 c=37,200 k=3,136 size=6,10");
    check_all_kernels(pointwise + "n=40 c=72 k=264 size=28,28 alpha=2 bias=f32 beta=0,1 activation=relu");
    const std::string wgrad = "type=tf32 pass=wgrad layout=nchw,nhwc n=3,40 c=20 k=36 groups=1,2 ";
    for (const char* shape : {"size=9,7 filter=3 pad=1", "size=9,7 filter=3 stride=2 pad=1", "size=7,7 filter=1",
                              "size=8,8 filter=1 stride=2", "size=300 filter=3 dilation=2 pad=2"}) {
      check_all_kernels(wgrad + shape);
    }
  }

  TEST_CASE("a wgrad reads planes where they lie") {
    const std::string words = "kernel=*_planes pass=wgrad type=tf32 n=3 c=20 k=36 ";
    check_all_kernels(words + "size=9,7 filter=3,2 stride=2,1 pad=1,3 dilation=1,2 groups=1,2 mode=convolution");
    check_all_kernels(words + "size=5,6,7 filter=3 pad=1 pad_end=4 beta=1");
    check_all_kernels(words + "size=1500 filter=3 dilation=255 pad=510");
    check_all_kernels(words + "size=1500 filter=2 dilation=700 stride=3");
  }

  TEST_CASE("windows that lie far apart are right") {
    const std::string words = "pass=fprop,dgrad,wgrad n=3 k=40 layout=nhwc,nchw ";
    check_all_kernels(words + "c=3 size=48,32 filter=16 stride=16");
    check_all_kernels(words + "c=64 size=60 filter=7 stride=12");
    check_all_kernels("n=3 c=48 k=40 size=150 filter=32 stride=16 pad=15 type=f16,tf32,s8 layout=nwc,ncw");
    check_all_kernels(words + "c=24 size=20,44 filter=3,13 stride=2,10 pad=1,4 mode=cross,convolution");
    check_all_kernels(words + "c=24 size=83 filter=16 stride=8 pad=4");
  }

  TEST_CASE("pieces give the result of the whole") {
    // Two parts of the images, three bands, and both.
    for (const std::string cut : {"variant=200019 ", "variant=100039 ", "variant=200039 "}) {
      const std::string words = cut + "n=3 c=24 k=40 size=17,12 filter=3 pad=1 layout=nchw,nhwc ";
      check_all_kernels(words + "pass=fprop,dgrad stride=2 bias=f32 beta=1 row_scale=true");
      check_all_kernels(words + "pass=wgrad type=f16,tf32,cf32 alpha=2 beta=1");
      check_all_kernels(words + "pass=wgrad type=bf16,f32 groups=1,2 mode=convolution out_layout=nchw,nhwc");
    }
  }

  TEST_CASE("prepared weights give the results of plain ones, at another batch size") {
    harness::Rig& rig = gpu_rig();
    const char* words =
        "op=conv n=3 c=9,32 k=32 size=8,8 filter=3 pass=fprop,dgrad type=f16,s8 out_type=f32 layout=nchw";
    for_each_trial(rig, words, [&](Trial& trial) {
      Problem problem = trial.problem();
      problem.plugin = "conv";
      problem.n = 64;
      const Plan preparer = rig.registry.plan(problem, rig.device);
      const size_t bytes = preparer.candidate().prepared_bytes;
      REQUIRE(bytes > 0);
      harness::Block prepared(*rig.machine, harness::Side::device);
      harness::Block workspace(*rig.machine, harness::Side::device);
      prepared.reserve(bytes);
      void* stream = rig.machine->stream();
      CHECK_THROWS_AS(preparer.prepare_weights(trial.operands.b, {prepared.data(), bytes - 1}, stream), Error);
      CHECK_THROWS_AS(preparer.prepare_weights(prepared.data(), {prepared.data(), bytes}, stream), Error);

      // Only the middle tap counts, by the channel of the tensor written.
      const bool forwards = problem.pass == KREG_PASS_FPROP;
      trial.set(KREG_OPERAND_B,
                [&](At at) { return at[2] == 1 && at[3] == 1 ? static_cast<double>(at[forwards ? 0 : 1]) : 0; });
      problem.n = trial.problem().n;
      problem.w_format = preparer.prepare_weights(trial.operands.b, {prepared.data(), bytes}, stream);
      trial.set(KREG_OPERAND_B, 0);

      const Plan plan = rig.registry.plan(problem, rig.device);
      Operands operands = trial.operands;
      operands.b = prepared.data();
      rig.stage.poison_outputs();
      plan.run(operands, {workspace.reserve(plan.workspace_bytes()), plan.workspace_bytes()}, stream);
      trial.check_output([&](At at) {
        if (forwards) return static_cast<double>(at[1] * problem.c);
        return static_cast<double>(at[2] % 7 == 0 || at[3] % 7 == 0 ? 0 : at[1] * problem.k);
      });
    });
  }
}

}  // namespace
}  // namespace kreg::test
