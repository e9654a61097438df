#include "plans.hpp"

#include <cstdlib>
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

PyObject* operands(PyObject* /*arguments*/) {
  Reference rows(checked(PyTuple_New(std::ssize(operand_table()))));
  Py_ssize_t index = 0;
  for (const kreg_operand_info& operand : operand_table()) {
    PyTuple_SetItem(rows.get(), index++, checked(Py_BuildValue("sii", operand.name, operand.shape, operand.written)));
  }
  return rows.release();
}

PyObject* plan(PyObject* arguments) {
  const char* words = nullptr;
  const char* device_name = nullptr;
  parse(arguments, "ss", &words, &device_name);
  Workload workload = Workload::open({words});
  if (workload.size() != 1) throw Error(KREG_INVALID, "a key that takes one value was given several");
  const Problem& problem = *workload[0].problem;
  const Reference types(checked(PyTuple_New(std::ssize(operand_table()))));
  for (Py_ssize_t i = 0; i < std::ssize(operand_table()); ++i) {
    PyTuple_SetItem(types.get(), i, checked(PyLong_FromLong(operand_type(problem, static_cast<kreg_operand>(i)))));
  }

  const Device device = without_gil([&] { return Device::find(device_name); });
  auto owned = std::make_unique<OwnedPlan>(OwnedPlan{without_gil([&] { return registry().plan(problem, device); })});
  if (!opened().record.empty()) owned->counter = std::make_unique<CallCounter>(std::move(workload), device);
  const auto workspace_bytes = static_cast<Py_ssize_t>(owned->plan.workspace_bytes());
  return Py_BuildValue("NnO", wrap(std::move(owned)), workspace_bytes, types.get());
}

PyObject* run(PyObject* arguments) {
  constexpr Py_ssize_t first_operand = 3;
  const Py_ssize_t count = PyTuple_Size(arguments) - first_operand;
  if (count < 0 || count > std::ssize(operand_table())) throw Error(KREG_INVALID, "run: wrong number of arguments");
  const OwnedPlan& owned = unwrap<OwnedPlan>(PyTuple_GetItem(arguments, 0));
  void* const stream = PyLong_AsVoidPtr(PyTuple_GetItem(arguments, 1));
  if (PyErr_Occurred() != nullptr) throw PythonError();
  PyObject* const workspace = PyTuple_GetItem(arguments, 2);

  Operands operands;
  for (Py_ssize_t i = 0; i < count; ++i) {
    set_operand(operands, operand_table()[i], address_of(PyTuple_GetItem(arguments, first_operand + i)));
  }
  if (owned.counter) owned.counter->count();
  const Plan& chosen = owned.plan;
  const Workspace scratch{address_of(workspace), chosen.workspace_bytes()};
  without_gil([&] { chosen.run(operands, scratch, stream); });
  return none();
}

}  // namespace kreg::python
