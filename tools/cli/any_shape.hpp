// The kernels that let a trimmed build run its operations and types at sizes that it has not seen.
#pragma once

#include "cli/kernel_set.hpp"

namespace kreg::cli {

class AnyShape {
 public:
  // `permanent` holds the kernels that their plugins mark as any_shape.
  AnyShape(const Registry& registry, const std::vector<Item>& items, KernelNames permanent);

  // The fewest that serve each problem at other sizes: marked kernels, and others where `kept` and those fall short.
  [[nodiscard]] KernelNames kernels_for(const Device& device, const KernelNames& kept) const;

 private:
  const Registry& registry_;
  std::vector<Problem> probes_;
  KernelNames permanent_;
};

}  // namespace kreg::cli
