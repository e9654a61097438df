#include "collectives/memory.hpp"

#include <list>
#include <map>
#include <mutex>

#include "common/arithmetic.hpp"

namespace kreg::collectives {
namespace {

template <class Release>
Mapping own(CUdeviceptr address, Release release) {
  return {pointer_to(address), [context = current_context(), release](std::byte*) {
            const InContext scope(context);
            release();
          }};
}

// Unique for the life of the process; 0 if nothing is allocated there.
uint64_t allocation_id(CUdeviceptr address) {
  uint64_t id = 0;
  KREG_DRIVER_FUNCTION(cuPointerGetAttribute)(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
  return id;
}

struct Loans {
  std::mutex mutex;
  std::map<const std::byte*, std::weak_ptr<std::byte>> windows;
  std::list<std::pair<Mapping, std::function<bool()>>> retired;
};

// Never destroyed: a host may make communicators from its own static destructors.
Loans& loans() {
  static Loans& all = *new Loans;
  return all;
}

}  // namespace

Mapping allocate_zeros(size_t bytes) {
  // The driver packs smaller allocations into pages of this size, and IPC would show a peer the whole page.
  constexpr size_t page_bytes = size_t{2} << 20;
  CUdeviceptr address = 0;
  KREG_DRIVER(cuMemAlloc, &address, bytes < page_bytes / 32 ? bytes : round_up(bytes, page_bytes));
  // A retired window may outlive a reset of the device, after which its address can be another allocation's.
  Mapping memory = own(address, [address, id = allocation_id(address)] {
    if (allocation_id(address) == id) KREG_DRIVER_FUNCTION(cuMemFree)(address);
  });
  KREG_DRIVER(cuMemsetD8Async, address, 0, bytes, nullptr);
  KREG_DRIVER(cuStreamSynchronize, nullptr);
  return memory;
}

Mapping pin(const Mapping& host, size_t bytes) {
  KREG_DRIVER(cuMemHostRegister, host.get(), bytes, CU_MEMHOSTREGISTER_DEVICEMAP);
  const Mapping pinned = own(address_of(host.get()), [host] { KREG_DRIVER_FUNCTION(cuMemHostUnregister)(host.get()); });
  CUdeviceptr address = 0;
  KREG_DRIVER(cuMemHostGetDevicePointer, &address, host.get(), 0);
  return {pinned, pointer_to(address)};
}

void lend(const Mapping& window) {
  const std::scoped_lock lock(loans().mutex);
  std::erase_if(loans().windows, [](const auto& loan) { return loan.second.expired(); });
  loans().windows[window.get()] = window;
}

Mapping borrow(const std::byte* window) {
  const std::scoped_lock lock(loans().mutex);
  const auto loan = loans().windows.find(window);
  return loan != loans().windows.end() ? loan->second.lock() : nullptr;
}

void retire(Mapping window, std::function<bool()> is_unused) {
  const std::scoped_lock lock(loans().mutex);
  loans().retired.emplace_back(std::move(window), std::move(is_unused));
  loans().retired.remove_if([](const auto& retired) { return retired.second(); });
}

std::optional<Export> export_memory(const std::byte* address) {
  CUdeviceptr base = 0;
  Export exported{};
  if (KREG_DRIVER_FUNCTION(cuMemGetAddressRange)(&base, nullptr, address_of(address)) != CUDA_SUCCESS ||
      KREG_DRIVER_FUNCTION(cuIpcGetMemHandle)(&exported.allocation, base) != CUDA_SUCCESS) {
    return std::nullopt;
  }
  exported.offset = address_of(address) - base;
  return exported;
}

Mapping import_memory(const Export& exported) {
  CUdeviceptr base = 0;
  if (KREG_DRIVER_FUNCTION(cuIpcOpenMemHandle)(&base, exported.allocation, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) !=
      CUDA_SUCCESS) {
    return nullptr;
  }
  return own(base + exported.offset, [base] { KREG_DRIVER_FUNCTION(cuIpcCloseMemHandle)(base); });
}

bool enable_access(CUcontext other) {
  if (other == current_context()) return true;
  const CUresult result = KREG_DRIVER_FUNCTION(cuCtxEnablePeerAccess)(other, 0);
  return result == CUDA_SUCCESS || result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}

}  // namespace kreg::collectives
