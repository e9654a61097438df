#include "trial.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "harness/compare.hpp"

namespace kreg::test {

using harness::StagedOperand;

Trial::Trial(harness::Rig& rig, const Problem& problem)
    : rig_(rig), problem_(problem), workspace_(*rig.machine, harness::Side::device) {
  rig.stage.place(problem);
  operands = rig.stage.operands();
  for (const StagedOperand& operand : rig.stage) {
    if (!operand.is_output() && operand.tensor.bytes() != 0) set(operand.which, 1);
  }
}

// By doubling on the device, since some operands take gigabytes.
void Trial::set(kreg_operand operand, double value) {
  const StagedOperand& staged = rig_.stage[operand];
  const harness::Format& format = staged.tensor.format();
  std::array<std::byte, 256> pattern{};
  for (size_t slot = 0; slot < pattern.size() * 8 / format.bits; ++slot)
    format.store(pattern.data(), slot, format.encode(value));

  std::byte* data = staged.buffer.data();
  const size_t bytes = staged.tensor.bytes();
  staged.buffer.poison();
  rig_.machine->copy(data, pattern.data(), std::min(pattern.size(), bytes));
  for (size_t done = pattern.size(); done < bytes; done *= 2)
    rig_.machine->copy(data + done, data, std::min(done, bytes - done));
  rig_.machine->synchronize();
}

void Trial::set(kreg_operand operand, const Values& values) {
  const harness::Format& format = rig_.stage[operand].tensor.format();
  set_codes(operand, [&](At at) { return format.encode(values(at)); });
}

void Trial::set_codes(kreg_operand operand, const std::function<uint64_t(At)>& codes) {
  StagedOperand& staged = rig_.stage[operand];
  const harness::Format& format = staged.tensor.format();
  staged.buffer.prepare(staged.image);
  staged.tensor.for_each([&](At at, size_t slot) { format.store(staged.host_data(), slot, codes(at)); });
  staged.buffer.upload(staged.image);
  rig_.machine->synchronize();
}

void Trial::for_each_plan(const std::function<void(const Plan&, Workspace)>& body, Vendors vendors) {
  constexpr size_t large_output = size_t{1} << 20;  // too slow to judge for every kernel
  size_t plans = 0;
  for (const PluginInfo& plugin : rig_.registry.plugins(&rig_.device)) {
    if (problem_.plugin != nullptr && plugin.name != problem_.plugin) continue;
    if (vendors == Vendors::left_out && plugin.on_request && plugin.name != "reference") continue;
    Problem pinned = problem_;
    pinned.plugin = plugin.name.c_str();
    const bool all = !plugin.on_request && rig_.stage[KREG_OPERAND_OUT].tensor.count() < large_output;
    harness::Lineup lineup =
        line_up(rig_.registry, pinned, rig_.device, all ? harness::Field::all_kernels : harness::Field::choice);
    for (harness::Contender& contender : lineup.contenders) {
      INFO(contender.name.kernel, " variant=", contender.name.variant, " of ", plugin.name, " on ", to_words(problem_));
      rig_.attempt(contender, [&] {
        const size_t bytes = contender.plan->workspace_bytes();
        rig_.machine->fill(workspace_.reserve(bytes), std::byte{0xff}, bytes);
        rig_.stage.poison_outputs();
        body(*contender.plan, {workspace_.data(), bytes});
      });
      CHECK_MESSAGE(contender.failure.empty(), contender.failure);
      ++plans;
    }
  }
  CHECK_MESSAGE(plans > 0, "no plugin serves ", to_words(problem_));
}

void Trial::check_output(const Values& values) {
  StagedOperand& out = rig_.stage[KREG_OPERAND_OUT];
  const std::string trespass = out.buffer.trespass(out.image);
  CHECK_MESSAGE(trespass.empty(), trespass);
  out.buffer.download(out.image);
  rig_.machine->synchronize();

  const harness::Format& format = out.tensor.format();
  const std::byte* results = out.host_data();
  size_t wrong = 0;
  std::ostringstream first;
  out.tensor.for_each([&](At at, size_t slot) {
    const double got = format.read(results, slot);
    const double want = values(at);
    if ((std::isnan(want) ? !std::isfinite(got) : got == want) || wrong++ != 0) return;
    for (const int64_t coordinate : at) first << ' ' << coordinate;
    first << ": got " << std::to_string(got) << ", want " << std::to_string(want);
  });
  CHECK_MESSAGE(wrong == 0, "the first at", first.str());
}

void Trial::expect(const Values& values) {
  for_each_plan([&](const Plan& plan, Workspace workspace) {
    plan.run(operands, workspace, rig_.machine->stream());
    check_output(values);
  });
}

void Trial::expect(double value) {
  expect([value](At /*at*/) { return value; });
}

void Trial::expect_exactly(const Values& values) {
  StagedOperand& out = rig_.stage[KREG_OPERAND_OUT];
  const harness::Format& format = out.tensor.format();
  std::vector<std::byte> want(out.tensor.bytes());
  out.tensor.for_each([&](At at, size_t slot) { format.store(want.data(), slot, format.encode(values(at))); });

  const auto run = [&](const Plan& plan, Workspace workspace) {
    if (operands.c == operands.out) {
      rig_.machine->copy(out.buffer.data(), rig_.stage[KREG_OPERAND_C].buffer.data(), out.tensor.bytes());
    }
    plan.run(operands, workspace, rig_.machine->stream());
    out.buffer.download(out.image);
    rig_.machine->synchronize();
    const std::string finding = harness::compare(out.tensor, out.host_data(), want.data(), {});
    CHECK_MESSAGE(finding.empty(), finding);
  };
  for_each_plan(run, Vendors::left_out);
}

void for_each_trial(harness::Rig& rig, const std::string& words, const std::function<void(Trial&)>& body) {
  for (const Workload::Entry& entry : Workload::open({words})) {
    Trial trial(rig, *entry.problem);
    body(trial);
  }
}

}  // namespace kreg::test
