// GEMM on the SIMT and mma.sync mainloops: the host's side.
#pragma once

#include "common/gemm/product.hpp"
#include "common/host/compute.hpp"
#include "common/host/table.hpp"
#include "common/portable/config.hpp"
#include "common/portable/matrix.hpp"

namespace kreg {

// A plain matrix, but for its address.
StridedMatrix strided(const Matrix& matrix, int64_t depth);

void offer_portable(Rows<PortableConfig> rows, const kreg_problem& problem, const Product& product,
                    const kreg_device& device, Offers& offers);

std::unique_ptr<Plan> plan_portable(const Row<PortableConfig>& row, const kreg_problem& problem, const Product& product,
                                    const kreg_device& device, int64_t variant);

}  // namespace kreg
