// The rows of `run` and `bench` that are collectives.
#pragma once

#include <map>

#include "cli/report.hpp"
#include "harness/collectives/ensemble.hpp"

namespace kreg::cli {

class CollectiveRunner {
 public:
  // Must be made before CUDA starts.
  CollectiveRunner(const Options& options, const Selection& selection, bool timed);

  Row run(harness::Rig& rig, const Item& item);

 private:
  using Key = std::pair<std::string, int>;  // a plugin, and a number of ranks

  // Forgets the ensemble if `use` throws, since a failed communicator stays failed.
  void with_ensemble(harness::Rig& rig, const Key& key, const std::function<void(harness::Ensemble&)>& use);
  void time_peer(harness::Rig& rig, Row& row);

  const Options& options_;
  bool timed_;
  double copy_bandwidth_ = NAN;
  std::map<Key, harness::Ensemble> ensembles_;
};

// What a timed collective adds to its row.
void add_bandwidths(const Row& row, Json& json);
std::string bandwidth_text(const Row& row);

}  // namespace kreg::cli
