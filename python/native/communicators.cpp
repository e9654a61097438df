#include "communicators.hpp"

#include <cstring>
#include <kreg/communicator.hpp>

#include "dlpack.hpp"
#include "plans.hpp"

namespace kreg::python {
namespace {

class Rank {
 public:
  static constexpr const char* capsule_name = "kreg.rank";

  explicit Rank(Communicator communicator) : communicator_(std::move(communicator)) {}

  // Destruction waits for enqueued calls, whose peers may be other Python threads.
  ~Rank() {
    without_gil([&] { communicator_.reset(); });
  }

  const Communicator* operator->() const { return &*communicator_; }

 private:
  std::optional<Communicator> communicator_;
};

PyObject* to_python(Communicator communicator) { return wrap(std::make_unique<Rank>(std::move(communicator))); }

const Rank& only_rank(PyObject* arguments) {
  PyObject* handle = nullptr;
  parse(arguments, "O", &handle);
  return unwrap<Rank>(handle);
}

CommunicatorId read_id(PyObject* bytes) {
  CommunicatorId id{};
  if (PyBytes_Size(bytes) != sizeof id) throw Error(KREG_INVALID, "id: is not a result of Communicator.new_id");
  std::memcpy(&id, PyBytes_AsString(bytes), sizeof id);
  return id;
}

Call read_call(PyObject* fields) {
  Call call;
  PyObject* handle = nullptr;
  PyObject* send = nullptr;
  PyObject* recv = nullptr;
  PyObject* scalar = nullptr;
  long long elements = 0;
  unsigned long long stream = 0;
  parse(fields, "OiiLKOOiiiiOp", &handle, &call.op, &call.type, &elements, &stream, &send, &recv, &call.reduction,
        &call.root, &call.to, &call.from, &scalar, &call.scalar_on_device);
  call.elements = elements;
  call.stream = reinterpret_cast<void*>(stream);
  call.send = address_of(send);
  call.recv = address_of(recv);
  call.scalar = address_of(scalar);
  return unwrap<Rank>(handle)->own(call);
}

}  // namespace

PyObject* new_id(PyObject* arguments) {
  const char* device = nullptr;
  const char* plugin = nullptr;
  parse(arguments, "sz", &device, &plugin);
  const CommunicatorId id = Communicator::make_id(registry(), Device::find(device), plugin);
  return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(&id), sizeof id);
}

PyObject* join(PyObject* arguments) {
  PyObject* id_bytes = nullptr;
  int rank = 0;
  int size = 0;
  const char* device = nullptr;
  CommunicatorOptions options;
  parse(arguments, "Siisd", &id_bytes, &rank, &size, &device, &options.timeout_seconds);
  const CommunicatorId id = read_id(id_bytes);
  return to_python(
      without_gil([&] { return Communicator::create(registry(), id, rank, size, Device::find(device), options); }));
}

PyObject* join_all(PyObject* arguments) {
  PyObject* id_bytes = nullptr;
  PyObject* names = nullptr;
  CommunicatorOptions options;
  parse(arguments, "SO!d", &id_bytes, &PyTuple_Type, &names, &options.timeout_seconds);
  const CommunicatorId id = read_id(id_bytes);
  std::vector<Device> devices;
  for (Py_ssize_t i = 0; i < PyTuple_Size(names); ++i) {
    devices.push_back(Device::find(checked(PyUnicode_AsUTF8AndSize(PyTuple_GetItem(names, i), nullptr))));
  }
  auto ranks = without_gil([&] { return Communicator::create_all(registry(), id, devices, options); });
  Reference handles(checked(PyTuple_New(std::ssize(ranks))));
  for (Py_ssize_t i = 0; i < std::ssize(ranks); ++i) PyTuple_SetItem(handles.get(), i, to_python(std::move(ranks[i])));
  return handles.release();
}

PyObject* check_status(PyObject* arguments) {
  only_rank(arguments)->check_status();
  return none();
}

PyObject* abort_all(PyObject* arguments) {
  only_rank(arguments)->abort();
  return none();
}

PyObject* register_buffer(PyObject* arguments) {
  PyObject* handle = nullptr;
  PyObject* buffer = nullptr;
  Py_ssize_t bytes = 0;
  parse(arguments, "OOn", &handle, &buffer, &bytes);
  without_gil([&rank = unwrap<Rank>(handle), at = address_of(buffer), bytes] { rank->register_buffer(at, bytes); });
  return none();
}

PyObject* deregister_buffer(PyObject* arguments) {
  PyObject* handle = nullptr;
  PyObject* buffer = nullptr;
  parse(arguments, "OO", &handle, &buffer);
  without_gil([&rank = unwrap<Rank>(handle), at = address_of(buffer)] { rank->deregister_buffer(at); });
  return none();
}

PyObject* communicate_group(PyObject* calls) {
  std::vector<Call> group;
  for (Py_ssize_t i = 0; i < PyTuple_Size(calls); ++i) group.push_back(read_call(PyTuple_GetItem(calls, i)));
  without_gil([&] { communicate(group); });
  return none();
}

}  // namespace kreg::python
