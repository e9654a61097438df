// The costs that `kreg calibrate` fitted.
#pragma once

#include <kreg/kreg.h>

#include <filesystem>
#include <map>
#include <vector>

namespace kreg::core {

class Document;

class Calibration {
 public:
  // For one model of device. Each release has its own formulas, so an entry serves only the release that fitted it.
  struct Entry {
    kreg_device device;
    std::string release;
    std::map<std::string, double, std::less<>> costs;

    [[nodiscard]] bool is_of_this_release() const { return release == kreg_version(); }
    [[nodiscard]] double value_of(std::string_view name, double built_in) const;
  };

  // Adds the entry to a file, or replaces that of its model and release. Null only makes sure that the file is sound.
  static void store(const std::string& path, const Entry* entry);

  Calibration() = default;
  explicit Calibration(const std::filesystem::path& path);

  // Empty if there is no file.
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

 private:
  explicit Calibration(const Document& document);

  [[nodiscard]] std::string text() const;

  std::string path_;
  std::vector<Entry> entries_;
};

}  // namespace kreg::core
