// kreg.h and workload.h: checks what a host passes, and lets no exception out.
#include <kreg/kreg.h>
#include <kreg/workload.h>

#include <cstdio>

#include "src/device.hpp"
#include "src/handles.hpp"
#include "src/ops/product.hpp"
#include "src/text/workload.hpp"

using namespace kreg::core;

struct kreg_workload : Workload {
  using Workload::Workload;
};
struct kreg_plan : Plan {
  using Plan::Plan;
};

namespace {

constexpr auto operand_infos = [] {
  std::array<kreg_operand_info, operand_count> infos{};
  for (const Operand& operand : product::operands) {
    infos[operand.id] = {sizeof(kreg_operand_info), operand.pointer.name, operand.pointer.offset, operand.shape,
                         operand.access == Operand::Access::output ? 1 : 0};
  }
  return infos;
}();

void check_operand(kreg_operand operand) {
  if (static_cast<size_t>(operand) >= operand_count) {
    fail(KREG_INVALID, "operand: ", static_cast<int>(operand), " is not a kreg_operand");
  }
}

}  // namespace

const char* kreg_last_error(void) { return last_error(); }
const char* kreg_version(void) { return KREG_VERSION; }

void kreg_problem_init(kreg_problem* problem, size_t struct_size) { set_defaults(problem, struct_size); }
void kreg_scalars_init(kreg_scalars* scalars, size_t struct_size) { set_defaults(scalars, struct_size); }

kreg_status kreg_problem_resolve(const kreg_problem* problem, kreg_problem* resolved) {
  return guarded([&] {
    const Resolved result = resolve(read_struct(problem, "problem"));
    write_struct(result.problem, &required(resolved, "resolved"), problem->struct_size);
  });
}

kreg_status kreg_problem_to_words(const kreg_problem* problem, char* words, size_t capacity, size_t* length) {
  return guarded([&] {
    const std::string text = format_problem(resolve(read_struct(problem, "problem")));
    if (capacity != 0) std::snprintf(&required(words, "words"), capacity, "%s", text.c_str());
    if (length != nullptr) *length = text.size();
  });
}

kreg_status kreg_problem_operand_bytes(const kreg_problem* problem, kreg_operand operand, size_t* bytes) {
  return guarded([&] {
    check_operand(operand);
    required(bytes, "bytes") = resolve(read_struct(problem, "problem")).footprints[operand].bytes;
  });
}

kreg_status kreg_problem_operand_type(const kreg_problem* problem, kreg_operand operand, kreg_type* type) {
  return guarded([&] {
    check_operand(operand);
    const Resolved resolved = resolve(read_struct(problem, "problem"));
    required(type, "type") = KREG_TYPE_NONE;
    for (const Operand& row : resolved.operation->operands) {
      if (row.id == operand && row.is_used(resolved.problem)) *type = row.type(resolved.problem);
    }
  });
}

const kreg_operand_info* kreg_operand_at(size_t index) {
  return index < operand_infos.size() ? &operand_infos[index] : nullptr;
}

kreg_status kreg_workload_open(const char* const* items, size_t item_count, kreg_workload** workload) {
  return kreg_workload_select(items, item_count, nullptr, workload);
}

kreg_status kreg_workload_select(const char* const* items, size_t item_count, const kreg_workload_options* options,
                                 kreg_workload** workload) {
  return guarded([&] {
    kreg_workload*& result = cleared(workload, "workload");
    result = new kreg_workload(strings_of(items, item_count, "items"),
                               options != nullptr ? read_struct(options, "options") : kreg_workload_options{});
  });
}

size_t kreg_workload_size(const kreg_workload* workload) {
  return workload != nullptr ? workload->entries().size() : 0;
}

const kreg_workload_entry* kreg_workload_at(const kreg_workload* workload, size_t index) {
  return index < kreg_workload_size(workload) ? &workload->entries()[index] : nullptr;
}

void kreg_workload_close(kreg_workload* workload) { delete workload; }

kreg_status kreg_device_find(const char* name, kreg_device* device) {
  return guarded([&] {
    const size_t size = required(device, "device").struct_size;
    check_struct_size(size, "device");
    const ForkDelay until_described;
    write_struct(find_device(name), device, size);
  });
}

kreg_status kreg_registry_open(const kreg_registry_options* options, kreg_registry** registry) {
  return guarded([&] {
    kreg_registry*& result = cleared(registry, "registry");
    result = new kreg_registry(options != nullptr ? read_struct(options, "options") : kreg_registry_options{});
  });
}

void kreg_registry_close(kreg_registry* registry) { delete registry; }

const char* kreg_registry_path(const kreg_registry* registry, size_t index) {
  return registry != nullptr && index < registry->folders().size() ? registry->folders()[index].c_str() : nullptr;
}

kreg_status kreg_registry_visit_plugins(kreg_registry* registry, const kreg_device* device, kreg_plugin_visitor* visit,
                                        void* context) {
  return guarded([&] {
    required(visit, "visit");
    const std::optional<kreg_device> target = device != nullptr ? std::optional(read_device(device)) : std::nullopt;
    for (const Plugin& plugin : required(registry, "registry").plugins()) {
      const Manifest& manifest = plugin.manifest();
      std::string skipped;
      if (plugin.provider() == nullptr) {
        skipped = plugin.why_skipped();
      } else if (target && !manifest.has_code_for(*target)) {
        skipped = manifest.why_no_code(*target);
      }
      const bool on_request = target ? contains(manifest.on_request, target->kind) : manifest.on_request != 0;
      const kreg_plugin_info info{sizeof(kreg_plugin_info), manifest.name.c_str(), plugin.manifest_path().c_str(),
                                  skipped.empty() ? nullptr : skipped.c_str(), on_request ? 1 : 0};
      visit(context, &info);
    }
  });
}

kreg_status kreg_registry_visit_kernels(kreg_registry* registry, kreg_kernel_visitor* visit, void* context) {
  return guarded([&] {
    required(visit, "visit");
    for (const Plugin& plugin : required(registry, "registry").plugins()) {
      const Provider* provider = plugin.provider();
      if (provider == nullptr) continue;
      for (const auto kernel_at : {provider->compute.kernel_at, provider->communicator.kernel_at}) {
        for (size_t i = 0; kernel_at != nullptr && kernel_at(i) != nullptr; ++i) {
          const kreg_kernel_info info = shared_fields(*kernel_at(i));
          visit(context, provider->name, &info);
        }
      }
    }
  });
}

kreg_status kreg_registry_explain(kreg_registry* registry, const kreg_problem* problem, const kreg_device* device,
                                  kreg_verdict_visitor* visit, void* context) {
  return guarded([&] {
    const Request request(read_struct(problem, "problem"));
    explain(required(registry, "registry"), request, read_device(device), visit, context);
  });
}

kreg_status kreg_plan_create(kreg_registry* registry, const kreg_problem* problem, const kreg_device* device,
                             kreg_plan** plan) {
  return guarded([&] {
    kreg_plan*& result = cleared(plan, "plan");
    const Request request(read_struct(problem, "problem"));
    required(registry, "registry").record(request.resolved().problem);
    result = new kreg_plan(*registry, request, read_device(device));
  });
}

void kreg_plan_destroy(kreg_plan* plan) { delete plan; }

const char* kreg_plan_plugin(const kreg_plan* plan) { return plan != nullptr ? plan->plugin() : nullptr; }

const kreg_candidate* kreg_plan_candidate(const kreg_plan* plan) {
  return plan != nullptr ? &plan->candidate() : nullptr;
}

kreg_status kreg_plan_run(const kreg_plan* plan, const kreg_operands* operands, void* workspace, size_t workspace_bytes,
                          void* stream) {
  return guarded([&] {
    required(plan, "plan").run(read_struct(operands, "operands"), {workspace, workspace_bytes}, stream);
  });
}

kreg_status kreg_plan_prepare_weights(const kreg_plan* plan, const void* weights, void* prepared, size_t prepared_bytes,
                                      void* stream) {
  return guarded([&] { required(plan, "plan").prepare_weights(weights, {prepared, prepared_bytes}, stream); });
}

kreg_status kreg_registry_run(kreg_registry* registry, const kreg_problem* problem, const kreg_device* device,
                              const kreg_operands* operands, void* workspace, size_t workspace_bytes, void* stream) {
  return guarded([&] {
    kreg_registry& self = required(registry, "registry");
    self.cache.run(self, read_struct(problem, "problem"), read_device(device), read_struct(operands, "operands"),
                   {workspace, workspace_bytes}, stream);
  });
}
