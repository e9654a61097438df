#pragma once

#include <map>
#include <mutex>

namespace kreg {

// What the driver has answered. Made with new and never destroyed: a host may still plan from its static destructors.
template <class Key, class Value>
class Memo {
 public:
  template <class Ask>
  Value get(const Key& key, Ask ask) {
    const std::scoped_lock lock(mutex_);
    const auto known = values_.find(key);
    return known != values_.end() ? known->second : values_.emplace(key, ask()).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<Key, Value> values_;
};

}  // namespace kreg
