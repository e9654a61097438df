// Products that follow one another on a stream, and in graphs. On the CPU a graph is a plain call.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "trial.hpp"

namespace kreg::test {
namespace {

bool on_cpu(const harness::Rig& rig) { return rig.device.kind == KREG_DEVICE_CPU; }

ON_EACH_DEVICE("a split product is right on each of 100 replays over a dirty workspace") {
  for_each_trial(rig, "m=16 n=24 k=1024 type=f16,f32 split_k=4 split_mode=parallel,serial", [&](Trial& trial) {
    trial.for_each_plan([&](const Plan& plan, Workspace workspace) {
      const harness::Work replay =
          rig.machine->record([&] { plan.run(trial.operands, workspace, rig.machine->stream()); });
      for (int i = 0; i < 100; ++i) {
        // Every other replay meets what the last one left.
        if (i % 2 == 0)
          rig.machine->fill(static_cast<std::byte*>(workspace.data), static_cast<std::byte>(37 * i + 1),
                            workspace.bytes);
        rig.stage.poison_outputs();
        replay();
        trial.check_output([](At /*at*/) { return 1024; });
      }
    });
  });
}

// B moves every column one place on, so each product needs all of the last one's output.
ON_EACH_DEVICE("100 products back to back each see the last one's output") {
  const int64_t size = on_cpu(rig) ? 24 : 256;
  const std::string sizes = "m=" + std::to_string(size) + " n=" + std::to_string(size) + " k=" + std::to_string(size);
  const auto shifted = [size](int64_t places) {
    return [=](At at) { return static_cast<double>((at[1] + places) % size - at[0] % 7); };
  };
  for_each_trial(rig, sizes + " type=f16,f32", [&](Trial& trial) {
    trial.set(KREG_OPERAND_B, [&](At at) { return at[0] == (at[1] + 1) % size ? 1 : 0; });
    trial.for_each_plan([&](const Plan& plan, Workspace workspace) {
      const auto chain = [&](bool waiting) {
        Operands operands = trial.operands;
        for (int i = 0; i < 100; ++i) {
          operands.a = i % 2 == 0 ? trial.operands.out : trial.operands.a;
          operands.out = i % 2 == 0 ? const_cast<void*>(trial.operands.a) : trial.operands.out;
          plan.run(operands, workspace, rig.machine->stream());
          if (waiting) rig.machine->synchronize();
        }
      };
      const harness::Work waiting = [&] { chain(true); };
      const harness::Work streaming = [&] { chain(false); };
      for (const harness::Work& work : {waiting, streaming, rig.machine->record(streaming)}) {
        trial.set(KREG_OPERAND_OUT, shifted(0));
        work();
        trial.check_output(shifted(100));
      }
    });
  });
}

constexpr const char* first_call_variable = "KREG_TEST_FIRST_CALL";

// Skipped unless the case below starts it, in a process of its own.
TEST_CASE("first call" * doctest::test_suite("gpu") * doctest::skip()) {
  const char* words = std::getenv(first_call_variable);
  REQUIRE(words != nullptr);
  harness::Rig& rig = gpu_rig();
  for_each_trial(rig, words, [&](Trial& trial) {
    constexpr size_t workspace_bytes = size_t{64} << 20;
    harness::Block workspace(*rig.machine, harness::Side::device);
    workspace.reserve(workspace_bytes);
    const harness::Work replay = rig.machine->record([&] {
      Registry::open().run(trial.problem(), rig.device, trial.operands, {workspace.data(), workspace_bytes},
                           rig.machine->stream());
    });
    for (const double value : {1, 2}) {
      trial.set(KREG_OPERAND_A, value);
      rig.stage.poison_outputs();
      replay();
      trial.check_output([&](At /*at*/) { return 64 * value; });
    }
  });
}

int run_first_call(const std::string& words) {
  setenv(first_call_variable, words.c_str(), 1);
  std::array<std::string, 4> text{"/proc/self/exe", "--test-case=first call", "--no-skip", "--minimal"};
  const std::array<char*, 5> arguments{text[0].data(), text[1].data(), text[2].data(), text[3].data(), nullptr};
  pid_t child = 0;
  int status = -1;
  REQUIRE(posix_spawn(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0);
  waitpid(child, &status, 0);
  return status;
}

TEST_CASE("a process's first call may come during graph capture" * doctest::test_suite("gpu")) {
  const harness::Rig& rig = gpu_rig();
  size_t tried = 0;
  for (const PluginInfo& plugin : rig.registry.plugins(&rig.device)) {
    // Each sums 64 terms.
    for (const char* problem :
         {"m=128 n=128 k=64 type=f16", "op=conv n=2 c=64 k=64 size=8,8 filter=1 layout=nhwc type=f16",
          "op=dwconv n=2 c=8 size=16,16 filter=8 type=f16"}) {
      const std::string words = problem + (" plugin=" + plugin.name);
      if (rig.registry.explain(*Workload::open({words})[0].problem, rig.device).status != KREG_OK) continue;
      CHECK_MESSAGE(run_first_call(words) == 0, words);
      ++tried;
      break;
    }
  }
  CHECK(tried > 0);
}

}  // namespace
}  // namespace kreg::test
