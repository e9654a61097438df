#include "src/plan/plan.hpp"

#include <bit>

#include "src/plan/survey.hpp"
#include "src/problem/scalars.hpp"
#include "src/support/sized_struct.hpp"
#include "src/text/words.hpp"

namespace kreg::core {
namespace {

const kreg_device& real(const kreg_device& device) {
  if (device.ordinal < 0) {
    fail(KREG_NO_DEVICE, "sm_", device.arch, " is a description, which can be explained but not planned for");
  }
  return device;
}

}  // namespace

Plan::Plan(const Registry& registry, const Request& request, const kreg_device& device)
    : Plan(registry, request, device, choose(registry, request, real(device))) {}

Plan::Plan(const Registry& registry, const Request& request, const kreg_device& device, Offer offer)
    : plugin_(offer.plugin_name()),
      candidate_(offer.candidate),
      problem_(request.resolved().problem),
      scalars_(scalars_of(problem_)),
      rules_(request.resolved(), candidate_) {
  problem_.plugin = problem_.kernel = nullptr;
  log_choice(request);
  if (!rules_.needs_memory()) return;

  std::optional<cuda::RelaxedCapture> relaxed;
  if (device.kind == KREG_DEVICE_CUDA) {
    gpu_ = &cuda::gpu(device.ordinal);
    relaxed.emplace();
  }
  const cuda::ContextScope scope(gpu_);
  if (offer.plugin == nullptr) return;
  while (true) {
    compute_ = offer.plugin->provider()->compute;
    clear_plugin_error();
    const kreg_status status = [&] {
      const CostScope costs(compute_, offer.plugin->costs_on(device));
      return compute_.plan(&request.form_for(offer.plugin->manifest()).problem, &device, &candidate_, &state_);
    }();
    if (status == KREG_OK) return;

    // An offer goes by the device's description, and the driver may know better.
    const std::string reason = concat(plugin_, ": ", candidate_.kernel, ": ", plugin_error());
    const auto next = status == KREG_UNSUPPORTED ? next_best(registry, request, device, offer) : std::nullopt;
    if (!next) fail(status, reason);
    if (logging()) log_line(reason);
    offer = *next;
    plugin_ = offer.plugin_name();
    candidate_ = offer.candidate;
    rules_ = OperandRules(request.resolved(), candidate_);
    log_choice(request);
  }
}

void Plan::log_choice(const Request& request) const {
  if (!logging()) return;
  log_line(concat(format_problem(request.resolved()), " -> plugin=", plugin_, " kernel=", candidate_.kernel,
                  " variant=", candidate_.variant));
}

Plan::~Plan() {
  if (compute_.destroy != nullptr) compute_.destroy(state_);
}

void Plan::run(const kreg_operands& given, Workspace workspace, void* stream) const {
  if (!rules_.needs_memory()) return;
  kreg_scalars scalars = scalars_;
  if (given.scalars != nullptr) {
    scalars = read_struct(given.scalars, "scalars");
    check_scalars_fit(problem_, scalars);
  }
  kreg_operands operands = rules_.enforce(given, workspace);
  operands.scalars = &scalars;

  const cuda::ContextScope scope(gpu_);
  if (gpu_ != nullptr) {
    gpu_->require_own_stream(stream);
    rules_.enforce_reach(operands, workspace, *gpu_, stream);
  }
  if (compute_.run == nullptr) return clear_outputs(operands, stream);
  clear_plugin_error();
  const kreg_status status = compute_.run(state_, &operands, workspace.data, stream);
  if (status != KREG_OK) fail_in_plugin(status);
}

void Plan::prepare_weights(const void* weights, Workspace prepared, void* stream) const {
  if (candidate_.w_format == 0 || compute_.prepare_weights == nullptr) {
    fail(KREG_INVALID, candidate_.kernel, " reads b where it lies, so there is nothing to prepare");
  }
  rules_.enforce_preparation(weights, prepared, candidate_.prepared_bytes);

  const cuda::ContextScope scope(gpu_);
  if (gpu_ != nullptr) {
    gpu_->require_own_stream(stream);
    gpu_->require_reach("weights", reinterpret_cast<uintptr_t>(weights), stream);
    gpu_->require_reach("prepared", reinterpret_cast<uintptr_t>(prepared.data), stream);
  }
  clear_plugin_error();
  const kreg_status status = compute_.prepare_weights(state_, weights, prepared.data, stream);
  if (status != KREG_OK) fail_in_plugin(status);
}

// What remains to be written beside an empty output is a sum of nothing.
void Plan::clear_outputs(const kreg_operands& operands, void* stream) const {
  rules_.for_each_output(operands, [&](uintptr_t address, size_t bytes) {
    if (gpu_ != nullptr) return cuda::check(cuda::driver().fill_bytes(address, 0, bytes, stream), "clear an output");
    std::memset(std::bit_cast<void*>(address), 0, bytes);
  });
}

void Plan::fail_in_plugin(kreg_status status) const {
  fail(status, plugin_, ": ", candidate_.kernel, ": ", plugin_error());
}

}  // namespace kreg::core
