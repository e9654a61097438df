// Cuts products into tasks.
#pragma once

#include "cpu/plan/schedule.hpp"

namespace kreg::cpu {

enum class Method { packed, streamed };

// Whether the streamed kernel serves a gemm's product.
bool can_stream(const Product& product, const ProductConfig& config);

// Only a single product can be cut into several slices.
Schedule<ProductJob> schedule_products(std::span<const Product> products, const Formats& formats, Method method,
                                       const ProductConfig& config, const Processor& processor, int64_t slices);

}  // namespace kreg::cpu
