#include "plans.hpp"

#include <array>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "dlpack.hpp"

namespace kreg::python {
namespace {

struct OpenRegistry {
  std::string record = detail::text(secure_getenv("KREG_RECORD"));
  Registry registry = Registry::open({}, {.record = record.c_str()});
};

const OpenRegistry& opened() {
  // Never closed: a daemon thread may still be planning while the process exits.
  static const auto* const instance = new OpenRegistry;
  return *instance;
}

// A record counts plans made, but here one plan serves many calls. So each call after the first plans once more.
class CallCounter {
 public:
  CallCounter(Workload problem, const Device& device) : problem_(std::move(problem)), device_(device) {}

  void count() {
    if (std::exchange(is_first_, false)) return;
    without_gil([&] { static_cast<void>(registry().plan(*problem_[0].problem, device_)); });
  }

 private:
  Workload problem_;
  Device device_;
  bool is_first_ = true;  // the GIL guards it
};

struct OwnedPlan {
  static constexpr const char* capsule_name = "kreg.plan";
  Plan plan;
  std::unique_ptr<CallCounter> counter{};  // null unless recording
};

}  // namespace

const Registry& registry() { return opened().registry; }

PyObject* plan(PyObject* arguments) {
  const char* words = nullptr;
  const char* device_name = nullptr;
  parse(arguments, "ss", &words, &device_name);
  Workload workload = Workload::open({words});
  if (workload.size() != 1) throw Error(KREG_INVALID, "a key that takes one value was given several");
  const Problem& problem = *workload[0].problem;
  const kreg_type out_type = problem.out_type;

  const Device device = without_gil([&] { return Device::find(device_name); });
  auto owned = std::make_unique<OwnedPlan>(OwnedPlan{without_gil([&] { return registry().plan(problem, device); })});
  if (!opened().record.empty()) owned->counter = std::make_unique<CallCounter>(std::move(workload), device);
  const auto workspace_bytes = static_cast<Py_ssize_t>(owned->plan.workspace_bytes());
  return Py_BuildValue("Nni", wrap(std::move(owned)), workspace_bytes, out_type);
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
  const OwnedPlan& owned = unwrap<OwnedPlan>(handle);
  if (owned.counter) owned.counter->count();
  const Plan& chosen = owned.plan;
  const Workspace scratch{address_of(workspace), chosen.workspace_bytes()};
  without_gil([&] { chosen.run(operands, scratch, reinterpret_cast<void*>(stream)); });
  return none();
}

}  // namespace kreg::python
