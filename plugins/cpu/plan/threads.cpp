#include "cpu/plan/threads.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <new>
#include <sstream>
#include <string>

#include "common/arithmetic.hpp"

// omp.h belongs to one compiler, and a linter may be another.
extern "C" int omp_get_max_threads();

namespace kreg::cpu {
namespace {

// Only the kernel knows of a fork that came before this plugin was loaded. See `flags` in proc_pid_stat(5).
bool forked_without_exec() {
  constexpr unsigned pf_forknoexec = 0x40;
  constexpr int fields_between_name_and_flags = 6;
  std::string text;
  std::getline(std::ifstream("/proc/self/stat"), text, '\0');
  std::istringstream fields(text.substr(text.rfind(')') + 1));
  for (int i = 0; i < fields_between_name_and_flags; ++i) fields >> text;
  unsigned flags = 0;
  fields >> flags;
  return (flags & pf_forknoexec) != 0;
}

// A child has none of its parent's threads, and GNU OpenMP would wait for them for ever, even if the host started them.
std::atomic<bool> is_forked_child = forked_without_exec();
[[maybe_unused]] const int watches_forks = pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { release(); }

  // Null if there is no memory.
  std::byte* reserve(size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
    release();  // so that it ends where the job says
    constexpr size_t alignment = 64;
#else
    // Packed panels fill the second cache evenly only if their pages are contiguous.
    constexpr size_t huge_page = size_t{2} << 20;
    const size_t alignment = bytes > huge_page / 8 ? huge_page : 4096;
#endif
    if (bytes <= bytes_) return data_;
    release();
    bytes = round_up(bytes, alignment);
    data_ = static_cast<std::byte*>(std::aligned_alloc(alignment, bytes));
    if (data_ == nullptr) return nullptr;
    bytes_ = bytes;
    if (alignment > 4096) madvise(data_, bytes, MADV_HUGEPAGE);
    return data_;
  }

 private:
  void release() {
    std::free(data_);
    data_ = nullptr;
    bytes_ = 0;
  }

  std::byte* data_ = nullptr;
  size_t bytes_ = 0;
};

thread_local Scratch scratch;

}  // namespace

void reserve_scratch(size_t bytes) {
  if (scratch.reserve(bytes) == nullptr) throw std::bad_alloc();
}

void run_tasks(int64_t tasks, int threads, size_t scratch_bytes, const std::function<void(int64_t, std::byte*)>& work) {
  if (threads > 1) threads = is_forked_child ? 1 : std::min(threads, omp_get_max_threads());
  constexpr int64_t most_turns = 64;
  const int64_t helping = ceil_div(tasks, most_turns * threads);
  std::atomic<int64_t> next = 0;
  // A thread without memory leaves its tasks to the others.
  const auto serve = [&] {
    std::byte* memory = scratch.reserve(scratch_bytes);
    if (memory == nullptr) return;
    for (int64_t first = next.fetch_add(helping); first < tasks; first = next.fetch_add(helping)) {
      for (int64_t task = first; task < std::min(first + helping, tasks); ++task) work(task, memory);
    }
  };
  if (threads == 1 || tasks == 1) {
    serve();
  } else {
#pragma omp parallel num_threads(threads)
    serve();
  }
  if (next < tasks) throw std::bad_alloc();
}

}  // namespace kreg::cpu
