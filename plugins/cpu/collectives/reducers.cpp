#include "cpu/collectives/reducers.hpp"

#include <algorithm>

#include "common/exchange/reduction.hpp"
#include "cpu/collectives/team.hpp"

namespace kreg::collectives {
namespace {

// Small enough that the sums stay in the first-level cache while the sources pass.
constexpr int block_bytes = 2048;

// `Count` is a constant so that the loops become vector code.
template <class Sum, int Count>
void reduce_run(const Confluence& confluence, int64_t offset, std::byte* result) {
  using Stored = typename Sum::Stored;
  Sum sums[Count];
  Stored elements[Count];
  for (int source = 0; source < confluence.source_count; ++source) {
    const auto scalar = bits_as<Stored>(confluence.scalars[source]);
    std::memcpy(elements, confluence.sources[source] + offset, sizeof elements);
    for (int i = 0; i < Count; ++i) sums[i].add(elements[i], scalar);
  }
  for (int i = 0; i < Count; ++i) elements[i] = sums[i].finish(confluence.source_count);
  std::memcpy(result, elements, sizeof elements);
}

template <kreg_reduction Reduction, kreg_type Type>
void reduce(const Confluence& confluence, int64_t offset, int bytes, std::byte* result) {
  using Sum = Reducer<Reduction, Type>;
  constexpr int element_bytes = sizeof(typename Sum::Stored);
  if (bytes == block_bytes) return reduce_run<Sum, block_bytes / element_bytes>(confluence, offset, result);
  for (int done = 0; done < bytes; done += element_bytes) reduce_run<Sum, 1>(confluence, offset + done, result + done);
}

template <kreg_reduction Reduction, kreg_type... Types>
HostCombiner::Reduce reducer_among(kreg_type type) {
  HostCombiner::Reduce found = nullptr;
  ((found = type == Types ? reduce<Reduction, folded_type(Reduction, Types)> : found), ...);
  return found;
}

template <kreg_reduction... Reductions>
HostCombiner::Reduce reducer_for(kreg_reduction reduction, kreg_type type) {
  constexpr std::array by_reduction{
      reducer_among<Reductions, KREG_TYPE_S8, KREG_TYPE_U8, KREG_TYPE_S32, KREG_TYPE_U32, KREG_TYPE_S64, KREG_TYPE_U64,
                    KREG_TYPE_F16, KREG_TYPE_BF16, KREG_TYPE_F32, KREG_TYPE_F64>...};
  return by_reduction.at(reduction)(type);
}

}  // namespace

HostCombiner::HostCombiner(const kreg_call& call)
    : reduce_(reduces(call.op)
                  ? reducer_for<KREG_REDUCTION_SUM, KREG_REDUCTION_PROD, KREG_REDUCTION_MIN, KREG_REDUCTION_MAX,
                                KREG_REDUCTION_AVG, KREG_REDUCTION_PREMULSUM>(call.reduction, call.type)
                  : nullptr),
      element_bytes_(bytes_of(call.type, 1)) {}

uint64_t HostCombiner::read_scalar(const void* address) const {
  uint64_t scalar = 0;
  std::memcpy(&scalar, address, element_bytes_);
  return scalar;
}

void HostCombiner::combine(const Confluence& confluence) const {
  std::array<std::byte, block_bytes> result;
  const int64_t step = moves() ? 16 * block_bytes : block_bytes;
  for (int64_t offset = 0; offset < confluence.bytes; offset += step) {
    const auto bytes = static_cast<int>(std::min(step, confluence.bytes - offset));
    if (!moves()) reduce_(confluence, offset, bytes, result.data());
    const std::byte* from = moves() ? confluence.sources[0] + offset : result.data();
    for (int i = 0; i < confluence.target_count; ++i) ThreadTeam::copy({confluence.targets[i] + offset, from, bytes});
  }
}

uint64_t HostCombiner::PacketSum::finish(int ranks) const {
  std::array<const std::byte*, max_ranks> sources{};
  for (int rank = 0; rank < ranks; ++rank) sources[rank] = reinterpret_cast<const std::byte*>(&words_[rank]);
  uint64_t result = 0;
  combiner_.reduce_({sources.data(), ranks, nullptr, 0, scalars_.data(), Packet::payload}, 0, Packet::payload,
                    reinterpret_cast<std::byte*>(&result));
  return result;
}

}  // namespace kreg::collectives
