#include "plans.hpp"

#include <array>
#include <tuple>

#include "dlpack.hpp"

namespace kreg::python {
namespace {

struct OwnedPlan {
  static constexpr const char* capsule_name = "kreg.plan";
  Plan plan;
};

}  // namespace

const Registry& registry() {
  // Never closed: a daemon thread may still be planning while the process exits.
  static const Registry* const opened = new Registry(Registry::open());
  return *opened;
}

PyObject* plan(PyObject* arguments) {
  const char* words = nullptr;
  const char* device = nullptr;
  parse(arguments, "ss", &words, &device);
  const Workload workload = Workload::open({words});
  if (workload.size() != 1) throw Error(KREG_INVALID, "a key that takes one value was given several");
  const Problem& problem = *workload[0].problem;

  auto owned = std::make_unique<OwnedPlan>(
      OwnedPlan{without_gil([&] { return registry().plan(problem, Device::find(device)); })});
  const auto workspace_bytes = static_cast<Py_ssize_t>(owned->plan.workspace_bytes());
  return Py_BuildValue("Nni", wrap(std::move(owned)), workspace_bytes, problem.out_type);
}

PyObject* run(PyObject* arguments) {
  PyObject* handle = nullptr;
  unsigned long long stream = 0;
  PyObject* workspace = nullptr;
  std::array<PyObject*, KREG_OPERAND_COLUMN_SUMS + 1> exports{};
  std::apply([&](auto&... each) { parse(arguments, "OKOOOOOOOOOO", &handle, &stream, &workspace, &each...); }, exports);

  const auto at = [&](kreg_operand operand) { return address_of(exports[operand]); };
  const Operands operands{.a = at(KREG_OPERAND_A),
                          .b = at(KREG_OPERAND_B),
                          .c = at(KREG_OPERAND_C),
                          .out = at(KREG_OPERAND_OUT),
                          .bias = at(KREG_OPERAND_BIAS),
                          .row_scale = static_cast<const float*>(at(KREG_OPERAND_ROW_SCALE)),
                          .col_scale = static_cast<const float*>(at(KREG_OPERAND_COL_SCALE)),
                          .mask = at(KREG_OPERAND_MASK),
                          .column_sums = at(KREG_OPERAND_COLUMN_SUMS)};
  const Plan& chosen = unwrap<OwnedPlan>(handle).plan;
  const Workspace scratch{address_of(workspace), chosen.workspace_bytes()};
  without_gil([&] { chosen.run(operands, scratch, reinterpret_cast<void*>(stream)); });
  return none();
}

}  // namespace kreg::python
