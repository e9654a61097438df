#include "src/device.hpp"

#include <sched.h>
#include <unistd.h>

#include <cstdio>

#include "cuda/architectures.hpp"
#include "cuda/context.hpp"
#include "src/support/sized_struct.hpp"

namespace kreg::core {
namespace {

int x86_level() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!(__builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt"))) return 1;
  if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))) return 2;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  return avx512 ? 4 : 3;
#else
  return 0;
#endif
}

kreg_device describe_cpu() {
  kreg_device cpu;
  cpu.arch = x86_level();
  cpu_set_t allowed;
  const long threads =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  cpu.processors = static_cast<int32_t>(std::max(threads, 1L));
#ifdef _SC_LEVEL2_CACHE_SIZE
  cpu.l2_bytes = std::max(sysconf(_SC_LEVEL2_CACHE_SIZE), 0L);
#endif
  std::snprintf(cpu.name, sizeof cpu.name, "cpu");
  return cpu;
}

kreg_device cpu() {
  static const kreg_device description = describe_cpu();
  return description;
}

kreg_device under_limits(kreg_device gpu, const kreg_device& older) {
  if (older.arch > gpu.arch) {
    fail(KREG_INVALID, "device: cuda:", gpu.ordinal, " is sm_", gpu.arch, ", so it cannot act as sm_", older.arch);
  }
  gpu.arch = older.arch;
  for (const auto limit : {&kreg_device::shared_bytes_per_block, &kreg_device::shared_bytes_per_processor,
                           &kreg_device::threads_per_processor}) {
    gpu.*limit = std::min(gpu.*limit, older.*limit);
  }
  return gpu;
}

std::optional<int> ordinal_in(std::string_view name) {
  constexpr std::string_view prefix = "cuda:";
  if (name == "cuda") return 0;
  return name.starts_with(prefix) ? parse_number<int>(name.substr(prefix.size())) : std::nullopt;
}

}  // namespace

kreg_device find_device(const char* name) {
  if (name == nullptr) return cuda::has_gpu() ? cuda::gpu(0).description() : cpu();
  const std::string text = lower_case(name);
  if (text == "cpu") return cpu();
  if (text.starts_with("sm_")) return cuda::describe_architecture(text);

  const size_t at = text.find('@');
  const int ordinal = ordinal_in(std::string_view(text).substr(0, at)).value_or(-1);
  if (ordinal < 0) {
    fail(KREG_INVALID, "device: expected cpu, cuda, cuda:N, sm_NN or cuda:N@sm_NN, not \"", name, "\"");
  }
  if (at == std::string::npos) return cuda::gpu(ordinal).description();
  const kreg_device older = cuda::describe_architecture(text.substr(at + 1));
  return under_limits(cuda::gpu(ordinal).description(), older);
}

kreg_device read_device(const kreg_device* given) {
  kreg_device device = read_struct(given, "device");
  const bool is_gpu = device.kind == KREG_DEVICE_CUDA;
  if ((!is_gpu && device.kind != KREG_DEVICE_CPU) || device.processors < 1 || (is_gpu && device.arch < 1)) {
    fail(KREG_INVALID, "device: describes no device; fill it with kreg_device_find");
  }
  if (is_gpu) cuda::fill_unknown_figures(device);
  return device;
}

}  // namespace kreg::core
