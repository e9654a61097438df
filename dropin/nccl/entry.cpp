#include "entry.hpp"

#include <cstdio>
#include <list>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>

namespace kreg::nccl {

KREG_NCCL_SERVED Result ncclGroupStart();
KREG_NCCL_SERVED Result ncclGroupEnd();

namespace {

// One for the process, as NCCL's is: PyTorch may ask from another thread than the one that failed.
struct LastError {
  std::mutex mutex;
  std::string text;
};

LastError& last_error() {
  static LastError& error = *new LastError;
  return error;
}

// Few programs ask for more than the result's name, so the reason is printed too.
Result record(Result result, const char* text) {
  const std::scoped_lock lock(last_error().mutex);
  const std::string line = std::string("kreg: ") + text;
  if (line != last_error().text) std::fprintf(stderr, "%s\n", line.c_str());
  last_error().text = line;
  return result;
}

Result result_of(kreg_status status) {
  switch (status) {
    case KREG_INVALID: return Result::invalid_argument;
    case KREG_UNSUPPORTED:
    case KREG_MISMATCH: return Result::invalid_usage;
    case KREG_NO_DEVICE:
    case KREG_DEVICE_ERROR:
    case KREG_OUT_OF_MEMORY: return Result::cuda_error;
    case KREG_TIMEOUT:
    case KREG_ABORTED: return Result::remote_error;
    default: return Result::internal_error;
  }
}

// A failure outweighs what is still in progress, and the first one the later ones.
Result worse_of(Result first, Result second) {
  const bool first_stands = first != Result::success && (first != Result::in_progress || second == Result::success);
  return first_stands ? first : second;
}

using Tasks = std::vector<std::function<Result()>>;

struct Group {
  std::list<Rank::Use> uses;
  Result result = Result::success;
  std::map<const void*, Tasks> tasks;
  std::vector<Call> calls;
  std::vector<Rank*> ranks;  // of each call
  std::list<uint64_t> scalars;
  bool extends_to_real = false;
};

thread_local int depth = 0;
thread_local Group open_group;

Result run_tasks(const std::map<const void*, Tasks>& by_owner) {
  std::list<Result> results;
  {
    std::vector<std::jthread> threads;
    for (const auto& [owner, tasks] : by_owner) {
      const auto run = [&tasks = tasks, &result = results.emplace_back(Result::success)] {
        for (const auto& task : tasks) result = worse_of(result, guarded(task));
      };
      if (results.size() < by_owner.size()) threads.emplace_back(run);
      if (results.size() == by_owner.size()) run();
    }
  }
  Result overall = Result::success;
  for (const Result result : results) overall = worse_of(overall, result);
  return overall;
}

Result end_group() {
  if (--depth != 0) return Result::success;
  const Group group = std::exchange(open_group, {});
  const Result real = group.extends_to_real ? KREG_REAL(ncclGroupEnd)() : Result::success;
  if (group.result != Result::success) return group.result;
  const Result tasks = run_tasks(group.tasks);
  if (!group.calls.empty()) Rank::submit(group.calls, group.ranks);
  return worse_of(real, tasks);
}

Result forward_within_group(const std::function<Result()>& forward) {
  if (depth != 0 && !std::exchange(open_group.extends_to_real, true)) KREG_REAL(ncclGroupStart)();
  return forward();
}

}  // namespace

Result guarded(const std::function<Result()>& body) noexcept {
  try {
    return body();
  } catch (const Error& error) {
    return record(result_of(error.status()), error.what());
  } catch (const std::exception& error) {
    return record(Result::system_error, error.what());
  }
}

Result dispatch(Comm* comm, const std::function<Result()>& forward, const std::function<void(Rank&)>& serve) noexcept {
  return guarded([&] {
    Rank* const rank = Rank::of(comm);
    if (rank == nullptr) return forward_within_group(forward);
    serve(*rank);
    return Result::success;
  });
}

Result dispatch_in_group(Comm* comm, const std::function<Result()>& forward,
                         const std::function<void(Rank&)>& serve) noexcept {
  return guarded([&] {
    if (comm != nullptr && Rank::of(comm) == nullptr) return forward_within_group(forward);
    return in_group([&] {
      Rank& rank = *Rank::of(comm);
      open_group.uses.emplace_back(rank);
      serve(rank);
    });
  });
}

Result in_group(const std::function<void()>& body) noexcept {
  ++depth;
  const Result result = guarded([&] { return body(), Result::success; });
  open_group.result = worse_of(open_group.result, result);
  return worse_of(result, guarded(end_group));
}

void add_call(Rank& rank, Call call) {
  if (call.scalar != nullptr && call.scalar_on_device == 0) {
    call.scalar = &open_group.scalars.emplace_back(*static_cast<const uint64_t*>(call.scalar));
  }
  open_group.calls.push_back(rank.communicator().own(call));
  open_group.ranks.push_back(&rank);
}

void add_task(const void* owner, std::function<Result()> task) { open_group.tasks[owner].push_back(std::move(task)); }

KREG_NCCL_SERVED Result ncclGroupStart() {
  ++depth;
  return Result::success;
}

KREG_NCCL_SERVED Result ncclGroupEnd() {
  return depth != 0 ? guarded(end_group) : record(Result::invalid_usage, "ncclGroupEnd: no group is open");
}

// It ends a group and makes none of its calls.
KREG_NCCL_UNSERVED Result ncclGroupSimulateEnd(void* information) {
  if (depth > 1) return ncclGroupEnd();
  depth = 0;
  if (!std::exchange(open_group, {}).extends_to_real) {
    return record(Result::invalid_usage, "ncclGroupSimulateEnd is not served");
  }
  return guarded(KREG_FORWARD(ncclGroupSimulateEnd, information));
}

KREG_NCCL_SERVED const char* ncclGetErrorString(Result result) {
  constexpr std::array texts{"no error",         "a CUDA call failed", "a system call failed",    "internal error",
                             "invalid argument", "invalid usage",      "another rank has failed", "in progress"};
  return static_cast<size_t>(result) < texts.size() ? texts.at(static_cast<size_t>(result)) : "unknown result";
}

KREG_NCCL_SERVED const char* ncclGetLastError(Comm* /*comm*/) {
  thread_local std::string text;
  guarded([] {
    text = has_real_library() ? KREG_REAL(ncclGetLastError)(nullptr) : "";
    const std::scoped_lock lock(last_error().mutex);
    text += (text.empty() || last_error().text.empty() ? "" : "\n") + last_error().text;
    return Result::success;
  });
  return text.c_str();
}

}  // namespace kreg::nccl
