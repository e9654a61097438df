// What the conformance checks do not reach: tiled images, odd paddings, changes of layout, and values that are not
// finite.
#include <cmath>

#include "cases/trial.hpp"
#include "harness/checker.hpp"

namespace kreg::test {
namespace {

void check_all_kernels(const std::string& words) {
  harness::Rig& rig = gpu_rig();
  harness::Checker checker(rig);
  for (const Workload::Entry& entry : Workload::open({"op=dwconv plugin=dwconv " + words})) {
    INFO(to_words(*entry.problem));
    harness::Lineup lineup = line_up(rig.registry, *entry.problem, rig.device, harness::Field::all_kernels);
    REQUIRE_MESSAGE(!lineup.contenders.empty(), lineup.unsupported);
    checker.check(*entry.problem, lineup.contenders);
    for (const harness::Contender& contender : lineup.contenders) {
      CHECK_MESSAGE(contender.failure.empty(), contender.name.kernel, " variant=", contender.name.variant, ": ",
                    contender.failure);
    }
  }
}

const std::string all_passes = "pass=fprop,dgrad,wgrad type=f16,f32 ";

TEST_SUITE("gpu") {
  TEST_CASE("images that take many tiles") {
    check_all_kernels(all_passes + "n=1,5 c=2 size=301,522 filter=21,31 pad=10,15");
    check_all_kernels(all_passes + "n=2 c=8 size=203,311 filter=3 pad=1 stride=1 layout=nhwc");
    check_all_kernels(all_passes + "n=1,37 c=3 size=20001 filter=127 pad=126 pad_end=0");
  }

  TEST_CASE("padding that is absent, uneven or wider than the filter") {
    for (const char* filter :
         {"filter=3", "filter=5", "filter=7", "filter=3 stride=2", "filter=5 stride=2", "filter=12,9"}) {
      for (const char* pad : {"pad=0", "pad=0,4 pad_end=5,0 mode=convolution", "pad=21,37"}) {
        check_all_kernels(all_passes + "n=3 c=8 size=13,18 layout=nhwc " + filter + " " + pad);
      }
    }
  }

  TEST_CASE("strides and dilations with and without common factors") {
    for (const char* steps :
         {"stride=2 dilation=2", "stride=4,1 dilation=6,5", "stride=3,2 dilation=2,3", "stride=16"}) {
      check_all_kernels(all_passes + "n=2 c=6 size=75,70 filter=7,4 pad=5,2 layout=nchw,nhwc multiplier=1,3 " + steps);
    }
    check_all_kernels(all_passes +
                      "n=2 c=8 size=9,10,11 filter=3,2,6 stride=2,1,2 dilation=1,3,1 pad=2 layout=ncdhw,ndhwc");
    check_all_kernels(all_passes + "n=3 c=4 size=40 filter=3 stride=100000000 pad=200000000 layout=ncw,nwc");
  }

  TEST_CASE("dilated square filters, in phases of unequal size") {
    for (const char* filter : {"filter=3", "filter=5", "filter=7 mode=convolution"}) {
      for (const char* shape : {"dilation=2,3 pad=0", "dilation=3,1 pad=4,7 pad_end=1", "dilation=12 pad=36"}) {
        check_all_kernels(all_passes + "n=2 c=8 size=23,29 layout=nhwc " + filter + " " + shape);
      }
    }
  }

  TEST_CASE("sequences of any length, with up to 32 taps") {
    const std::string words = all_passes + "kernel=*_ncw_32 type=f16,bf16,f32 layout=ncw n=3 c=5 ";
    for (const char* filter : {"filter=1", "filter=4 pad=3", "filter=15 pad=40 pad_end=0 mode=convolution",
                               "filter=31 pad=15 alpha=2 beta=0.5", "filter=32 pad=0 out_type=f32"}) {
      for (const char* size : {"size=32", "size=257", "size=1311 align=4"})
        check_all_kernels(words + filter + " " + size);
    }
    check_all_kernels(
        "op=dwconv kernel=*_ncw_32 layout=ncw out_layout=ncw,nwc n=3 c=5 size=300 filter=7 bias=f32 "
        "activation=silu row_scale=false,true");
  }

  TEST_CASE("a short last piece of wgrad keeps within the others' workspace") {
    check_all_kernels("pass=wgrad n=11 c=64 size=28,28 filter=3,5 stride=2 pad=1 layout=nchw max_workspace=600000");
    check_all_kernels("pass=wgrad n=150 c=16 size=20,20 filter=3 pad=1 layout=nchw,nhwc beta=2 max_workspace=4000");
    check_all_kernels("op=dwconv pass=wgrad n=7 c=32 size=56,56 filter=31 pad=15 layout=nhwc max_workspace=1600000");
  }

  TEST_CASE("short filters along one axis") {
    for (const char* filter : {"filter=4 pad=3 pad_end=0", "filter=2 pad=0 pad_end=1 mode=convolution",
                               "filter=9 pad=4", "filter=3 dilation=2 pad=4 pad_end=0"}) {
      for (const char* size : {"size=8", "size=1000", "size=1001"}) {
        check_all_kernels(all_passes + "n=5 c=7 layout=ncw " + filter + " " + size);
      }
    }
  }

  TEST_CASE("axes that have one output, on either side of one that has several") {
    for (const char* shape :
         {"size=3,9,2 filter=3,2,2", "size=9,1,1 filter=3 pad=1", "size=2,3,7 filter=2,3,3", "size=3,3,3 filter=3"}) {
      check_all_kernels(all_passes + "n=3 c=5 layout=ncdhw mode=convolution " + shape);
    }
  }

  TEST_CASE("filters too large for shared memory") {
    check_all_kernels(all_passes + "n=2 c=5 size=20011 filter=20000 stride=2 layout=ncw,nwc");
  }

  TEST_CASE("a capped workspace, which cuts the batch into pieces") {
    const std::string capped = "n=11 c=8 size=30,33 filter=13 pad=6 max_workspace=200000 ";
    check_all_kernels(all_passes + capped + "layout=nhwc alpha=0.5 beta=0,2");
    check_all_kernels(capped + "type=f16 layout=nchw,nhwc row_scale=true pre_activation=true activation=gelu");
    check_all_kernels(capped + "type=f16 layout=nchw,nhwc pass=dgrad derivative=silu");
  }

  TEST_CASE("each layout to each other") {
    for (const char* epilogue : {"", "bias=bf16 activation=silu", "beta=2 row_scale=true col_scale=true"}) {
      check_all_kernels(std::string("n=2 c=32 size=9,14 filter=3 pad=1 type=f16,s8 layout=nchw,nhwc,nchw4,nchw32 ") +
                        "out_layout=nchw,nhwc,nchw4 " + epilogue);
    }
    check_all_kernels(
        "n=2 c=32 size=9,14 filter=3 pad=1 type=s8 out_type=s8 layout=nhwc,nchw4 bias=s32 "
        "col_scale=true beta=1 c_zero=3 out_zero=-7 activation=relu");
  }

  TEST_CASE("an Inf in x spoils only the taps of wgrad that see it") {
    for (const int filter : {3, 7, 13}) {
      const int pad = filter / 2;
      const std::string words =
          "op=dwconv pass=wgrad type=f16,f32 out_type=f32 layout=nchw,nhwc n=3 c=8 "
          "size=15,19 filter=" +
          std::to_string(filter) + " pad=" + std::to_string(pad);
      for_each_trial(gpu_rig(), words, [&](Trial& trial) {
        trial.set(KREG_OPERAND_A,
                  [](At at) { return at[0] == 1 && at[1] == 2 && at[2] == 0 && at[3] == 18 ? INFINITY : 1; });
        trial.expect([&](At at) {
          const bool sees = at[0] == 2 && at[2] <= pad && at[3] >= pad;
          return sees ? NAN : static_cast<double>(3 * (15 - std::abs(at[2] - pad)) * (19 - std::abs(at[3] - pad)));
        });
      });
    }
  }

  TEST_CASE("an Inf in a small filter adds nothing where it meets the padding") {
    for (const int dilation : {1, 2}) {
      const int64_t pad = int64_t{2} * dilation;
      const auto taps_inside = [&](int64_t i) {
        return std::min<int64_t>(i / dilation, 2) + 1 + std::min<int64_t>((19 - i) / dilation, 2);
      };
      const std::string words =
          "op=dwconv kernel=dwconv_* type=f16,f32 layout=nchw,nhwc n=2 c=8 size=20,20 filter=5 pad=" +
          std::to_string(pad) + " dilation=" + std::to_string(dilation);
      for_each_trial(gpu_rig(), words, [&](Trial& trial) {
        trial.set(KREG_OPERAND_B, [](At at) { return at[0] == 1 && at[2] == 0 && at[3] == 0 ? INFINITY : 1; });
        trial.expect([&](At at) {
          const bool sees = at[1] == 1 && at[2] >= pad && at[3] >= pad;
          return sees ? NAN : static_cast<double>(taps_inside(at[2]) * taps_inside(at[3]));
        });
      });
    }
  }

  TEST_CASE("an Inf in a large filter adds nothing where it meets the padding") {
    const auto taps_inside = [](int64_t i) { return std::min<int64_t>(i, 6) + 1 + std::min<int64_t>(19 - i, 6); };
    for_each_trial(
        gpu_rig(), "op=dwconv kernel=dwconv_* type=f16,f32 n=2 c=2 size=20,20 filter=13 pad=6", [&](Trial& trial) {
          trial.set(KREG_OPERAND_B, [](At at) { return at[0] == 1 && at[2] == 0 && at[3] == 0 ? INFINITY : 1; });
          trial.expect([&](At at) {
            const bool sees = at[1] == 1 && at[2] >= 6 && at[3] >= 6;
            return sees ? NAN : static_cast<double>(taps_inside(at[2]) * taps_inside(at[3]));
          });
        });
  }
}

}  // namespace
}  // namespace kreg::test
