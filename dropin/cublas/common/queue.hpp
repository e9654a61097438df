// Enqueues the products of one call.
#pragma once

#include "common/handle.hpp"
#include "common/product.hpp"

namespace kreg::cublas {

// A workspace of at least this size is all that a product uses. With less, the handle's pool may stand in.
inline constexpr size_t sufficient_workspace_bytes = size_t{1} << 20;

// The `max_workspace` of a product that is given so many bytes.
int64_t workspace_limit(size_t given_bytes, const Device& device);

// kreg's strides are never negative, so a batch that has such a stride is planned as one of its matrices.
Problem plannable_part(Problem problem);

class Queue {
 public:
  Queue(Handle& handle, void* stream, Workspace workspace)
      : pool_(handle.pool), device_(current_device(handle.ordinal)), stream_(stream), workspace_(workspace) {}
  explicit Queue(Handle& handle) : Queue(handle, handle.stream, handle.workspace) {}

  // Sets `align` from the pointers, and `max_workspace` unless it is given. Batch strides may be negative.
  void run(const Product& product) const;
  void run(Product product, const Factors& factors) const;

  [[nodiscard]] Scratch scratch(int64_t elements, kreg_type type) const;
  [[nodiscard]] void* stream() const { return stream_; }

 private:
  void run_each_matrix(const Product& product) const;

  ScratchPool& pool_;
  const Device& device_;
  void* stream_;
  Workspace workspace_;
};

}  // namespace kreg::cublas
