// The winners that `kreg tune` measured.
#pragma once

#include <filesystem>
#include <unordered_map>

#include "src/problem/resolve.hpp"

namespace kreg::core {

class Document;
struct Node;

struct Winner {
  std::string plugin;
  std::string kernel;
  int64_t variant = 0;
  double us = 0;
};

class Tuning {
 public:
  struct Model {
    kreg_device device;  // a description
    // With the words of their problems, in the file's order, which its comments may rely on.
    std::vector<std::pair<std::string, Winner>> winners;
    std::unordered_map<std::string, size_t> index_of_problem;
  };

  static Document read_document(const std::string& path, std::string text);
  // Alike for two tables of a sound file if they state the same model, or a winner of the same problem.
  static std::string identity_of_table(const Node& table);

  Tuning() = default;
  explicit Tuning(const Document& document);
  explicit Tuning(const std::filesystem::path& path);

  [[nodiscard]] const std::vector<Model>& models() const { return models_; }
  // Null if the problem was not tuned on this model of device.
  [[nodiscard]] const Winner* find(const kreg_problem& problem, const kreg_device& device) const;

  void set(const kreg_problem& problem, const kreg_device& device, const Winner& winner);
  void override_with(const Tuning& other);

  // The whole file, and its [[device]] tables alone.
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string tables() const;

 private:
  void set(const std::string& identity, const kreg_device& device, const Winner& winner);

  std::vector<Model> models_;
};

}  // namespace kreg::core
