#include "run.hpp"

#include <random>

#include "harness/stage.hpp"

namespace kreg::test {

const Registry& registry() {
  static const Registry shared = Registry::open();
  return shared;
}

std::vector<Problem> problems_of(const std::string& words) {
  std::vector<Problem> problems;
  for (const Workload::Entry& entry : Workload::open({words})) {
    problems.emplace_back(*entry.problem).plugin = "reference";
  }
  return problems;
}

Oracle::Oracle(const char* device) : device_(Device::find(device)), machine_(harness::Machine::open(device_)) {}

Outputs Oracle::run(const std::string& words, const Inputs& inputs) const {
  const std::vector<Problem> problems = problems_of(words);
  REQUIRE(problems.size() == 1);
  return run(problems.front(), inputs);
}

Outputs Oracle::run(const Problem& problem, const Inputs& inputs) const {
  INFO(to_words(problem));
  std::vector<harness::Memory> memory;
  const auto allocate = [&](size_t bytes) -> std::byte* {
    if (bytes == 0) return nullptr;
    std::byte* data = memory.emplace_back(machine_->allocate(harness::Side::device, bytes)).get();
    machine_->fill(data, std::byte{0}, bytes);
    return data;
  };

  std::vector given{&inputs.a,    &inputs.b,         &inputs.c,         &inputs.out,
                    &inputs.bias, &inputs.row_scale, &inputs.col_scale, &inputs.mask};
  given.resize(operand_table().size());
  for (const auto& [operand, bytes] : inputs.later) given[operand] = &bytes;
  std::vector<std::byte*> pointers(operand_table().size());
  Operands operands;
  for (size_t operand = 0; operand < pointers.size(); ++operand) {
    const size_t bytes = operand_bytes(problem, static_cast<kreg_operand>(operand));
    if (operand_table()[operand].shape == KREG_SHAPE_SCALAR) continue;
    pointers[operand] = allocate(bytes);
    set_operand(operands, operand_table()[operand], pointers[operand]);
    if (given[operand] == nullptr || given[operand]->bytes.empty()) continue;
    CAPTURE(operand);
    REQUIRE(given[operand]->bytes.size() == bytes);
    machine_->copy(pointers[operand], given[operand]->bytes.data(), bytes);
  }
  for (const auto& [operand, number] : inputs.device_scalars) {
    REQUIRE(number.bytes.size() == operand_bytes(problem, operand));
    std::byte* data = allocate(number.bytes.size());
    machine_->copy(data, number.bytes.data(), number.bytes.size());
    set_operand(operands, operand_table()[operand], data);
  }
  if (inputs.in_place) operands.c = operands.out;
  operands.scalars = inputs.scalars;

  const Plan plan = registry().plan(problem, device_);
  plan.run(operands, {allocate(plan.workspace_bytes()), plan.workspace_bytes()}, machine_->stream());

  const auto download = [&](kreg_operand operand) {
    Bytes result;
    result.bytes.resize(operand_bytes(problem, operand));
    if (!result.bytes.empty()) machine_->copy(result.bytes.data(), pointers[operand], result.bytes.size());
    machine_->synchronize();
    return result;
  };
  return {download(KREG_OPERAND_OUT), download(KREG_OPERAND_COLUMN_SUMS), download(KREG_OPERAND_PRE_ACTIVATION)};
}

F32 scattered_values(size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  F32 values(count);
  for (float& value : values) value = static_cast<float>(random() % 15) - 7;
  return values;
}

}  // namespace kreg::test
