#include "cuda/context.hpp"

#include <deque>
#include <memory>

#include "cuda/architectures.hpp"
#include "src/support/error.hpp"

namespace kreg::core::cuda {
namespace {

// Never destroyed: a host's static destructors may still run plans.
std::deque<Gpu>& all_gpus() {
  static std::deque<Gpu>* const gpus = [] {
    int count = 0;
    check(driver().device_count(&count), "count the GPUs");
    auto found = std::make_unique<std::deque<Gpu>>();
    for (int ordinal = 0; ordinal < count; ++ordinal) found->emplace_back(ordinal);
    return found.release();
  }();
  return *gpus;
}

kreg_device describe(int ordinal, DeviceHandle handle) {
  const auto attribute = [&](Attribute which) {
    int value = 0;
    check(driver().device_attribute(&value, which, handle), "read the GPU's attributes");
    return value;
  };
  kreg_device device;
  device.kind = KREG_DEVICE_CUDA;
  device.ordinal = ordinal;
  device.arch = attribute(Attribute::major) * 10 + attribute(Attribute::minor);
  device.processors = attribute(Attribute::processors);
  device.shared_bytes_per_block = attribute(Attribute::shared_bytes_per_block_opt_in);
  device.shared_bytes_per_processor = attribute(Attribute::shared_bytes_per_processor);
  device.threads_per_processor = attribute(Attribute::threads_per_processor);
  device.clock_mhz = attribute(Attribute::clock_khz) / 1000;
  device.l2_bytes = attribute(Attribute::l2_bytes);
  constexpr int64_t transfers_per_clock = 2;
  device.memory_bytes_per_us =
      transfers_per_clock * attribute(Attribute::memory_clock_khz) * attribute(Attribute::memory_bus_bits) / 8 / 1000;
  check(driver().device_name(device.name, sizeof device.name - 1, handle), "read the GPU's name");
  fill_unknown_figures(device);
  return device;
}

}  // namespace

Gpu::Gpu(int ordinal) : ordinal_(ordinal) { check(driver().device_get(&handle_, ordinal), "find the GPU"); }

kreg_device Gpu::description() {
  const std::lock_guard lock(mutex_);
  if (description_.kind != KREG_DEVICE_CUDA) description_ = describe(ordinal_, handle_);
  return description_;
}

Context Gpu::primary_context() {
  const std::lock_guard lock(mutex_);
  if (primary_ == nullptr) check(driver().retain_primary_context(&primary_, handle_), "make a context on the GPU");
  return primary_;
}

// cuStreamGetDevice would be shorter, but it ends a capture.
void Gpu::require_own_stream(void* stream) const {
  if (stream == nullptr) return;
  Context owner = nullptr;
  // Some drivers do not answer for a green context's stream.
  if (driver().stream_context(stream, &owner) != success || owner == current_context()) return;
  const ContextScope scope(owner);
  DeviceHandle device = 0;
  check(driver().current_device(&device), "find the stream's GPU");
  if (device != handle_) fail(KREG_INVALID, "stream: belongs to another GPU than cuda:", ordinal_);
}

void Gpu::require_reach(const char* name, uintptr_t address, void* stream) {
  if (cannot_reach(address, stream)) {
    fail(KREG_INVALID, name, ": is not memory that cuda:", ordinal_,
         " can reach: its own, or managed, pinned or peer memory");
  }
}

bool Gpu::cannot_reach(uintptr_t address, void* stream) {
  constexpr uintptr_t page_bytes = 4096;
  const uintptr_t page = address / page_bytes + 1;  // 0 marks an empty entry
  std::atomic<uintptr_t>& entry = reached_pages_[page % reached_pages_.size()];
  if (entry.load(std::memory_order_relaxed) == page) return false;

  uint64_t on_device = 0;
  if (driver().pointer_attribute(&on_device, PointerAttribute::device_pointer, address) == invalid_value) {
    // What a graph allocates need not be mapped until it is launched.
    CaptureStatus capture = CaptureStatus::none;
    if (driver().capture_status(stream, &capture) != success || capture != CaptureStatus::none) return false;
    int reaches_all_memory = 0;
    driver().device_attribute(&reaches_all_memory, Attribute::uses_host_page_tables, handle_);
    if (reaches_all_memory == 0) return true;
  }
  entry.store(page, std::memory_order_relaxed);
  return false;
}

Gpu& gpu(int ordinal) {
  std::deque<Gpu>& gpus = all_gpus();
  if (ordinal >= std::ssize(gpus)) fail(KREG_NO_DEVICE, "there is no cuda:", ordinal, "; GPUs found: ", gpus.size());
  return gpus[ordinal];
}

bool has_gpu() {
  try {
    return !all_gpus().empty();
  } catch (const Failure& failure) {
    if (logging()) log_line(failure.what());
    return false;
  }
}

Context current_context() {
  Context context = nullptr;
  check(driver().current_context(&context), "find the current context");
  return context;
}

ContextScope::ContextScope(Gpu* gpu) {
  if (gpu == nullptr) return;
  DeviceHandle current = 0;
  // Asking for the device with no context is an error, which tools such as compute-sanitizer report.
  if (current_context() != nullptr && driver().current_device(&current) == success && current == gpu->handle()) return;
  check(driver().push_context(gpu->primary_context()), "switch to the GPU");
  pushed_ = true;
}

ContextScope::ContextScope(Context context) {
  if (current_context() == context) return;
  check(driver().push_context(context), "switch to the GPU");
  pushed_ = true;
}

ContextScope::~ContextScope() {
  Context borrowed = nullptr;
  if (pushed_) driver().pop_context(&borrowed);
}

RelaxedCapture::RelaxedCapture() : exchanged_(driver().exchange_capture_mode(&other_mode_) == success) {}

RelaxedCapture::~RelaxedCapture() {
  if (exchanged_) driver().exchange_capture_mode(&other_mode_);
}

}  // namespace kreg::core::cuda
