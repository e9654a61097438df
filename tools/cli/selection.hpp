// The device and the problems that the options name.
#pragma once

#include <kreg/kreg.hpp>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "harness/contender.hpp"

namespace kreg::cli {

struct Item {
  std::string name;
  std::string label;  // the name, and what tells this row from the others of its sweep
  std::string words;
  int64_t count = 1;
  Problem problem;
};

class Selection {
 public:
  enum class Records { any, complete };

  // Applies --filter and --shard.
  explicit Selection(const Options& options, Records accepted = Records::any);

  [[nodiscard]] const std::vector<Item>& items() const { return items_; }
  [[nodiscard]] int label_width() const;

 private:
  std::shared_ptr<kreg_workload> workload_;  // holds the problems' strings
  std::vector<Item> items_;
};

// What --config, --tuning and --costs say. The harness's own plans are never recorded.
kreg_registry_options registry_options(const Options& options);
Registry open_registry(const Options& options);

Device find_device(const Options& options);
std::string describe(const Device& device);

template <class T>
std::vector<T> shard_of(const std::vector<T>& all, const Options& options) {
  std::vector<T> shard;
  for (size_t i = options.shard; i < all.size(); i += options.shards) shard.push_back(all[i]);
  return shard;
}

enum class Status { ok, wrong, unsupported };

const char* name_of(Status status);
harness::KernelName name_in(const Verdict& verdict);
// The kernel with its variant, if it has one.
std::string describe(const harness::KernelName& name);
// The members that every command prints for a problem.
Json problem_json(const Item& item, const harness::KernelName& name, Status status);

}  // namespace kreg::cli
