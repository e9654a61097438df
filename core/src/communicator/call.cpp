#include "src/communicator/call.hpp"

namespace kreg::core {
namespace {

void reset_unused(kreg_call& call) {
  constexpr kreg_call defaults;
  if (!contains(reductions, call.op)) call.reduction = defaults.reduction;
  if (call.op != KREG_OP_REDUCE && call.op != KREG_OP_BROADCAST) call.root = defaults.root;
  if (call.op != KREG_OP_SENDRECV) call.to = call.from = KREG_NO_RANK;
  if (call.reduction != KREG_REDUCTION_PREMULSUM) {
    call.scalar = nullptr;
    call.scalar_on_device = 0;
  }
  if (call.op == KREG_OP_SENDRECV && call.to == KREG_NO_RANK && call.from == KREG_NO_RANK) {
    fail(KREG_INVALID, "sendrecv: both to and from are KREG_NO_RANK");
  }
}

void check_peer(const char* name, int peer, int size) {
  if (peer < KREG_NO_RANK || peer >= size) fail(KREG_INVALID, name, ": ", peer, " is not a rank; there are ", size);
}

void check_pointer(const char* name, const void* pointer, size_t alignment) {
  if (pointer == nullptr) fail(KREG_INVALID, name, " is null");
  if (reinterpret_cast<uintptr_t>(pointer) % alignment != 0) {
    fail(KREG_INVALID, name, " is not aligned to its type's ", alignment, " bytes");
  }
}

void check_overlap(const kreg_call& call, int rank, size_t send_bytes, size_t recv_bytes) {
  const auto send = reinterpret_cast<uintptr_t>(call.send);
  const auto recv = reinterpret_cast<uintptr_t>(call.recv);
  if (send >= recv + recv_bytes || recv >= send + send_bytes) return;
  const auto require = [&](bool in_place, const char* rule) {
    if (!in_place) fail(KREG_INVALID, op_name(call.op), ": send and recv overlap, but ", rule);
  };
  switch (call.op) {
    case KREG_OP_SENDRECV: return require(false, "it cannot run in place");
    case KREG_OP_REDUCE_SCATTER:
      return require(recv == send + rank * recv_bytes, "in place means recv == send + rank * elements");
    case KREG_OP_ALL_GATHER:
      return require(send == recv + rank * send_bytes, "in place means send == recv + rank * elements");
    default: return require(send == recv, "in place means send == recv");
  }
}

void check_buffers(kreg_call& call, int rank, const Resolved& resolved) {
  const Footprint& send = resolved.footprints[KREG_OPERAND_A];
  const Footprint& recv = resolved.footprints[KREG_OPERAND_OUT];
  const bool exchange = call.op == KREG_OP_SENDRECV;
  const bool sends = exchange ? call.to != KREG_NO_RANK : call.op != KREG_OP_BROADCAST || rank == call.root;
  const bool receives = exchange ? call.from != KREG_NO_RANK : call.op != KREG_OP_REDUCE || rank == call.root;
  if (!sends || send.bytes == 0) call.send = nullptr;
  if (!receives || recv.bytes == 0) call.recv = nullptr;
  if (call.elements == 0) return;
  if (sends) check_pointer("send", call.send, send.alignment);
  if (receives) check_pointer("recv", call.recv, recv.alignment);
  if (sends && receives) check_overlap(call, rank, send.bytes, recv.bytes);
}

}  // namespace

kreg_problem settle_call(kreg_call& call, int rank, int size, const Provider& provider) {
  if (!contains(collectives, call.op)) {
    fail(KREG_INVALID, "op: must be one of ", list_values(*find_key("op"), collectives));
  }
  reset_unused(call);
  const Resolved resolved = resolve({.op = call.op,
                                     .type = call.type,
                                     .ranks = size,
                                     .elements = call.elements,
                                     .root = call.root,
                                     .reduction = call.reduction});
  check_peer("to", call.to, size);
  check_peer("from", call.from, size);
  check_buffers(call, rank, resolved);
  if (call.reduction == KREG_REDUCTION_PREMULSUM) check_pointer("scalar", call.scalar, kreg_type_bits(call.type) / 8);
  if (const Key* key = provider.vocabulary.first_unknown(resolved)) {
    fail(KREG_UNSUPPORTED, provider.name, ": ", provider.vocabulary.why_unknown(resolved, *key));
  }
  return resolved.problem;
}

}  // namespace kreg::core
