#pragma once

#include <list>
#include <memory>
#include <unordered_map>

#include "src/plan/plan.hpp"
#include "src/support/fork.hpp"

namespace kreg::core {

// The plans that were used last. Problems that differ only in scalars of the same class share one.
class PlanCache {
 public:
  static constexpr size_t capacity = 1024;

  // Takes `align`, `max_workspace` and the scalars from what is passed.
  void run(const Registry& registry, kreg_problem problem, const kreg_device& device, kreg_operands operands,
           Workspace workspace, void* stream);

 private:
  // A run keeps its plan alive, should another thread evict it meanwhile.
  using SharedPlan = std::shared_ptr<const Plan>;

  struct Identity {
    uint64_t hash;
    kreg_problem problem;
    kreg_device device;
  };
  struct Entry {
    Identity identity;
    std::string plugin_pin, kernel_pin;  // the text behind the problem's pointers
    SharedPlan plan;
  };

  SharedPlan find(const Identity& identity);
  void insert(const Identity& identity, const SharedPlan& plan);

  ForkSafeMutex mutex_;
  std::list<Entry> by_recency_;
  std::unordered_map<uint64_t, std::list<Entry>::iterator> by_hash_;  // of two that collide, the later stays
};

}  // namespace kreg::core
