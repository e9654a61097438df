// The checker must pass what is right, however loosely it sums, and fail every kind of wrong.
#include "harness/checker.hpp"

#include <doctest/doctest.h>

#include <algorithm>

#include "flawed_rig.hpp"
#include "harness/timer.hpp"

namespace kreg::harness {
namespace {

// What the checker holds against each problem of a sweep.
std::vector<std::string> failures(const std::string& kernel, const std::string& words) {
  Rig& rig = test::flawed_rig();
  Checker checker(rig);
  std::vector<std::string> found;
  for (const auto& entry : Workload::open({words, "plugin=flawed", "kernel=" + kernel})) {
    Lineup lineup = line_up(rig.registry, *entry.problem, rig.device, Field::choice);
    REQUIRE_MESSAGE(lineup.contenders.size() == 1, lineup.unsupported);
    checker.check(*entry.problem, lineup.contenders, Scrutiny::close);
    const std::string& failure = lineup.contenders[0].failure;
    found.push_back(failure.empty() ? "" : to_words(*entry.problem) + ": " + failure);
  }
  return found;
}

void passes(const std::string& kernel, const std::string& words) {
  for (const std::string& failure : failures(kernel, words)) CHECK_MESSAGE(failure.empty(), failure);
}

void fails(const std::string& kernel, const std::string& words, const std::string& saying) {
  for (const std::string& failure : failures(kernel, words)) {
    CHECK_MESSAGE(failure.find(saying) != std::string::npos, kernel, " on ", words, " gave \"", failure, "\"");
  }
}

TEST_CASE("right kernels pass, for every output type") {
  passes("flawless",
         "m=19 n=23 k=1,70 type=f16,f32,e4m3,s8 out_type=f16,bf16,tf32,f32,e4m3,e5m2,s8,u8,s4,u4 beta=0,0.7 "
         "out_scale=1,0.3");
  passes("flawless", "m=19 n=23 k=70 type=s8 alpha=1,-3 beta=0,2");
  passes("flawless", "m=5 n=7 k=9 lda=11 ldb=9 ldo=13 type=f16,s8 out_type=f32,s4 beta=1 align=2");
  passes("flawless", "m=5,0 n=7 k=0 beta=0,2");
}

TEST_CASE("the bounds allow for the sums that hardware makes") {
  passes("flawless_tensor_core", "m=12 n=12 k=8,300,16384 type=f16,bf16 out_type=f16,f32");
  passes("flawless_tensor_core", "m=12 n=12 k=32,300,16384 type=e4m3 out_type=bf16,f32 fast_accum=false,true");
  passes("flawless", "m=12 n=12 k=300,16384 type=f32");
  passes("flawless", "m=4 n=4 k=300,300000 type=f16 acc_type=f16");
}

TEST_CASE("one term dropped or doubled shows at any k, through any rounding") {
  for (const char* kernel : {"drops_term", "doubles_term"}) {
    fails(kernel, "m=4 n=4 k=3,65536 type=f16,bf16,f32,e4m3,s8", "on small integers");
    fails(kernel, "m=24 n=24 k=576 type=s8,e4m3 out_type=s8,s4,e4m3 out_scale=0.1", "on small integers");
    fails(kernel, "m=4 n=4 k=65536 type=f16 acc_type=f16", "on small integers");
  }
}

TEST_CASE("a report counts, bounds and shows the wrong numbers") {
  fails("one_element", "m=19 n=23 k=40",
        "out: 1 of 437 wrong, within row 18..18 of 19, column 22..22 of 23\n(18, 22): got ");
  fails("unwritten", "m=19 n=23 k=40", "1 of 437 wrong (1 not finite");
  fails("unwritten", "m=19 n=23 k=40 type=s8 out_type=s32,s8,s4", "1 of 437 wrong");
}

TEST_CASE("stray writes show") {
  fails("past_end", "m=3 n=5 k=4", "out: written past its end: at byte 30 of 30");
  fails("past_end", "m=3 n=5 k=4 type=s8 out_type=s4", "written in its gaps");
  fails("before_start", "m=3 n=5 k=4", "out: written before its start: at byte -1");
  fails("into_gap", "m=3 n=5 k=4 ldo=8 type=f16,s8", "1 written in its gaps, the first at offset 5");
  fails("past_workspace", "m=3 n=5 k=4", "workspace: written past its end");
  fails("writes_input", "m=3 n=5 k=4", "b: an input, or the memory around it, was written");
}

TEST_CASE("what a kernel may not assume") {
  fails("clean_workspace", "m=3 n=5 k=4", "15 of 15 wrong");
  fails("reads_gap", "m=3 n=5 k=4 lda=4,8", "not finite");
  fails("wide_alignment", "m=3 n=5 k=4 align=2,16,256", "15 of 15 wrong");
  fails("planned_scalars", "m=3 n=5 k=4 alpha=0.3", "wrong");
  fails("not_in_place", "m=3 n=5 k=4 beta=1", "with c = out");
}

TEST_CASE("lost precision shows") {
  fails("short_inputs", "m=24 n=24 k=16,4096 type=f32", "on random data");
  fails("truncates", "m=24 n=24 k=16 type=f16,bf16", "on random data");
  fails("truncates", "m=24 n=24 k=64 type=f16 out_type=s8", "on random data");
  fails("ties_away", "m=24 n=24 k=64 type=s8 out_type=s8 out_scale=0.01", "on small integers");
  fails("unrepeatable", "m=24 n=24 k=64 type=f32", "a second run differs");
}

TEST_CASE("tf32 inputs may be rounded or kept whole, but not truncated") {
  for (const char* kernel : {"flawless", "flawless_tensor_core"}) {
    passes(kernel, "m=24 n=24 k=1,8,300,4096 type=tf32 out_type=f32,f16");
  }
  fails("cuts_tf32", "m=24 n=24 k=1,8,300,4096 type=tf32", "on random data");
  fails("cuts_nan_payload", "m=24 n=24 k=8 type=tf32", "inf, want");
}

TEST_CASE("an Inf or a NaN that is spread, lost or turned shows") {
  fails("pads_k", "m=1,24 n=1,24 k=9 type=f16,f32", "on Infs and NaNs");
  fails("loses_nan", "m=24 n=24 k=9 type=f16,e4m3 activation=relu", "on Infs and NaNs");
  fails("loses_nan", "m=24 n=24 k=9 type=s8 out_type=f32 beta=1 activation=relu", "on Infs and NaNs");
  fails("flips_infinity", "m=24 n=24 k=9 out_type=f16,e4m3,s8", "on Infs and NaNs");
  passes("conv_flawless", "op=conv type=f32 n=1,3 c=1,9 k=1,9 size=5,6 filter=3 pad=1");
  fails("conv_multiplies_padding", "op=conv type=f32 n=1,3 c=1,9 k=1,9 size=5,6 filter=3 pad=1", "on Infs and NaNs");
}

TEST_CASE("a grouped product must clamp its ends, and leave the rows after the last") {
  const std::string words = "m=40 n=8 k=9 ragged=m batch=4,9";
  passes("flawless", words);
  fails("trusts_ends", words, "out of order or range");
  fails("fills_last_rows", words, " wrong");
}

TEST_CASE("prepared weights are checked") {
  fails("conv_prepares_short", "op=conv type=f32 n=2 c=4 k=9 size=5,6 filter=3", "with prepared weights");
}

TEST_CASE("the scrutiny decides how many contenders meet Infs and NaNs") {
  const auto caught = [](Scrutiny scrutiny) {
    Rig& rig = test::flawed_rig();
    const Workload workload = Workload::open({"m=24 n=24 k=9 plugin=flawed kernel=pads_k"});
    const Problem& problem = *workload[0].problem;
    std::array<Contender, 3> contenders;
    for (Contender& contender : contenders) contender.plan = rig.registry.plan(problem, rig.device);
    Checker(rig).check(problem, contenders, scrutiny);
    return std::ranges::count_if(contenders, [](const Contender& contender) { return !contender.failure.empty(); });
  };
  CHECK(caught(Scrutiny::usual) == 0);
  CHECK(caught(Scrutiny::sampled) == 1);
  CHECK(caught(Scrutiny::close) == 3);
}

TEST_CASE("only a peer that declines a problem gets a plainer one, and operands of its own") {
  Rig& rig = test::flawed_rig();
  const Workload workload = Workload::open({"m=2 n=8 k=32 gate=halves activation=silu"});
  Problem problem = *workload[0].problem;
  CHECK_FALSE(line_up_peer(rig.registry, problem, rig.device, "reference").stand_in);

  Lineup lineup = line_up_peer(rig.registry, problem, rig.device, "flawed");
  CHECK(to_words(lineup.stand_in.value()) == "op=gemm type=f16 m=2 n=8 k=32");
  Timer timer(rig);
  timer.load_stand_in(*lineup.stand_in);
  CHECK(timer.measure(std::array{&lineup.contenders.at(0)}, 0).at(0) > 0);

  problem = *Workload::open({"m=2 n=8 k=32 b_layout=tiled b_type=u4 b_zero=8 scale_type=f16"})[0].problem;
  lineup = line_up_peer(rig.registry, problem, rig.device, "flawed");
  CHECK(to_words(lineup.stand_in.value()) == "op=gemm type=f16 m=2 n=8 k=32 b_layout=col");
}

TEST_CASE("an error from a run is that kernel's failure") { fails("refuses_to_run", "m=3 n=5 k=4", "not today"); }

TEST_CASE("a kernel that tramples the inputs does not take the next one with it") {
  Rig& rig = test::flawed_rig();
  const Workload workload = Workload::open({"m=3 n=5 k=4 plugin=flawed kernel=w*t"});
  Lineup lineup = line_up(rig.registry, *workload[0].problem, rig.device, Field::choice);
  Problem right = *workload[0].problem;
  right.kernel = "flawless";
  lineup.contenders.push_back(std::move(line_up(rig.registry, right, rig.device, Field::choice).contenders.at(0)));

  Checker(rig).check(right, lineup.contenders);
  CHECK(lineup.contenders[0].name.kernel == "writes_input");
  CHECK_FALSE(lineup.contenders[0].failure.empty());
  CHECK(lineup.contenders[1].failure.empty());
}

}  // namespace
}  // namespace kreg::harness
