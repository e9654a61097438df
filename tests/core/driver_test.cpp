// The core's use of the CUDA driver, against a mock. A program of its own, as a process has one driver.
#include <array>
#include <kreg/communicator.hpp>

#include "mocked_driver.hpp"
#include "sandbox.hpp"

namespace kreg::test {
namespace {

constexpr Problem small_gemm{.m = 2, .n = 2, .k = 2};

struct alignas(4096) Page {};

// First, while the core has had no cause to start it.
TEST_CASE("listing and explaining do not start the driver") {
  const int inits = mock.inits;
  const Sandbox sandbox;
  sandbox.add_plugin("fake", gemm_on_gpu);
  const Registry registry = Registry::open({sandbox.folder()});
  CHECK_FALSE(registry.kernels().empty());
  CHECK(registry.explain(small_gemm, Device::find("sm_90")).status == KREG_OK);
  CHECK(Device::cpu().kind == KREG_DEVICE_CPU);
  CHECK(mock.inits == inits);
}

TEST_CASE("a GPU is described from its attributes") {
  const Device gpu = Device::cuda(1);
  CHECK(std::string(gpu.name) == "Mock 1");
  CHECK(gpu.ordinal == 1);
  CHECK(gpu.arch == 90);
  CHECK(gpu.clock_mhz == 1980);
  CHECK(gpu.shared_bytes_per_block == 232448);
  CHECK(gpu.memory_bytes_per_us == 3'352'320);
  CHECK(std::string(Device::find().name) == "Mock 0");
  CHECK(failure([] { Device::cuda(3); }, KREG_NO_DEVICE) == "there is no cuda:3; GPUs found: 3");
}

// A GPU is described only once, so no other case may use this one.
TEST_CASE("figures that the driver gives as 0 are those of a typical GPU") {
  mock.zero_attributes = {13, 36, 37, 38};  // both clocks, the bus's width and the L2 cache
  const Device gpu = Device::cuda(2);
  mock.zero_attributes.clear();
  const Device typical = Device::find("sm_90");
  CHECK(gpu.clock_mhz == typical.clock_mhz);
  CHECK(gpu.l2_bytes == typical.l2_bytes);
  CHECK(gpu.memory_bytes_per_us == typical.memory_bytes_per_us);
}

TEST_CASE("a GPU may act as an older architecture") {
  const Device turing = Device::find("cuda:1@sm_75");
  CHECK(turing.ordinal == 1);
  CHECK(turing.arch == 75);
  CHECK(turing.shared_bytes_per_block == 65536);
  CHECK(turing.threads_per_processor == 1024);
  CHECK(turing.processors == 132);
  CHECK_HOLDS(failure([] { Device::find("cuda:0@sm_100"); }), "cannot act as sm_100");
}

TEST_CASE("a plugin works in a context of its GPU, and the host's comes back") {
  MockContext hosts_on_0{0};
  MockContext hosts_on_1{1};
  const MockContext* expected = &mock.primaries[1];
  SUBCASE("the host has none") { mock.stack = {}; }
  SUBCASE("the host's is on another GPU") { mock.stack = {&hosts_on_0}; }
  SUBCASE("the host's is on this GPU") {
    mock.stack = {&hosts_on_1};
    expected = &hosts_on_1;
  }
  const std::vector<MockContext*> before = mock.stack;

  const Sandbox sandbox;
  Script& script = sandbox.add_plugin("fake", gemm_on_gpu);
  const auto check_state = [&](int capture_mode) {
    CHECK((!mock.stack.empty() && mock.stack.back() == expected));
    CHECK(mock.capture_mode == capture_mode);
  };
  script.on_plan = [&](const Problem&) { check_state(2); };
  script.on_run = [&](const Operands&) { check_state(0); };
  const Registry registry = sandbox.open();
  alignas(16) char memory[3][16]{};
  registry.plan(small_gemm, Device::cuda(1)).run({.a = memory[0], .b = memory[1], .out = memory[2]});
  CHECK(script.runs == 1);
  script.plan_status = KREG_DEVICE_ERROR;
  failure([&] { static_cast<void>(registry.plan(small_gemm, Device::cuda(1))); }, KREG_DEVICE_ERROR);

  CHECK((mock.stack == before));
  CHECK(mock.capture_mode == 0);
  CHECK(mock.retains == 1);
  CHECK(script.host->cuda_symbol("cuInit") != nullptr);
  CHECK(script.host->cuda_symbol("cuAbsent") == nullptr);
  mock.stack.clear();
}

TEST_CASE("memory that the GPU cannot reach is refused before the plugin runs") {
  static Page a, b, out, scratch, host;
  mock.unreachable = {&host};
  const Sandbox sandbox;
  Script& script = sandbox.add_plugin("fake", gemm_on_gpu);
  script.candidates[0].workspace_bytes = 16;
  const Plan plan = sandbox.open().plan(small_gemm, Device::cuda(1));
  const Workspace workspace{&scratch, 16};
  const Operands good{.a = &a, .b = &b, .c = &host, .out = &out};  // C is not used
  const Operands bad{.a = &a, .b = &host, .out = &out};

  CHECK_HOLDS(failure([&] { plan.run(bad, workspace); }), "b: is not memory that cuda:1 can reach");
  CHECK_HOLDS(failure([&] { plan.run(good, {&host, 16}); }), "workspace: is not memory");
  CHECK(script.runs == 0);
  CHECK(mock.stack.empty());

  INFO("the driver is asked once about memory that is good");
  plan.run(good, workspace);
  const int queries = mock.pointer_queries;
  plan.run(good, workspace);
  CHECK(mock.pointer_queries == queries);

  INFO("a graph's own memory may not be mapped yet, and passes only while it is captured");
  mock.capturing_stream = &mock;
  plan.run(bad, workspace, mock.capturing_stream);
  failure([&] { plan.run(bad, workspace); });

  INFO("some GPUs reach all of the host's memory");
  mock.uses_host_page_tables = 1;
  plan.run(bad, workspace);
  CHECK(script.runs == 4);
  mock.uses_host_page_tables = 0;
  mock.unreachable.clear();
}

TEST_CASE("weights are not prepared from or into memory that the GPU cannot reach") {
  static Page weights, prepared, host;
  mock.unreachable = {&host};
  const Sandbox sandbox;
  Script& script = sandbox.add_plugin("fake", gemm_on_gpu);
  script.candidates[0].w_format = 1;
  script.candidates[0].prepared_bytes = 16;
  const Plan plan = sandbox.open().plan(small_gemm, Device::cuda(1));

  CHECK_HOLDS(failure([&] { plan.prepare_weights(&host, {&prepared, 16}); }), "weights: is not memory that cuda:1");
  CHECK_HOLDS(failure([&] { plan.prepare_weights(&weights, {&host, 16}); }), "prepared: is not memory that cuda:1");
  CHECK(script.runs == 0);
  plan.prepare_weights(&weights, {&prepared, 16});
  CHECK(script.runs == 1);
  CHECK(mock.stack.empty());
  mock.unreachable.clear();
}

TEST_CASE("a group makes no call if one names memory that its GPU cannot reach") {
  static Page device, host;
  mock.unreachable = {&host};
  const Sandbox sandbox;
  Script& script = sandbox.add_plugin("fake", "operations = ['all_reduce']");
  script.communicates = true;
  script.keys = "op=all_reduce type=f32 ranks elements reduction=premulsum";
  const Registry registry = sandbox.open();
  const Device gpu = Device::cuda(1);
  const Communicator alone = Communicator::create(registry, Communicator::make_id(registry, gpu), 0, 1, gpu);
  const auto call = [&](const void* send, void* recv, kreg_bool scalar_on_device = 0) {
    return alone.own({.type = KREG_TYPE_F32,
                      .elements = 1,
                      .send = send,
                      .recv = recv,
                      .reduction = KREG_REDUCTION_PREMULSUM,
                      .scalar = &host,
                      .scalar_on_device = scalar_on_device});
  };
  const Call good = call(&device, &device);
  const auto refusal = [&](const Call& bad) { return failure([&] { communicate(std::vector{good, bad}); }); };

  CHECK_HOLDS(refusal(call(&host, &device)), "send: is not memory that cuda:1 can reach");
  CHECK_HOLDS(refusal(call(&device, &host)), "recv: is not memory");
  CHECK_HOLDS(refusal(call(&device, &device, 1)), "scalar: is not memory");
  CHECK(script.runs == 0);
  alone.run(good);
  CHECK(script.runs == 1);
  CHECK(mock.stack.empty());
  mock.unreachable.clear();
}

TEST_CASE("a stream of another GPU is refused, and one of any context on this GPU is not") {
  static Page a, b, out;
  MockContext green{1};
  char foreign = 0;
  std::array<char, 3> own{};
  mock.stream_contexts = {
      {&foreign, &mock.primaries[0]}, {&own[0], &mock.primaries[1]}, {&own[1], &green}, {&own[2], nullptr}};
  SUBCASE("the host has no context") { mock.stack = {}; }
  SUBCASE("the host is on the stream's GPU") { mock.stack = {&mock.primaries[0]}; }
  SUBCASE("the stream is being captured") { mock.capturing_stream = &foreign; }
  const std::vector<MockContext*> before = mock.stack;

  const Sandbox sandbox;
  Script& script = sandbox.add_plugin("fake", "operations = ['gemm', 'all_reduce']");
  script.communicates = true;
  script.keys = "op=gemm,all_reduce type=f16 m n k ranks elements";
  script.candidates[0].w_format = 1;
  script.candidates[0].prepared_bytes = 16;
  const Registry registry = sandbox.open();
  const Device gpu = Device::cuda(1);
  const Plan plan = registry.plan(small_gemm, gpu);
  const Communicator alone = Communicator::create(registry, Communicator::make_id(registry, gpu), 0, 1, gpu);
  const Operands operands{.a = &a, .b = &b, .out = &out};
  const std::array<std::function<void(void*)>, 4> calls{
      [&](void* stream) { plan.run(operands, {}, stream); },
      [&](void* stream) {
        plan.prepare_weights(&b, {&out, 16}, stream);
      },
      [&](void* stream) { registry.gemm(small_gemm, gpu, operands, {}, stream); },
      [&](void* stream) {
        alone.run({.type = KREG_TYPE_F16, .elements = 1, .send = &a, .recv = &out, .stream = stream});
      }};
  for (const auto& call : calls) {
    CHECK(failure([&] { call(&foreign); }) == "stream: belongs to another GPU than cuda:1");
    CHECK(script.runs == 0);
    for (char& stream : own) call(&stream);
    CHECK(script.runs.exchange(0) == 3);
    CHECK((mock.stack == before));
  }
  mock.stream_contexts.clear();
  mock.stack.clear();
  mock.capturing_stream = nullptr;
}

TEST_CASE("the column sums of no rows are cleared on the stream") {
  alignas(16) std::array<float, 4> sums{7, 7, 7, 7};
  char stream = 0;
  Sandbox().open().gemm(problem("m=0 n=3 k=2 column_sums=true"), Device::cuda(1), {.column_sums = sums.data()}, {},
                        &stream);
  CHECK(sums == std::array<float, 4>{0, 0, 0, 7});
  CHECK(mock.filled_on_stream == &stream);
  CHECK(mock.stack.empty());
}

TEST_CASE("a plugin with no code for this GPU is named, with the kernel to build") {
  const Sandbox sandbox;
  const Script& script = sandbox.add_plugin("ampere", gemm_on_gpu + std::string("architectures = ['sm_80']"));
  const Registry registry = sandbox.open();
  const std::string message =
      failure([&] { static_cast<void>(registry.plan(small_gemm, Device::cuda(0))); }, KREG_UNSUPPORTED);
  CHECK_HOLDS(message, "ampere: holds no code for sm_90, only for sm_80");
  CHECK_HOLDS(message, "ampere_kernel, is not in this build");
  CHECK(script.plans == 0);
}

}  // namespace
}  // namespace kreg::test
