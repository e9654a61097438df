// The winners that `kreg tune` measured.
#pragma once

#include <filesystem>
#include <map>

#include "src/problem/resolve.hpp"

namespace kreg::core {

struct Winner {
  std::string plugin;
  std::string kernel;
  int64_t variant = 0;
  double us = 0;
};

class Tuning {
 public:
  struct Model {
    kreg_device device;                     // a description
    std::map<std::string, Winner> winners;  // by the words of their problems
  };

  Tuning() = default;
  explicit Tuning(const std::filesystem::path& path);

  [[nodiscard]] const std::vector<Model>& models() const { return models_; }
  // Null if the problem was not tuned on this model of device.
  [[nodiscard]] const Winner* find(const kreg_problem& problem, const kreg_device& device) const;

  void set(const kreg_problem& problem, const kreg_device& device, const Winner& winner);
  [[nodiscard]] std::string text() const;

 private:
  std::vector<Model> models_;
};

}  // namespace kreg::core
