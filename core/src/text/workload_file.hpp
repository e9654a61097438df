#pragma once

#include "src/text/document.hpp"

namespace kreg::core {

// A workload, a kernel set, or a record. Of a record whose last write was cut short, every whole row is read.
Document read_workload_file(const std::string& path);

}  // namespace kreg::core
