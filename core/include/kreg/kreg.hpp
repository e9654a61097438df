// The C++ API: ownership and exceptions over kreg.h, which documents each function. Its rules on threads and lifetimes
// hold here too. A class that owns a handle can be moved but not copied. `detail` is no part of the API.
#pragma once

#include <kreg/kreg.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kreg {
inline namespace v1 {

using Problem = kreg_problem;
using Operands = kreg_operands;
using Scalars = kreg_scalars;
using Candidate = kreg_candidate;
using RegistryOptions = kreg_registry_options;

// What every function here throws when its C counterpart fails.
class Error : public std::runtime_error {
 public:
  Error(kreg_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] kreg_status status() const { return status_; }

 private:
  kreg_status status_;
};

// Turns a failed call of the C API into an Error.
inline void check(kreg_status status) {
  if (status != KREG_OK) throw Error(status, kreg_last_error());
}

namespace detail {

template <auto close>
struct Closer {
  void operator()(auto* handle) const { close(handle); }
};

inline std::string text(const char* maybe_null) { return maybe_null != nullptr ? maybe_null : ""; }

inline const char* c_string(const std::string& string) {
  if (string.find('\0') != std::string::npos) {
    throw Error(KREG_INVALID, "a NUL follows \"" + text(string.c_str()) + "\"; no word, name or path may hold one");
  }
  return string.c_str();
}

inline std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size());
  for (const std::string& string : strings) pointers.push_back(c_string(string));
  return pointers;
}

}  // namespace detail

// ---- Problems ----

// Validates a problem and fills in every derived key.
inline Problem resolve(const Problem& problem) {
  Problem resolved;
  check(kreg_problem_resolve(&problem, &resolved));
  return resolved;
}

// The shortest `key=value` words that read back as this problem.
inline std::string to_words(const Problem& problem) {
  size_t length = 0;
  check(kreg_problem_to_words(&problem, nullptr, 0, &length));
  std::string words(length, '\0');
  check(kreg_problem_to_words(&problem, words.data(), length + 1, &length));
  return words;
}

// The bytes from an operand's pointer to the end of its last element; 0 for one that is not used.
inline size_t operand_bytes(const Problem& problem, kreg_operand operand) {
  size_t bytes = 0;
  check(kreg_problem_operand_bytes(&problem, operand, &bytes));
  return bytes;
}

// The type of an operand's elements; KREG_TYPE_NONE for one that the problem's keys do not call for.
inline kreg_type operand_type(const Problem& problem, kreg_operand operand) {
  kreg_type type = KREG_TYPE_NONE;
  check(kreg_problem_operand_type(&problem, operand, &type));
  return type;
}

// The operands that both the library and these headers know, by kreg_operand.
inline const std::vector<kreg_operand_info>& operand_table() {
  static const std::vector<kreg_operand_info> table = [] {
    std::vector<kreg_operand_info> known;
    while (const kreg_operand_info* info = kreg_operand_at(known.size())) {
      if (info->offset >= sizeof(Operands)) break;
      known.push_back(*info);
      known.back().struct_size = sizeof(kreg_operand_info);
    }
    return known;
  }();
  return table;
}

// Sets the pointer that an entry of operand_table() describes.
inline void set_operand(Operands& operands, const kreg_operand_info& operand, const void* data) {
  std::memcpy(reinterpret_cast<char*>(&operands) + operand.offset, static_cast<const void*>(&data), sizeof data);
}

// Problems from files and `key=value` words. The strings in its entries and problems live as long as it does.
class Workload {
 public:
  using Entry = kreg_workload_entry;

  static Workload open(const std::vector<std::string>& items) {
    kreg_workload* handle = nullptr;
    check(kreg_workload_open(detail::c_strings(items).data(), items.size(), &handle));
    return Workload(handle);
  }

  [[nodiscard]] size_t size() const { return entries_.size(); }
  [[nodiscard]] const Entry& operator[](size_t index) const { return entries_.at(index); }
  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }

 private:
  explicit Workload(kreg_workload* handle) : handle_(handle) {
    problems_.reserve(kreg_workload_size(handle));
    while (const Entry* entry = kreg_workload_at(handle, entries_.size())) {
      entries_.push_back({sizeof(Entry), entry->name, entry->count, &problems_.emplace_back(own_copy(entry->problem))});
    }
  }

  // The library's struct may be longer or shorter than that of these headers, and a host will copy ours.
  static Problem own_copy(const Problem* theirs) {
    Problem ours;
    std::memcpy(static_cast<void*>(&ours), theirs, std::min(theirs->struct_size, sizeof ours));
    ours.struct_size = sizeof ours;
    if (theirs->struct_size > sizeof ours && to_words(ours) != to_words(*theirs)) {
      throw Error(KREG_INVALID, to_words(*theirs) + ": uses a key that is newer than this program");
    }
    return ours;
  }

  std::unique_ptr<kreg_workload, detail::Closer<kreg_workload_close>> handle_;
  std::vector<Problem> problems_;
  std::vector<Entry> entries_;
};

// ---- Devices ----

struct Device : kreg_device {
  // "cpu", "cuda", "cuda:N", "sm_86" or "cuda:N@sm_75". Null gives a GPU if there is one, else the CPU.
  static Device find(const char* name = nullptr) {
    Device device;
    check(kreg_device_find(name, &device));
    return device;
  }
  static Device find(const std::string& name) { return find(detail::c_string(name)); }
  static Device cpu() { return find("cpu"); }
  static Device cuda(int ordinal = 0) { return find("cuda:" + std::to_string(ordinal)); }
};

// ---- Plans ----

// Scratch memory on the plan's device, aligned to 16 bytes. It needs no clearing.
struct Workspace {
  void* data = nullptr;
  size_t bytes = 0;
};

class Plan {
 public:
  // Takes ownership.
  explicit Plan(kreg_plan* handle) : handle_(handle) {}

  // On a GPU, enqueues on `stream`. On the CPU, returns when done.
  void run(const Operands& operands, Workspace workspace = {}, void* stream = nullptr) const {
    check(kreg_plan_run(handle(), &operands, workspace.data, workspace.bytes, stream));
  }

  // Copies the weights into candidate().prepared_bytes of `prepared`, and returns the `w_format` that names the copy.
  int64_t prepare_weights(const void* weights, Workspace prepared, void* stream = nullptr) const {
    check(kreg_plan_prepare_weights(handle(), weights, prepared.data, prepared.bytes, stream));
    return candidate().w_format;
  }

  [[nodiscard]] const Candidate& candidate() const { return *kreg_plan_candidate(handle()); }
  [[nodiscard]] std::string_view plugin() const { return kreg_plan_plugin(handle()); }
  [[nodiscard]] std::string_view kernel() const { return candidate().kernel; }
  [[nodiscard]] size_t workspace_bytes() const { return candidate().workspace_bytes; }
  [[nodiscard]] const kreg_plan* handle() const { return handle_.get(); }

 private:
  std::unique_ptr<kreg_plan, detail::Closer<kreg_plan_destroy>> handle_;
};

// ---- What a registry reports: the C structs of the same names, owning their strings ----

struct PluginInfo {
  std::string name;
  std::string manifest;
  std::string skipped;  // empty if it can serve
  bool on_request;
};

struct KernelInfo : kreg_kernel_info {  // its C strings are static data of the plugin, which stays mapped
  std::string plugin;
};

struct Verdict {
  std::string plugin;
  std::optional<Candidate> candidate;
  std::string variant_words;
  std::string declined;  // empty for a candidate that could be chosen
  bool tuned = false;
};

struct Explanation {
  kreg_status status;             // KREG_OK, and the first verdict is the choice; or KREG_UNSUPPORTED
  std::string message;            // why planning would fail
  std::vector<Verdict> verdicts;  // the candidates in order of choice, then what was declined
};

namespace detail {

inline PluginInfo owned(const kreg_plugin_info* info) {
  return {info->name, info->manifest, text(info->skipped), info->on_request != 0};
}

inline KernelInfo owned(const char* plugin, const kreg_kernel_info* info) { return {*info, plugin}; }

inline Verdict owned(const kreg_verdict* verdict) {
  return {verdict->plugin, verdict->candidate != nullptr ? std::optional(*verdict->candidate) : std::nullopt,
          text(verdict->variant_words), text(verdict->declined), verdict->tuned != 0};
}

// Gathers what a C visitor is shown, and holds back any exception until the C call has returned.
template <class Item>
class Collector {
 public:
  template <class... Shown>
  static void visit(void* context, const Shown*... shown) noexcept {
    auto& self = *static_cast<Collector*>(context);
    try {
      self.items_.push_back(owned(shown...));
    } catch (...) {
      self.failure_ = std::current_exception();
    }
  }

  std::vector<Item> take() {
    if (failure_) std::rethrow_exception(failure_);
    return std::move(items_);
  }

 private:
  std::vector<Item> items_;
  std::exception_ptr failure_;
};

}  // namespace detail

// ---- The registry ----

class Registry {
 public:
  // `paths` are searched before KREG_PATH and the core's own folder. They take the place of those in `options`.
  static Registry open(const std::vector<std::string>& paths = {}, RegistryOptions options = {}) {
    const std::vector<const char*> pointers = detail::c_strings(paths);
    options.paths = pointers.data();
    options.path_count = pointers.size();
    kreg_registry* handle = nullptr;
    check(kreg_registry_open(&options, &handle));
    return Registry(handle);
  }

  // Takes ownership.
  explicit Registry(kreg_registry* handle) : handle_(handle) {}

  // Validates, chooses and finishes all loading. The plan outlives the registry.
  [[nodiscard]] Plan plan(const Problem& problem, const kreg_device& device) const {
    kreg_plan* plan = nullptr;
    check(kreg_plan_create(handle(), &problem, &device, &plan));
    return Plan(plan);
  }

  // These three plan through the registry's cache, then run. `align` and `max_workspace` come from what is passed.
  void run(const Problem& problem, const kreg_device& device, const Operands& operands, Workspace workspace = {},
           void* stream = nullptr) const {
    check(kreg_registry_run(handle(), &problem, &device, &operands, workspace.data, workspace.bytes, stream));
  }
  void gemm(Problem problem, const kreg_device& device, const Operands& operands, Workspace workspace = {},
            void* stream = nullptr) const {
    problem.op = KREG_OP_GEMM;
    run(problem, device, operands, workspace, stream);
  }
  void conv(Problem problem, const kreg_device& device, const Operands& operands, Workspace workspace = {},
            void* stream = nullptr) const {
    if (problem.op != KREG_OP_DWCONV) problem.op = KREG_OP_CONV;
    run(problem, device, operands, workspace, stream);
  }

  // Throws for a bad problem, but not for one that nothing serves.
  [[nodiscard]] Explanation explain(const Problem& problem, const kreg_device& device) const {
    detail::Collector<Verdict> verdicts;
    const kreg_status status =
        kreg_registry_explain(handle(), &problem, &device, verdicts.visit<kreg_verdict>, &verdicts);
    if (status != KREG_UNSUPPORTED) check(status);
    return {status, status == KREG_OK ? "" : kreg_last_error(), verdicts.take()};
  }

  // With a device, a plugin that has no code for it counts as skipped.
  [[nodiscard]] std::vector<PluginInfo> plugins(const kreg_device* device = nullptr) const {
    detail::Collector<PluginInfo> plugins;
    check(kreg_registry_visit_plugins(handle(), device, plugins.visit<kreg_plugin_info>, &plugins));
    return plugins.take();
  }

  // Of every plugin that loads, those that were not built too.
  [[nodiscard]] std::vector<KernelInfo> kernels() const {
    detail::Collector<KernelInfo> kernels;
    check(kreg_registry_visit_kernels(handle(), kernels.visit<char, kreg_kernel_info>, &kernels));
    return kernels.take();
  }

  // The folders searched, in order.
  [[nodiscard]] std::vector<std::string> paths() const {
    std::vector<std::string> paths;
    while (const char* path = kreg_registry_path(handle(), paths.size())) paths.emplace_back(path);
    return paths;
  }

  [[nodiscard]] kreg_registry* handle() const { return handle_.get(); }

 private:
  std::unique_ptr<kreg_registry, detail::Closer<kreg_registry_close>> handle_;
};

}  // namespace v1
}  // namespace kreg
