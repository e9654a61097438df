// What the tests of the collectives share.
#pragma once

#include <cstring>

#include "harness/collectives/ensemble.hpp"
#include "support/rigs.hpp"

namespace kreg::test {

// Long enough for a busy machine, where no timeout is expected.
inline constexpr double patient_seconds = 20;

harness::Ensemble ensemble_of(const harness::Rig& rig, int size,
                              const CommunicatorOptions& options = {.timeout_seconds = patient_seconds});
Problem problem_of(const std::string& words);

// Checks that the action throws this status, with each of the parts in its message.
void check_fails(const std::function<void()>& action, kreg_status status, std::initializer_list<const char*> parts);

// Makes a group of calls and waits for it. On the CPU a failure is thrown at once; this leaves it to the status.
void run_to_end(harness::Ensemble& ensemble, int size, std::span<const Call> calls);

// Runs `body(rank)` on a thread for each rank, and passes on the first exception.
void on_threads(int size, const std::function<void(int)>& body);

// Values in the device's memory.
template <class T>
class Array {
 public:
  Array(harness::Machine& machine, const std::vector<T>& values)
      : machine_(&machine), size_(values.size()), memory_(machine.allocate(harness::Side::device, size_ * sizeof(T))) {
    machine.copy(memory_.get(), reinterpret_cast<const std::byte*>(values.data()), size_ * sizeof(T));
    machine.synchronize();
  }

  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(memory_.get()); }
  [[nodiscard]] std::vector<T> values() const {
    std::vector<T> values(size_);
    machine_->synchronize();
    machine_->copy(reinterpret_cast<std::byte*>(values.data()), memory_.get(), size_ * sizeof(T));
    machine_->synchronize();
    return values;
  }

 private:
  harness::Machine* machine_;
  size_t size_;
  harness::Memory memory_;
};

}  // namespace kreg::test
