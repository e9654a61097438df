// One lane's part in a set of sends and receives. The team serves whichever channel is ready and blocks on none, so
// the order of the transfers cannot cause a deadlock.
//
// A sender posts a message and waits for its receipt. The message gives the address of the sender's buffer, from which
// the receiver copies it all, or stands for one piece in the sender's slot.
#pragma once

#include "common/exchange/lane.hpp"

namespace kreg::collectives {

// Shared by a team.
struct ExchangeScratch {
  enum class Phase : int { waiting, ready, finished };

  struct Progress {
    Phase phase;
    int transfer;
    int64_t done;  // bytes of this lane's share
    Segment piece;
    Patience patience;
  };

  uint64_t clock;
  Progress channels[Exchange::max_channels];
};

template <class Team>
class ExchangeLane {
 public:
  KREG_LANE ExchangeLane(const Exchange& exchange, int index, ExchangeScratch& scratch)
      : exchange_(exchange), lane_(exchange.member, index), scratch_(scratch) {}

  KREG_LANE void run() const {
    if (!lane_.enter(scratch_.clock)) return;
    for_channels([&](const Channel& channel, Progress& progress) {
      progress = {};
      turn_to(channel.first, channel, progress);
      return true;
    });
    for (bool finished = false; !finished;) {
      if (!Team::all(
              for_channels([&](const Channel& channel, Progress& progress) { return poll(channel, progress); }))) {
        return retract_messages();
      }
      finished = serve_ready_channels();
    }
    lane_.leave(scratch_.clock);
  }

 private:
  using Phase = ExchangeScratch::Phase;
  using Progress = ExchangeScratch::Progress;

  // Each channel belongs to one thread, which alone writes its progress.
  template <class Step>
  KREG_LANE bool for_channels(Step step) const {
    for (int i = Team::index(); i < exchange_.channel_count; i += Team::size()) {
      if (!step(exchange_.channels[i], scratch_.channels[i])) return false;
    }
    return true;
  }

  [[nodiscard]] KREG_LANE int64_t start(const Transfer& transfer) const { return lane_.index() * transfer.lane_bytes; }
  [[nodiscard]] KREG_LANE int64_t share(const Transfer& transfer) const {
    return clamped(transfer.bytes - start(transfer), transfer.lane_bytes);
  }

  // Skips the transfers that leave this lane nothing. The first lane takes part in empty ones too.
  KREG_LANE void turn_to(int transfer, const Channel& channel, Progress& progress) const {
    while (transfer < channel.end && lane_.index() != 0 && share(exchange_.transfers[transfer]) == 0) ++transfer;
    progress.transfer = transfer;
    progress.done = 0;
  }

  KREG_LANE bool poll(const Channel& channel, Progress& progress) const {
    if (progress.phase == Phase::finished) return true;
    const int peer = channel.peer;
    const Control& control = lane_.control(lane_.rank());
    const bool over = progress.transfer == channel.end;
    const bool clear = channel.sends
                           ? Team::load_acquire(&control.receipts[peer]) == lane_.state().sent[peer]
                           : over || Team::load_acquire(&control.messages[peer].number) > lane_.state().received[peer];
    const Transfer& transfer = exchange_.transfers[over ? channel.end - 1 : progress.transfer];
    if (!clear) {
      progress.phase = Phase::waiting;
      return lane_.endure(progress.patience, peer, transfer.signature);
    }
    lane_.relieve(progress.patience);
    progress.phase = over ? Phase::finished : Phase::ready;
    if (over) return true;

    const int64_t offset = start(transfer) + progress.done;
    const int64_t left = share(transfer) - progress.done;
    const int64_t staged = clamped<int64_t>(left, lane_.slot_bytes());
    if (channel.sends) {
      const bool stages = transfer.exposed_at == 0;
      progress.piece = {lane_.slot(lane_.rank(), peer), transfer.buffer + offset, stages ? staged : 0};
      progress.done += stages ? staged : left;
      return true;
    }
    const uint64_t address = Team::load(&control.messages[peer].address);
    progress.piece = address == 0
                         ? Segment{transfer.buffer + offset, lane_.slot(peer, lane_.rank()), staged}
                         : Segment{transfer.buffer + offset, reinterpret_cast<std::byte*>(address + offset), left};
    progress.done += progress.piece.bytes;
    return lane_.agree(peer, transfer.signature, Team::load(&control.messages[peer].signature));
  }

  // True once every channel has finished.
  KREG_LANE bool serve_ready_channels() const {
    bool finished = true;
    for (int i = 0; i < exchange_.channel_count; ++i) {
      Progress& progress = scratch_.channels[i];
      finished = finished && progress.phase == Phase::finished;
      if (progress.phase != Phase::ready) continue;
      Team::copy(progress.piece);
      Team::sync();
      if (Team::index() == i % Team::size()) signal(exchange_.channels[i], progress);
    }
    Team::sync();
    return finished;
  }

  KREG_LANE void signal(const Channel& channel, Progress& progress) const {
    const Transfer& transfer = exchange_.transfers[progress.transfer];
    Control& theirs = lane_.control(channel.peer);
    if (channel.sends) {
      Message& message = theirs.messages[lane_.rank()];
      Team::store(&message.signature, transfer.signature);
      Team::store(&message.address, transfer.exposed_at);
      Team::store_release(&message.number, ++lane_.state().sent[channel.peer]);
    } else {
      Team::store_release(&theirs.receipts[lane_.rank()], ++lane_.state().received[channel.peer]);
    }
    if (progress.done == share(transfer)) turn_to(progress.transfer + 1, channel, progress);
  }

  // A receiver that comes late must not read a buffer that its owner has given up.
  KREG_LANE void retract_messages() const {
    for_channels([&](const Channel& channel, Progress&) {
      if (channel.sends) Team::store(&lane_.control(channel.peer).messages[lane_.rank()].number, 0);
      return true;
    });
  }

  const Exchange& exchange_;
  Lane<Team> lane_;
  ExchangeScratch& scratch_;
};

}  // namespace kreg::collectives
