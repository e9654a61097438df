// Products that get only a part of the GPU: beside a foreign kernel, and in a green context.
#include <array>
#include <atomic>

#include "harness/cuda_driver.hpp"
#include "trial.hpp"

namespace kreg::test {
namespace {

using harness::cuda::Function;
using harness::cuda::Handle;

// Each block counts itself in, and stays until it is released or five seconds have passed.
constexpr const char* holder_ptx = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry hold(.param .u64 flags) {
  .reg .u64 base, now, end;
  .reg .u32 released;
  .reg .pred stays;
  ld.param.u64 base, [flags];
  mov.u32 released, %ctaid.x;
  mad.wide.u32 now, released, 4, base;
  st.volatile.global.u32 [now + 8], 1;
  mov.u64 end, %globaltimer;
  add.u64 end, end, 5000000000;
wait:
  ld.volatile.global.u32 released, [base];
  mov.u64 now, %globaltimer;
  setp.eq.u32 stays, released, 0;
  setp.lt.and.u64 stays, now, end, stays;
  @stays bra wait;
  st.volatile.global.u32 [base + 4], 1;
})";

// A foreign kernel whose blocks take the shared memory of all SMs but one, for as long as this lives.
class Holder {
 public:
  explicit Holder(harness::Rig& rig)
      : blocks_(rig.device.processors - 1), memory_(rig.machine->allocate(harness::Side::host, (2 + blocks_) * 4)) {
    const harness::cuda::Driver& driver = harness::cuda::driver();
    constexpr int max_dynamic_shared_bytes = 8;
    Handle kernel = nullptr;
    driver.load_module(&module_, holder_ptx);
    driver.find_kernel(&kernel, module_, "hold");
    Function<Handle, int, int>("cuFuncSetAttribute")(kernel, max_dynamic_shared_bytes,
                                                     rig.device.shared_bytes_per_block);
    driver.create_stream(&stream_, harness::cuda::stream_non_blocking);
    for (unsigned i = 0; i < 2 + blocks_; ++i) flag(i) = 0;
    void* flags = memory_.get();
    void* argument = &flags;
    driver.launch(kernel, blocks_, 1, 1, 1, 1, 1, rig.device.shared_bytes_per_block, stream_, &argument, nullptr);
    for (unsigned block = 0; block < blocks_; ++block) {
      while (flag(2 + block) == 0) continue;
    }
  }
  Holder(const Holder&) = delete;
  Holder& operator=(const Holder&) = delete;

  ~Holder() {
    const harness::cuda::Driver& driver = harness::cuda::driver();
    flag(0) = 1;
    driver.synchronize_stream.unchecked(stream_);
    driver.destroy_stream.unchecked(stream_);
    driver.unload_module.unchecked(module_);
  }

  [[nodiscard]] bool has_left() const { return flag(1) != 0; }

 private:
  [[nodiscard]] std::atomic_ref<uint32_t> flag(unsigned index) const {
    return std::atomic_ref(reinterpret_cast<uint32_t*>(memory_.get())[index]);
  }

  unsigned blocks_;
  harness::Memory memory_;
  Handle module_ = nullptr, stream_ = nullptr;
};

// A stream on eight SMs that were picked with no regard for clusters.
class GreenStream {
 public:
  explicit GreenStream(int device) {
    struct alignas(8) Resource {
      std::array<std::byte, 512> opaque{};
    };
    constexpr unsigned sm_resource = 1, ignore_coscheduling = 1, default_stream = 1;
    Resource whole, part, rest;
    unsigned parts = 1;
    Handle description = nullptr;
    Function<int, Resource*, unsigned>("cuDeviceGetDevResource")(device, &whole, sm_resource);
    Function<Resource*, unsigned*, Resource*, Resource*, unsigned, unsigned>("cuDevSmResourceSplitByCount")(
        &part, &parts, &whole, &rest, ignore_coscheduling, 8);
    Function<Handle*, Resource*, unsigned>("cuDevResourceGenerateDesc")(&description, &part, 1);
    Function<Handle*, Handle, int, unsigned>("cuGreenCtxCreate")(&context_, description, device, default_stream);
    Function<Handle*, Handle, unsigned, int>("cuGreenCtxStreamCreate")(&stream_, context_,
                                                                       harness::cuda::stream_non_blocking, 0);
  }
  GreenStream(const GreenStream&) = delete;
  GreenStream& operator=(const GreenStream&) = delete;

  ~GreenStream() {
    harness::cuda::driver().destroy_stream.unchecked(stream_);
    Function<Handle>("cuGreenCtxDestroy").unchecked(context_);
  }

  [[nodiscard]] Handle get() const { return stream_; }

 private:
  Handle context_ = nullptr, stream_ = nullptr;
};

// Rows and columns differ, so a tile that lands in another's place shows.
void set_marked_inputs(Trial& trial) {
  trial.set(KREG_OPERAND_A, [](At at) { return at[1] % 64 == 0 ? static_cast<double>(at[0] % 3) : 0; });
  trial.set(KREG_OPERAND_B, [](At at) { return static_cast<double>(at[1] % 5 - 2); });
}

void check_marked_output(Trial& trial) {
  const int64_t terms = trial.problem().k / 64;
  trial.check_output([&](At at) { return static_cast<double>(terms * (at[0] % 3) * (at[1] % 5 - 2)); });
}

TEST_SUITE("gpu") {
  TEST_CASE("split sums are finished on the one SM that a foreign kernel leaves") {
    harness::Rig& rig = gpu_rig();
    std::vector<std::string> problems{
        "type=f32 m=1024 n=1024 k=512 split_k=4 split_mode=serial plugin=gemm_simt",
        "type=bf16 m=1024 n=1024 k=4096 split_k=4 split_mode=serial plugin=gemm_tensorop"};
    if (rig.device.arch == 90) {
      for (const char* sizes : {"m=512 n=2048", "m=2176 n=2304"}) {
        problems.push_back(std::string(sizes) +
                           " k=4096 type=bf16 kernel=*_wgmma_*_128x256x64_* variant=130 plugin=gemm_tensorop");
      }
    }
    for (const std::string& words : problems) {
      for_each_trial(rig, words + " b_layout=col", [&](Trial& trial) {
        set_marked_inputs(trial);
        trial.for_each_plan([&](const Plan& plan, Workspace workspace) {
          // The driver's first memset loads a kernel, which waits for the whole GPU.
          plan.run(trial.operands, workspace, rig.machine->stream());
          rig.stage.poison_outputs();
          rig.machine->synchronize();
          {
            const Holder holder(rig);
            plan.run(trial.operands, workspace, rig.machine->stream());
            rig.machine->synchronize();
            CHECK_FALSE(holder.has_left());
          }
          check_marked_output(trial);
        });
      });
    }
  }

  TEST_CASE("a plan for the whole GPU runs, and is captured, on a partition too small for its clusters") {
    harness::Rig& rig = gpu_rig();
    const harness::cuda::Driver& driver = harness::cuda::driver();
    const GreenStream stream(rig.device.ordinal);
    for_each_trial(rig, "type=bf16 m=16,128 n=512 k=4096 b_layout=col plugin=gemm_tensorop", [&](Trial& trial) {
      set_marked_inputs(trial);
      trial.for_each_plan([&](const Plan& plan, Workspace workspace) {
        rig.machine->synchronize();
        plan.run(trial.operands, workspace, stream.get());
        driver.synchronize_stream(stream.get());
        check_marked_output(trial);

        Handle graph = nullptr;
        Handle executable = nullptr;
        rig.stage.poison_outputs();
        rig.machine->synchronize();
        driver.begin_capture(stream.get(), harness::cuda::capture_mode_global);
        plan.run(trial.operands, workspace, stream.get());
        driver.end_capture(stream.get(), &graph);
        driver.instantiate(&executable, graph, 0);
        driver.launch_graph(executable, stream.get());
        driver.synchronize_stream(stream.get());
        driver.destroy_executable(executable);
        driver.destroy_graph(graph);
        check_marked_output(trial);
      });
    });
  }
}

}  // namespace
}  // namespace kreg::test
