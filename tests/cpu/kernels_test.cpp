// What the conformance suite's small problems do not reach, on every kernel that this processor can run.
#include <dlfcn.h>

#include <bit>
#include <cmath>
#include <numeric>

#include "harness/conformance.hpp"
#include "harness/numbers.hpp"
#include "support/rigs.hpp"

namespace kreg::harness {
namespace {

// A tiny cache and an odd count of threads cut small problems as finely as large ones are cut. Buffers end where their
// allocations do, so that a sanitizer sees any access past them.
Rig& cramped_rig() {
  static Rig rig = [] {
    Device device = Device::cpu();
    device.l2_bytes = 64 << 10;
    device.processors = 6;
    return Rig(test::built_plugins(), device, {.fence = Fence::allocation, .timeout_seconds = 300, .on_hang = {}});
  }();
  return rig;
}

Lineup every_kernel(const Problem& problem) {
  Lineup lineup = line_up(test::built_plugins(), for_plugin(problem, "cpu"), cramped_rig().device, Field::all_kernels);
  REQUIRE_MESSAGE(!lineup.contenders.empty(), lineup.unsupported);
  return lineup;
}

void check(const std::string& words) {
  Checker checker(cramped_rig());
  for (const Workload::Entry& entry : Workload::open({words})) {
    INFO(to_words(*entry.problem));
    Lineup lineup = every_kernel(*entry.problem);
    checker.check(*entry.problem, lineup.contenders);
    for (const Contender& contender : lineup.contenders) {
      CHECK_MESSAGE(contender.failure.empty(), contender.name.kernel, " ", contender.name.variant, ": ",
                    contender.failure);
    }
  }
}

TEST_CASE("products of many blocks") {
  check("m=243 n=141 k=530 type=f32 a_layout=row,col b_layout=row,col");
  check("m=131 n=99 k=530 type=f64,bf16,s8 out_layout=col bias=f32 activation=relu");
  check("m=15 n=34 k=6000 batch=1,2 type=f32,u8 beta=0,1");
  check("m=1,3 n=4200 k=37 type=f32,f16,s8 b_layout=row,col");
  check("m=300 n=1,2 k=4500 type=f32 a_layout=row,col");
  check("m=20 n=40 k=300 type=u8 b_type=s8 a_zero=255 b_zero=-128");
  check("m=20 n=40 k=30 type=tf32");
}

TEST_CASE("special products of many blocks") {
  const std::string quantized = " b_layout=tiled scale_type=bf16 b_type=u4 group_size=96 group_offset=zero";
  check("m=1,2,260 n=301 k=600 type=bf16" + quantized);
  check("m=1,5 n=34 k=13000 type=f32" + quantized);
  check("m=1,17 n=602 k=70 type=f32 gate=halves,pairs activation=silu bias=f32" + quantized);
  check("m=3 n=50 k=4500 type=f16 gate=halves activation=silu a_layout=row,col b_layout=row,col");
  check("m=3,30 n=50 k=300 batch=2 type=e4m3,e5m2 beta=2 a_layout=row,col b_layout=row,col out_layout=row,col");
  check("m=700 n=70 k=300 batch=2 ragged=m a_rows=0,90 type=f16 b_layout=row,col bias=f16");
  check("m=270 n=70 k=900 batch=3 ragged=k type=bf16 a_layout=row,col b_layout=row,col");
  check(
      "m=21 n=602 k=400 batch=3 ragged=m type=e4m3 b_type=e5m2 scale_type=f32 group_columns=1,128 b_layout=row,col "
      "gate=none,halves activation=gelu");
}

TEST_CASE("batches of small products, in many stacks") {
  const std::string every_layout = " a_layout=row,col b_layout=row,col out_layout=row,col";
  check("m=3 n=3 k=3 batch=700 type=f32,f16" + every_layout);
  check("m=9 n=16 k=1,18 batch=40 type=f32,f64" + every_layout);
  check("m=1,19 n=1,35 k=2 batch=60 type=f32,s8 b_layout=row,col");
  check("m=1,2 n=1,3 k=37 batch=150 type=f32,f64,u8 b_layout=col");
  check("m=5 n=7 k=6 batch=90 heads=1,3 type=f32 bias=f32 row_scale=true beta=1 activation=relu out_layout=row,col");
  check("m=4 n=6 k=5 batch=50 type=u8 a_zero=3 b_zero=200 lda=9 b_batch_stride=0,41 b_layout=row,col");
  // The heads are the columns of wider matrices, so they and the batch make no single run.
  check("m=4 n=4 k=4 batch=2,30 heads=3 type=f32,bf16 lda=12 a_head_stride=4 a_batch_stride=48");
}

TEST_CASE("every activation and output type") {
  const std::string shape = "m=5 n=300 k=20 ";
  check(shape + "type=f32,f64 activation=hswish,gelu,gelu_tanh,silu");
  check(shape + "type=f32,s8 out_type=f16,bf16,f32,s8,u8,s32 alpha=0.3 mask=false,true");
  check(shape + "type=f64 out_type=f32 c_type=f64 beta=2 row_scale=true");
  check(shape + "type=s8 c_type=u8 c_zero=100 beta=-2 out_zero=7 bias=s32 activation=relu mask=true");
}

const std::string every_form = " pass=fprop,dgrad,wgrad layout=nchw,nhwc out_layout=nchw,nhwc";

TEST_CASE("convolutions between layouts") {
  check("op=conv type=f32 n=2 c=34 k=38 groups=2 size=13,18 filter=3,4 pad=2,1 stride=2,3 dilation=2,1" + every_form);
  check("op=conv type=f16 n=2 c=3 k=40 size=30,31 filter=7 pad=3 stride=2 mode=cross,convolution" + every_form);
  check(
      "op=conv type=f32 n=3 c=5 k=9 size=6,7 filter=3 pad=1 stride=2 row_scale=true bias=f32 pass=fprop,dgrad"
      " layout=nchw,nhwc");
  check("op=conv type=f32 n=4 c=8 k=8 size=40,40 filter=1,3 pad=0,1 pass=wgrad layout=nchw,nhwc");
}

TEST_CASE("a dgrad with a large filter or stride, in many boxes") {
  const std::string dgrad = "op=conv pass=dgrad layout=nchw,nhwc ";
  check(dgrad + "type=f32,f64 n=1 c=1 k=270 size=600 filter=40 stride=12 pad=7");
  check(dgrad + "type=f32,s8 n=2 c=3 k=3 size=50,69 filter=16 stride=16 out_layout=nchw,nhwc");
  check(dgrad + "type=f32 n=1 c=1 k=1 size=130,140 filter=9,19 pad=4,2 mode=cross,convolution");
  check(dgrad + "type=bf16 n=2 c=4 k=6 groups=2 size=11,20,33 filter=3,2,4 stride=2,5,3 dilation=2,1,3 pad=1,7,0");
  check(dgrad + "type=f32 n=70 c=20 k=5 size=4,4 filter=4 bias=f32 row_scale=true beta=1 activation=relu");
  check(dgrad + "type=f32 n=1 c=2 k=3 size=150,140 filter=5 stride=70");  // more phases than `packed` takes
}

TEST_CASE("depthwise convolutions of many tasks") {
  check("op=dwconv type=f32 n=2 c=19 size=7,6,9 filter=3,2,4 pad=4,1,2 stride=2,1,1 dilation=2,1,1" + every_form);
  check("op=dwconv type=f16 n=1 c=32 size=5,9,8 filter=2,3,3 pad=1 stride=3,2,1 mode=convolution" + every_form);
  check("op=dwconv type=f32 n=2 c=70 size=19,17 filter=5,3 pad=2,1 stride=1,2" + every_form);
  check(
      "op=dwconv type=f32 pass=dgrad n=1 c=16 size=5,1121 filter=2,3 pad=0,9 stride=3,5 dilation=1,2 layout=nchw,nhwc");
  check("op=dwconv type=f32,s8 n=1 c=18 size=3,500 filter=2,9 pad=1,4" + every_form);
  check("op=dwconv type=f32 n=2 c=9 size=4,5 filter=3 pad=6 pad_end=300 mode=convolution" + every_form);
  check(
      "op=dwconv type=f32 n=3 c=20 size=9,8 filter=3 pad=1 stride=2 row_scale=true bias=f32 pass=fprop,dgrad"
      " layout=nchw,nhwc");
}

TEST_CASE("any other dwconv is served as a grouped convolution") {
  const std::string common = "op=dwconv type=f32 c=3 pass=fprop,dgrad,wgrad layout=nchw,nhwc ";
  check(common + "n=2 size=6,7 filter=3 pad=1 multiplier=3");
  check(common + "n=1 size=17,18,2 filter=17,17,1");
  check(common + "n=2 size=700 filter=3 dilation=300");
  check(common + "n=2 size=4,4 filter=3 alpha=0 beta=1");
  check("op=dwconv type=f32 c=3 pass=wgrad n=0 size=4,4 filter=3");
}

// Multiplies `values` by one on every kernel, and hands over the results.
template <class Out, class In, class Judge>
void convert(const std::string& types, In one, const std::vector<In>& values, Judge judge) {
  const Workload workload = Workload::open({types + " m=1 k=1 align=1 n=" + std::to_string(values.size())});
  for (const Contender& contender : every_kernel(*workload[0].problem).contenders) {
    std::vector<Out> results(values.size());
    contender.plan->run({.a = &one, .b = values.data(), .out = results.data()});
    size_t wrong = 0;
    for (size_t i = 0; i < values.size(); ++i) wrong += judge(values[i], &results[i]) ? 0 : 1;
    CHECK_MESSAGE(wrong == 0, contender.name.kernel, " on ", types);
  }
}

bool same(double left, double right) { return left == right || (std::isnan(left) && std::isnan(right)); }

TEST_CASE("every 16-bit float is read exactly, and floats round to the nearest of them") {
  std::vector<uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  for (const std::string name : {"f16", "bf16"}) {
    const Format& format = format_of(name == "f16" ? KREG_TYPE_F16 : KREG_TYPE_BF16);
    const auto value_of = [&](uint16_t bits) { return format.read(reinterpret_cast<const std::byte*>(&bits), 0); };
    convert<float>("out_type=f32 type=" + name, static_cast<uint16_t>(format.encode(1)), patterns,
                   [&](uint16_t bits, const float* got) { return same(*got, value_of(bits)); });

    // Each number, the tie between it and the next, and the floats on both sides of that tie.
    std::vector<float> floats{65519.996F, 65520, 1e38F, 3.4e38F, std::bit_cast<float>(0x7fffffff)};
    for (const uint16_t bits : patterns) {
      const auto tie = static_cast<float>((value_of(bits) + value_of(bits + 1)) / 2);
      floats.insert(floats.end(),
                    {static_cast<float>(value_of(bits)), tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
    }
    const double overflow = format.highest + std::ldexp(1, std::ilogb(format.highest) - format.precision);
    convert<uint16_t>("type=f32 out_type=" + name, 1.0F, floats, [&](float value, const uint16_t* got) {
      if (std::abs(value) >= overflow) return value_of(*got) == std::copysign(INFINITY, value);
      return same(value_of(*got), value_of(static_cast<uint16_t>(format.encode(value))));
    });
  }
}

TEST_CASE("an s32 output saturates, and takes a NaN as 0") {
  const std::vector<float> values{NAN, INFINITY, -INFINITY, 0x1p31F, -0x1p31F, 2147483520.0F, 8388607.5F, -2.5F};
  convert<int32_t>("type=f32 out_type=s32", 1.0F, values, [](float value, const int32_t* got) {
    return *got == (std::isnan(value) ? 0 : std::clamp<double>(std::rint(value), INT32_MIN, INT32_MAX));
  });
}

TEST_CASE("the largest products of bytes add up exactly, and wrap") {
  constexpr int64_t depth = 40001;
  const Workload workload = Workload::open({"type=u8 m=2 n=2 align=1 k=" + std::to_string(depth)});
  const std::vector<uint8_t> bytes(2 * depth, 255);
  for (const Contender& contender : every_kernel(*workload[0].problem).contenders) {
    std::vector<std::byte> workspace(contender.plan->workspace_bytes());
    std::vector<uint32_t> sums(4);
    contender.plan->run({.a = bytes.data(), .b = bytes.data(), .out = sums.data()},
                        {workspace.data(), workspace.size()});
    CHECK_MESSAGE(sums == std::vector<uint32_t>(4, static_cast<uint32_t>(depth * 255 * 255)), contender.name.kernel);
  }
}

// Without a sanitizer, the conformance suite does the same with guard zones, which then show more.
TEST_CASE("every kernel conforms under a sanitizer" * doctest::skip(dlsym(RTLD_DEFAULT, "__asan_init") == nullptr)) {
  Rig rig(test::built_plugins(), Device::cpu(), {.fence = Fence::allocation, .timeout_seconds = 300, .on_hang = {}});
  const std::vector<KernelInfo> kernels = kernels_to_check(rig.registry, rig.device, "cpu");
  REQUIRE_FALSE(kernels.empty());
  Checker checker(rig);
  Conformance result;
  for (const KernelInfo& kernel : kernels) {
    check_kernel(rig, checker, kernel, Thoroughness::full, result);
    for (const Breach& breach : result.breaches)
      FAIL_CHECK(breach.name.kernel, " on ", breach.problem, ": ", breach.what);
  }
}

}  // namespace
}  // namespace kreg::harness
