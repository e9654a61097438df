#include "src/text/workload_file.hpp"

#include "src/text/record.hpp"

namespace kreg::core {

Document read_workload_file(const std::string& path) {
  constexpr int workload_version = 1;
  std::string text = read_file(path);
  if (const std::optional<record::Repair> repair = record::repair_for(text); repair && record::has_title(text)) {
    text.replace(repair->kept_bytes, std::string::npos, repair->ending);
  }
  // A kernel set is also the workload that it was made for.
  return {path, std::move(text), workload_version, {"problem", "defaults", "kernels"}};
}

}  // namespace kreg::core
