#include "common/sdk/error.hpp"

#include <atomic>

namespace kreg {
namespace {
std::atomic<const kreg_host*> current_host;
}

const kreg_host& host() { return *current_host.load(); }
void set_host(const kreg_host* host) { current_host.store(host); }

}  // namespace kreg
