// A model of device, as the files of measurements state it.
#pragma once

#include "src/text/document.hpp"

namespace kreg::core {

bool is_same_model(const kreg_device& left, const kreg_device& right);

// A description. The table may have `other_keys` too.
kreg_device read_model(const Document& document, const Node& table, std::vector<std::string_view> other_keys);
// Alike for two tables that read_model accepts if they state the same model.
std::string identity_of_model(const Node& table);

// The lines of the table that read_model reads.
std::string model_lines(const kreg_device& device);

}  // namespace kreg::core
