#include "rank.hpp"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <thread>

#include "real.hpp"

namespace kreg::nccl {
namespace {

struct Ranks {
  std::mutex mutex;
  std::vector<Rank*> all;
};

// Never destroyed: a program may end its communicators from static destructors.
Ranks& ranks_of_process() {
  static Ranks& ranks = *new Ranks;
  return ranks;
}

}  // namespace

Rank::Rank(Communicator communicator, const Place& place, bool is_alone)
    : place_(place), chain_(place_), communicator_(std::move(communicator)), is_alone_(is_alone) {}

Comm* Rank::adopt(Communicator communicator, const Place& place, bool is_alone) {
  Rank* const rank = new Rank(std::move(communicator), place, is_alone);
  const std::scoped_lock lock(ranks_of_process().mutex);
  ranks_of_process().all.push_back(rank);
  return reinterpret_cast<Comm*>(rank);
}

Rank* Rank::of(Comm* handle) {
  if (handle == nullptr) throw Error(KREG_INVALID, "the communicator is null");
  if (std::memcmp(handle, &our_tag, sizeof our_tag) == 0) return reinterpret_cast<Rank*>(handle);
  if (!has_real_library()) throw Error(KREG_INVALID, "that is not a communicator");
  return nullptr;
}

Rank::Use::Use(Rank& rank) : rank_(rank) {
  const std::scoped_lock lock(ranks_of_process().mutex);
  ++rank_.uses_;
}

Rank::Use::~Use() {
  std::unique_lock lock(ranks_of_process().mutex);
  if (--rank_.uses_ != 0 || !rank_.is_aborted_) return;
  lock.unlock();
  release_after_abort();
}

// kreg orders all the streams of a rank's calls before and after the first one's.
void Rank::submit(std::span<const Call> calls, std::span<Rank* const> ranks) {
  std::vector<std::pair<Rank*, Stream>> firsts;
  for (size_t i = 0; i < calls.size(); ++i) {
    const auto is_owner = [&](const auto& first) { return first.first == ranks[i]; };
    if (std::none_of(firsts.begin(), firsts.end(), is_owner)) firsts.emplace_back(ranks[i], calls[i].stream);
  }
  for (const auto& [rank, stream] : firsts) rank->chain_.enter(stream);
  const kreg_status status = kreg_communicate(calls.data(), calls.size());
  if (status == KREG_OK) {
    for (const auto& [rank, stream] : firsts) rank->chain_.leave(stream);
    return;
  }
  const std::string reason = kreg_last_error();
  for (const auto& first : firsts) first.first->end_hold_if_failed();
  throw Error(status, reason);
}

Operator Rank::add_sum(const ScaledSum& sum) {
  auto entry = std::find(sums_.begin(), sums_.end(), std::nullopt);
  if (entry == sums_.end()) entry = sums_.emplace(entry);
  *entry = sum;
  return static_cast<Operator>(static_cast<int>(Operator::first_made) + (entry - sums_.begin()));
}

std::optional<ScaledSum>& Rank::sum(Operator made) {
  const size_t index = static_cast<size_t>(made) - static_cast<size_t>(Operator::first_made);
  if (index < sums_.size() && sums_[index]) return sums_[index];
  throw Error(KREG_INVALID, "op: " + std::to_string(static_cast<int>(made)) + " was not made for this communicator");
}

void Rank::end_hold_if_failed() const {
  if (kreg_communicator_status(communicator_.handle()) != KREG_OK) communicator_.abort();
}

void Rank::finish() const {
  while (!chain_.is_idle() && kreg_communicator_status(communicator_.handle()) == KREG_OK) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  end_hold_if_failed();
  communicator_.check_status();
}

void Rank::destroy() {
  {
    const std::scoped_lock lock(ranks_of_process().mutex);
    if (uses_ != 0) throw Error(KREG_UNSUPPORTED, "ncclCommDestroy: an open group or another thread is using it");
    std::erase(ranks_of_process().all, this);
  }
  const std::unique_ptr<Rank> owned(this);
  release_aborted();
  communicator_.close();
}

// NCCL's abort is a rank's own affair, which programs also use to shut down. kreg's fails every rank, so a rank that
// can leave at once only leaves.
void Rank::abort() {
  {
    const std::scoped_lock lock(ranks_of_process().mutex);
    const std::vector<Rank*>& all = ranks_of_process().all;
    if (!std::all_of(all.begin(), all.end(), [](const Rank* rank) { return rank->is_idle(); })) communicator_.abort();
    is_aborted_ = true;
  }
  release_after_abort();
}

// Nothing tells whether the real NCCL has a call that never ends. So beside it, the next destroy releases the ranks.
void Rank::release_after_abort() {
  if (!has_real_library()) release_aborted();
}

// Releasing a rank waits for its whole GPU, where the calls of one that the program has yet to abort may never end.
void Rank::release_aborted() {
  std::vector<std::unique_ptr<Rank>> released;
  {
    const std::scoped_lock lock(ranks_of_process().mutex);
    std::vector<Rank*>& all = ranks_of_process().all;
    const auto may_hang = [](const Rank* rank) { return !rank->is_aborted_ && !rank->is_idle(); };
    if (std::any_of(all.begin(), all.end(), may_hang)) return;
    const auto kept =
        std::partition(all.begin(), all.end(), [](const Rank* rank) { return !rank->is_aborted_ || rank->uses_ != 0; });
    for (auto rank = kept; rank != all.end(); ++rank) released.emplace_back(*rank);
    all.erase(kept, all.end());
  }
  // The program has given their results up, so it is not told of a failure.
  for (const auto& rank : released) kreg_communicator_status(rank->communicator_.handle());
}

}  // namespace kreg::nccl
