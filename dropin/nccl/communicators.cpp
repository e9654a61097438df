// Making, asking and ending communicators, and the memory that they register.
#include <cstdio>
#include <cstring>

#include "bootstrap.hpp"
#include "entry.hpp"

namespace kreg::nccl {

KREG_NCCL_SERVED Result ncclGetUniqueId(UniqueId* id);
KREG_NCCL_SERVED Result ncclCommInitRankConfig(Comm** made, int size, UniqueId id, int rank, Config* config);

namespace {

// NCCL waits for a living peer for ever, and leaves deadlines to the program. Its failed calls never end by
// themselves, so programs trust whatever a stream has passed.
constexpr CommunicatorOptions options{.timeout_seconds = 1e9, .flags = KREG_HOLD_FAILED_CALLS};

const Registry& registry() {
  static const Registry& opened = *new Registry(Registry::open());
  return opened;
}

// By name, since kreg's plugin `nccl` would come back here.
CommunicatorId make_own_id(const Place& place) {
  return Communicator::make_id(registry(), place.device, place.context != nullptr ? "collectives" : "cpu");
}

// Why kreg cannot serve this rank, or nothing, and then it fills `id`.
std::string objection_to(const Place& place, int size, CommunicatorId& id) {
  try {
    std::string objection = objection_to_size(size);
    if (objection.empty()) id = make_own_id(place);
    return objection;
  } catch (const Error& error) {
    if (error.status() != KREG_UNSUPPORTED) throw;
    return error.what();
  }
}

void turn_to_real_library(const std::string& why) {
  require_real_library(why);
  const std::string log = detail::text(secure_getenv("KREG_LOG"));
  if (!log.empty() && log != "0") std::fprintf(stderr, "kreg: the real NCCL serves, since %s\n", why.c_str());
}

UniqueId make_real_id(const std::string& why) {
  require_real_library(why);
  UniqueId id{};
  if (KREG_REAL(ncclGetUniqueId)(&id) != Result::success) {
    throw Error(KREG_INTERNAL, why + ", but the real NCCL could not make an id");
  }
  return id;
}

// A task may outlive the program's. It starts with its size.
std::vector<std::byte> copy_of(const Config* config) {
  if (config == nullptr) return {};
  const auto* const bytes = reinterpret_cast<const std::byte*>(config);
  size_t size = 0;
  std::memcpy(&size, bytes, sizeof size);
  constexpr size_t most_bytes = 4096;
  if (size > most_bytes) throw Error(KREG_INVALID, "config: was not set to NCCL_CONFIG_INITIALIZER");
  return {bytes, bytes + size};
}

Result join(Comm*& made, const Place& place, int size, const UniqueId& id, int rank, Config* config) {
  const Visit visit(place);
  Verdict verdict{.why_real = "the id is not kreg's", .own_id = {}, .real_id = id};
  if (has_registrar(id)) {
    const std::string objection = objection_to(place, size, verdict.own_id);
    // The registrar would say the same, but its process may have heard it first, and ended.
    if (!objection_to_size(size).empty()) require_real_library(objection);
    verdict = ask_registrar(id, rank, size, verdict.own_id, objection);
  }
  if (verdict.why_real.empty()) {
    made =
        Rank::adopt(Communicator::create(registry(), verdict.own_id, rank, size, place.device, options), place, false);
    return Result::success;
  }
  turn_to_real_library(verdict.why_real);
  return KREG_REAL(ncclCommInitRankConfig)(&made, size, verdict.real_id, rank, config);
}

[[noreturn]] void refuse(const char* function) {
  throw Error(KREG_UNSUPPORTED, function + std::string(" is not served for a communicator of kreg's"));
}

}  // namespace

KREG_NCCL_SERVED Result ncclGetVersion(int* number) {
  return guarded([&] { return required(number, "version") = version, Result::success; });
}

KREG_NCCL_SERVED Result ncclGetUniqueId(UniqueId* id) {
  return guarded([&] {
    UniqueId& made = required(id, "uniqueId");
    // With this variable each process makes the id for itself.
    const bool is_fixed = secure_getenv("NCCL_COMM_ID") != nullptr;
    made = is_fixed ? make_real_id("NCCL_COMM_ID is set") : start_registrar(make_real_id);
    return Result::success;
  });
}

KREG_NCCL_SERVED Result ncclCommInitRankConfig(Comm** made, int size, UniqueId id, int rank, Config* config) {
  return in_group([&] {
    required(made, "comm") = nullptr;
    if (rank < 0 || rank >= size) {
      throw Error(KREG_INVALID, "rank: " + std::to_string(rank) + " is not one of " + std::to_string(size));
    }
    add_task(made, [=, place = Place::current(), kept = copy_of(config)]() mutable {
      return join(*made, place, size, id, rank, kept.empty() ? nullptr : reinterpret_cast<Config*>(kept.data()));
    });
  });
}

KREG_NCCL_SERVED Result ncclCommInitRank(Comm** made, int size, UniqueId id, int rank) {
  return ncclCommInitRankConfig(made, size, id, rank, nullptr);
}

// The other ids would only spread the work of joining.
KREG_NCCL_SERVED Result ncclCommInitRankScalable(Comm** made, int size, int rank, int id_count, UniqueId* ids,
                                                 Config* config) {
  return guarded([&] {
    if (id_count < 1) throw Error(KREG_INVALID, "nId: must be at least 1");
    return ncclCommInitRankConfig(made, size, required(ids, "commIds"), rank, config);
  });
}

KREG_NCCL_SERVED Result ncclCommInitAll(Comm** made, int size, const int* ordinals) {
  return guarded([&] {
    if (size < 1) throw Error(KREG_INVALID, "ndev: must be at least 1");
    std::fill_n(&required(made, "comm"), size, nullptr);
    std::vector<Place> places;
    std::vector<Device> devices;
    for (int rank = 0; rank < size; ++rank) {
      devices.push_back(places.emplace_back(Place::of_gpu(ordinals != nullptr ? ordinals[rank] : rank)).device);
    }
    CommunicatorId id{};
    if (const std::string objection = objection_to(places.front(), size, id); !objection.empty()) {
      turn_to_real_library(objection);
      return KREG_REAL(ncclCommInitAll)(made, size, ordinals);
    }
    std::vector<Communicator> ranks = Communicator::create_all(registry(), id, devices, options);
    for (int rank = 0; rank < size; ++rank) made[rank] = Rank::adopt(std::move(ranks[rank]), places[rank], true);
    return Result::success;
  });
}

KREG_NCCL_SERVED Result ncclCommSplit(Comm* comm, int color, int key, Comm** made, Config* config) {
  return dispatch_in_group(comm, KREG_FORWARD(ncclCommSplit, comm, color, key, made, config), [&](Rank& rank) {
    required(made, "newcomm") = nullptr;
    add_task(comm, [=, &rank] {
      static_assert(KREG_NO_COLOR == -1, "as NCCL_SPLIT_NOCOLOR is");
      std::optional<Communicator> part = rank.communicator().split(color, key);
      if (part) *made = Rank::adopt(std::move(*part), rank.place(), rank.is_alone());
      return Result::success;
    });
  });
}

KREG_NCCL_SERVED Result ncclCommFinalize(Comm* comm) {
  if (comm == nullptr) return Result::success;
  return dispatch(comm, KREG_FORWARD(ncclCommFinalize, comm), [](Rank& rank) {
    const Rank::Use use(rank);
    rank.finish();
  });
}

KREG_NCCL_SERVED Result ncclCommDestroy(Comm* comm) {
  if (comm == nullptr) return Result::success;
  return dispatch(comm, KREG_FORWARD(ncclCommDestroy, comm), &Rank::destroy);
}

KREG_NCCL_SERVED Result ncclCommAbort(Comm* comm) {
  if (comm == nullptr) return Result::success;
  return dispatch(comm, KREG_FORWARD(ncclCommAbort, comm), &Rank::abort);
}

KREG_NCCL_SERVED Result ncclCommGetAsyncError(Comm* comm, Result* error) {
  return dispatch(comm, KREG_FORWARD(ncclCommGetAsyncError, comm, error), [&](Rank& rank) {
    Result& state = required(error, "asyncError");
    state = guarded([&] { return rank.communicator().check_status(), Result::success; });
  });
}

KREG_NCCL_SERVED Result ncclCommCount(Comm* comm, int* size) {
  return dispatch(comm, KREG_FORWARD(ncclCommCount, comm, size),
                  [&](Rank& rank) { required(size, "count") = rank.communicator().size(); });
}

KREG_NCCL_SERVED Result ncclCommUserRank(Comm* comm, int* number) {
  return dispatch(comm, KREG_FORWARD(ncclCommUserRank, comm, number),
                  [&](Rank& rank) { required(number, "rank") = rank.communicator().rank(); });
}

KREG_NCCL_SERVED Result ncclCommCuDevice(Comm* comm, int* ordinal) {
  return dispatch(comm, KREG_FORWARD(ncclCommCuDevice, comm, ordinal),
                  [&](Rank& rank) { required(ordinal, "device") = rank.place().device.ordinal; });
}

// ---- Memory. The handle of a registration is the buffer's address. ----

KREG_NCCL_SERVED Result ncclMemAlloc(void** memory, size_t bytes) {
  return guarded([&] {
    void*& made = required(memory, "ptr");
    return made = allocate(bytes), Result::success;
  });
}

KREG_NCCL_SERVED Result ncclMemFree(void* memory) {
  return guarded([&] { return release(memory), Result::success; });
}

// This one may not wait for peers, as kreg's does between processes. There the buffer stays staged.
KREG_NCCL_SERVED Result ncclCommRegister(Comm* comm, void* buffer, size_t bytes, void** handle) {
  return dispatch(comm, KREG_FORWARD(ncclCommRegister, comm, buffer, bytes, handle), [&](Rank& rank) {
    required(handle, "handle") = bytes != 0 ? buffer : nullptr;
    if (*handle != nullptr && rank.is_alone()) rank.communicator().register_buffer(buffer, bytes);
  });
}

KREG_NCCL_SERVED Result ncclCommDeregister(Comm* comm, void* handle) {
  return dispatch(comm, KREG_FORWARD(ncclCommDeregister, comm, handle), [&](Rank& rank) {
    if (handle != nullptr && rank.is_alone()) rank.communicator().deregister_buffer(handle);
  });
}

KREG_NCCL_SERVED Result ncclCommWindowRegister(Comm* comm, void* buffer, size_t bytes, void** window, int flags) {
  return dispatch_in_group(
      comm, KREG_FORWARD(ncclCommWindowRegister, comm, buffer, bytes, window, flags), [&](Rank& rank) {
        required(window, "win") = buffer;
        add_task(comm, [=, &rank] { return rank.communicator().register_buffer(buffer, bytes), Result::success; });
      });
}

KREG_NCCL_SERVED Result ncclCommWindowDeregister(Comm* comm, void* window) {
  return dispatch_in_group(comm, KREG_FORWARD(ncclCommWindowDeregister, comm, window), [&](Rank& rank) {
    if (window == nullptr) return;
    add_task(comm, [=, &rank] {
      rank.finish();  // deregistering waits for the GPU, where a call that has failed would hold on
      rank.communicator().deregister_buffer(window);
      return Result::success;
    });
  });
}

// ---- What only the real NCCL's communicators do ----

KREG_NCCL_UNSERVED Result ncclCommShrink(Comm* comm, int* excluded, int count, Comm** made, Config* config, int flags) {
  return dispatch(comm, KREG_FORWARD(ncclCommShrink, comm, excluded, count, made, config, flags),
                  [](Rank&) { refuse("ncclCommShrink"); });
}

KREG_NCCL_UNSERVED Result ncclCommRevoke(Comm* comm, int flags) {
  return dispatch(comm, KREG_FORWARD(ncclCommRevoke, comm, flags), [](Rank&) { refuse("ncclCommRevoke"); });
}

KREG_NCCL_UNSERVED Result ncclDevCommCreate(Comm* comm, const void* requirements, void* made) {
  return dispatch(comm, KREG_FORWARD(ncclDevCommCreate, comm, requirements, made),
                  [](Rank&) { refuse("ncclDevCommCreate"); });
}

KREG_NCCL_UNSERVED Result ncclDevCommDestroy(Comm* comm, const void* made) {
  return dispatch(comm, KREG_FORWARD(ncclDevCommDestroy, comm, made), [](Rank&) { refuse("ncclDevCommDestroy"); });
}

}  // namespace kreg::nccl
