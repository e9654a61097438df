// A communicator that kreg serves.
#pragma once

#include <kreg/communicator.hpp>
#include <optional>

#include "place.hpp"

namespace kreg::nccl {

// A premultiplied sum that the program has made.
struct ScaledSum {
  DataType type;
  const void* on_device;  // null if `on_host` holds the scalar
  uint64_t on_host;
};

class Rank {
 public:
  // The program owns the result until it is destroyed or aborted. `is_alone`: every rank is in this process.
  static Comm* adopt(Communicator communicator, const Place& place, bool is_alone);
  // Null for one of the real NCCL's, and throws for what is neither.
  static Rank* of(Comm* handle);

  // While one exists, a thread may be waiting in the rank. An abort then ends the wait, and leaves the release to it.
  class Use {
   public:
    explicit Use(Rank& rank);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

   private:
    Rank& rank_;
  };

  // Makes the calls, of which `ranks` are the owners, as one group.
  static void submit(std::span<const Call> calls, std::span<Rank* const> ranks);

  [[nodiscard]] const Communicator& communicator() const { return communicator_; }
  [[nodiscard]] const Place& place() const { return place_; }
  [[nodiscard]] bool is_alone() const { return is_alone_; }

  Operator add_sum(const ScaledSum& sum);
  // Throws unless this rank has made it. Clearing the entry destroys it.
  std::optional<ScaledSum>& sum(Operator made);

  // Waits for the calls, and throws if any has failed.
  void finish() const;
  // Both release the rank.
  void destroy();
  void abort();

 private:
  Rank(Communicator communicator, const Place& place, bool is_alone);

  [[nodiscard]] bool is_idle() const { return uses_ == 0 && chain_.is_idle(); }
  static void release_aborted();
  static void release_after_abort();
  // For a failure that the program is about to be told of, so that it can clean up.
  void end_hold_if_failed() const;

  static constexpr uint64_t our_tag = 0x6c63636e6765726b;

  uint64_t tag_ = our_tag;  // first, where the real NCCL's has a constant of its own
  Place place_;
  CallChain chain_;
  Communicator communicator_;
  bool is_alone_;
  int uses_ = 0;  // this and the next are under the process's mutex
  bool is_aborted_ = false;
  std::vector<std::optional<ScaledSum>> sums_;
};

}  // namespace kreg::nccl
