#include "common/exchange/rendezvous.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <span>
#include <thread>

#include "common/exchange/fault.hpp"
#include "common/exchange/handover.hpp"

namespace kreg::collectives {
namespace {

// Changes with any change to the rendezvous, the windows or the protocols.
constexpr uint64_t protocol_version = 2;

constexpr std::chrono::milliseconds shortest_tick(1);
constexpr std::chrono::milliseconds longest_tick(50);

// The pid alone may repeat in another container, and the random part alone in a forked child.
uint64_t process_identity() {
  static const uint64_t random = [] {
    uint64_t word = 0;
    fill_randomly(&word, sizeof word);
    return word;
  }();
  return random + static_cast<uint64_t>(getpid());
}

uint64_t acquire(const uint64_t& word) { return __atomic_load_n(&word, __ATOMIC_ACQUIRE); }

double seconds_of(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

struct Rendezvous::Seat {
  // A rank is at most one meeting ahead of another, so two of these do.
  struct Note {
    char purpose[64];
    std::byte card[card_bytes];
  };

  std::atomic<bool> taken, left;
  std::atomic<uint64_t> meetings;
  uint64_t process;
  pid_t pid;
  double timeout_seconds;
  Note notes[2];
  kreg_status failure;
  char reason[512];
};

struct Rendezvous::Contents {
  Alarm alarm;
  int ranks;
  std::atomic<int> failed_seat;  // plus one
  Seat seats[max_ranks];
  Lifeline lifelines[max_ranks];
  // Where any version finds it.
  static constexpr size_t version_offset = bytes - sizeof(uint64_t);
};

Rendezvous::Contents& Rendezvous::contents() const {
  static_assert(sizeof(Contents) <= Contents::version_offset);
  return *reinterpret_cast<Contents*>(mapping_.get());
}

Rendezvous::Rendezvous(const kreg_membership& membership)
    : rank_(membership.rank),
      ranks_(membership.size),
      timeout_(std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(membership.options->timeout_seconds))),
      tick_(std::clamp<Clock::duration>(timeout_ / 8, shortest_tick, longest_tick)),
      interrupts_(membership.interrupts),
      past_interrupts_(interrupts_()) {
  if (ranks_ > max_ranks) {
    throw PluginError(KREG_UNSUPPORTED,
                      "serves at most " + std::to_string(max_ranks) + " ranks, not " + std::to_string(ranks_));
  }
  Countdown countdown(timeout_);
  memory_ = rank_ == 0 ? make_shared_memory() : take_handout(*membership.id, [&] {
    if (interrupts_() != past_interrupts_) throw interruption();
    return !countdown.has_run_out();
  });
  if (!memory_) {
    throw PluginError(KREG_TIMEOUT, "waited " + seconds_text(seconds_of(timeout_)) + " for rank 0 to join");
  }
  mapping_ = map_shared_memory(memory_, 0, bytes);
  auto& version = *reinterpret_cast<uint64_t*>(mapping_.get() + Contents::version_offset);
  if (rank_ == 0) {
    version = protocol_version;
    contents().ranks = ranks_;
    for (Lifeline& lifeline : contents().lifelines) lifeline.prepare();
  }
  if (version != protocol_version) throw PluginError(KREG_MISMATCH, "rank 0 runs a release with another protocol");
  take_seat();
  if (rank_ == 0) hand_out(*membership.id, memory_, ranks_ - 1, [&] { return keeps_waiting("join", countdown); });
  wait_for_all("join", countdown);
}

void Rendezvous::take_seat() {
  Seat& seat = contents().seats[rank_];
  if (seat.taken.exchange(true)) fail({KREG_MISMATCH, "two callers claim to be " + rank_text(rank_)});
  if (contents().ranks != ranks_) {
    fail({KREG_MISMATCH, "the ranks disagree: rank 0 passed size=" + std::to_string(contents().ranks) + ", but " +
                             rank_text(rank_) + " passed size=" + std::to_string(ranks_)});
  }
  seat.process = process_identity();
  seat.pid = getpid();
  seat.timeout_seconds = seconds_of(timeout_);
  watcher_.emplace(contents().alarm, std::span(contents().lifelines, ranks_), rank_, tick_, [this] {
    pass_on_interrupt();
    explain_hold();
  });
  seat.meetings = meetings_;
}

bool Rendezvous::shares_process(int peer) const {
  return contents().seats[peer].process == contents().seats[rank_].process;
}

bool Rendezvous::is_one_process() const {
  for (int peer = 0; peer < ranks_; ++peer) {
    if (!shares_process(peer)) return false;
  }
  return true;
}

void Rendezvous::meet(const void* card, size_t size, const char* purpose) {
  check();
  Seat& seat = contents().seats[rank_];
  Seat::Note& note = seat.notes[++meetings_ % 2];
  std::snprintf(note.purpose, sizeof note.purpose, "%s", purpose);
  std::memcpy(note.card, card, size);
  seat.meetings = meetings_;
  Countdown countdown(timeout_);
  wait_for_all(purpose, countdown);
  for (int peer = 0; peer < ranks_; ++peer) {
    const std::string theirs = contents().seats[peer].notes[meetings_ % 2].purpose;
    if (theirs == note.purpose) continue;
    fail({KREG_MISMATCH, "the ranks disagree: " + rank_text(rank_) + " came to " + purpose + ", but " +
                             rank_text(peer) + " to " + theirs});
  }
}

uint64_t Rendezvous::missing_ranks() const {
  uint64_t missing = 0;
  for (int peer = 0; peer < ranks_; ++peer) {
    if (contents().seats[peer].meetings < meetings_) missing |= uint64_t{1} << peer;
  }
  return missing;
}

// False once nobody is missing. Throws if there is no point in waiting.
bool Rendezvous::keeps_waiting(const char* purpose, Countdown& countdown) {
  const uint64_t gone = acquire(contents().alarm.gone);
  const bool late = countdown.has_run_out();
  const uint64_t missing = missing_ranks();
  if (missing == 0) return false;
  check();
  if (interrupts_() != past_interrupts_) fail(interruption());
  if ((missing & gone) != 0) {
    fail({KREG_TIMEOUT, absence_text(contents().alarm, std::countr_zero(missing & gone)) + ", and " + rank_text(rank_) +
                            " was waiting for it to " + purpose});
  }
  if (!late) return true;
  std::string names;
  for (int peer = 0; peer < ranks_; ++peer) {
    if ((missing >> peer & 1) != 0) names += (names.empty() ? "" : ", ") + rank_text(peer);
  }
  fail({KREG_TIMEOUT, "waited " + seconds_text(seconds_of(timeout_)) + " for " + names + " to " + purpose});
}

void Rendezvous::wait_for_all(const char* purpose, Countdown& countdown) {
  while (keeps_waiting(purpose, countdown)) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

void Rendezvous::share(const void* ours, size_t size, std::byte* all) {
  forget_interrupts();
  meet(ours, size, "split the communicator");
  for (int peer = 0; peer < ranks_; ++peer) std::memcpy(all + peer * size, card_of(peer), size);
}

const std::byte* Rendezvous::card_of(int peer) const { return contents().seats[peer].notes[meetings_ % 2].card; }

void Rendezvous::check() {
  if (acquire(contents().alarm.raised) == 0) return;
  adopt_lane_fault();
  const Seat& seat = contents().seats[contents().failed_seat - 1];
  throw PluginError(seat.failure, seat.reason);
}

void Rendezvous::begin_call() {
  forget_interrupts();
  check();
}

PluginError Rendezvous::interruption() const { return {KREG_ABORTED, rank_text(rank_) + " was interrupted"}; }

// A lane shows that it waits only after its first attempt, so an interrupt stays pending for a few ticks.
void Rendezvous::pass_on_interrupt() {
  constexpr int pending_ticks = 6;
  const uint32_t interrupts = interrupts_();
  ticks_since_interrupt_ = interrupts != past_interrupts_ ? ticks_since_interrupt_ + 1 : 0;
  if (ticks_since_interrupt_ > pending_ticks) {
    past_interrupts_ = interrupts;
  } else if (ticks_since_interrupt_ > 0 && acquire(contents().alarm.stalled_in[rank_]) != 0) {
    announce(interruption());
  }
}

// Lanes cannot write words. Whichever host looks first does it for them.
void Rendezvous::adopt_lane_fault() {
  for (int reporter = 0; reporter < ranks_; ++reporter) {
    if (acquire(contents().alarm.faults[reporter].kind) == Fault::none) continue;
    return post(error_of(contents().alarm, reporter, contents().seats[reporter].timeout_seconds));
  }
}

// The text is complete before its seat is elected, so a rank that dies here leaves nothing half written.
void Rendezvous::post(const PluginError& error) {
  const std::scoped_lock lock(posting_);
  if (contents().failed_seat != 0) return;
  Seat& seat = contents().seats[rank_];
  seat.failure = error.status();
  std::snprintf(seat.reason, sizeof seat.reason, "%s", error.what());
  int nobody = 0;
  contents().failed_seat.compare_exchange_strong(nobody, rank_ + 1);
}

void Rendezvous::announce(const PluginError& error) {
  adopt_lane_fault();
  post(error);
  __atomic_store_n(&contents().alarm.raised, 1, __ATOMIC_RELEASE);
}

void Rendezvous::fail(const PluginError& error) {
  announce(error);
  check();
  throw error;
}

void Rendezvous::abort() {
  hold_failed_calls(false);
  announce({KREG_ABORTED, rank_text(rank_) + " aborted the communicator"});
}

void Rendezvous::hold_failed_calls(bool holds) const {
  __atomic_store_n(&contents().alarm.holds[rank_], holds ? 1 : 0, __ATOMIC_RELEASE);
}

// A host that never asks would otherwise hang without a word.
void Rendezvous::explain_hold() {
  const Alarm& alarm = contents().alarm;
  if (has_explained_hold_ || acquire(alarm.holds[rank_]) == 0 || acquire(alarm.gave_up[rank_]) == 0) return;
  try {
    check();
  } catch (const PluginError& error) {
    has_explained_hold_ = true;
    std::fprintf(stderr, "kreg: %s. Rank %d holds its stream until it aborts the communicator\n", error.what(), rank_);
  }
}

std::function<bool()> Rendezvous::leave() {
  Seat& ours = contents().seats[rank_];
  ours.left = true;
  return [kept = mapping_, seats = std::span(contents().seats, ranks_), process = ours.process] {
    return std::all_of(seats.begin(), seats.end(), [&](const Seat& seat) {
      return seat.process == process || seat.left || (kill(seat.pid, 0) != 0 && errno == ESRCH);
    });
  };
}

void Rendezvous::blame_self(const PluginError& error) {
  fail({error.status(), rank_text(rank_) + " failed: " + error.what()});
}

}  // namespace kreg::collectives
