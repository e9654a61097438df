#include "support.hpp"

#include <future>

namespace kreg::test {
namespace {

// Before main, which starts CUDA.
[[maybe_unused]] const bool queues_widened = (harness::widen_stream_queues(), true);

}  // namespace

harness::Ensemble ensemble_of(const harness::Rig& rig, int size, const CommunicatorOptions& options) {
  return {rig.registry, rig.device, size, nullptr, options};
}

Problem problem_of(const std::string& words) { return *Workload::open({words})[0].problem; }

void check_fails(const std::function<void()>& action, kreg_status status, std::initializer_list<const char*> parts) {
  try {
    action();
    FAIL_CHECK("no error that says ", std::string(*parts.begin()));
  } catch (const Error& error) {
    const std::string message = error.what();
    CHECK_MESSAGE(error.status() == status, message);
    for (const std::string part : parts)
      CHECK_MESSAGE(message.find(part) != std::string::npos, message, " lacks ", part);
  }
}

void run_to_end(harness::Ensemble& ensemble, int size, std::span<const Call> calls) {
  const kreg_status status = kreg_communicate(calls.data(), calls.size());
  for (int rank = 0; rank < size; ++rank) ensemble[rank].machine().synchronize();
  if (status != KREG_OK) CHECK(status == kreg_communicator_status(calls.front().communicator));
}

void on_threads(int size, const std::function<void(int)>& body) {
  std::vector<std::future<void>> threads;
  for (int rank = 0; rank < size; ++rank) threads.push_back(std::async(std::launch::async, body, rank));
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace kreg::test
