// A file that threads and processes change in turn.
#pragma once

#include <string>
#include <string_view>

namespace kreg::core {

class LockedFile {
 public:
  // Creates the file if it is absent, and waits for its lock. Every fault is a Failure that names the path.
  explicit LockedFile(std::string path);
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;
  ~LockedFile() { release(); }

  [[nodiscard]] size_t size() const;
  // Fewer bytes if the file ends first.
  [[nodiscard]] std::string read(size_t offset, size_t bytes) const;
  void write(size_t offset, std::string_view text) const;
  void truncate(size_t bytes) const;
  // Puts a new file in its place, all at once. This object is then of no more use.
  void replace(std::string_view text) const;

 private:
  bool try_acquire();
  void release();

  std::string path_;
  int descriptor_ = -1;
};

// A kill can cut a write short only where it crosses a page of the file. This is the line of blanks, if any, to put at
// `offset` so that the `bytes` after it lie in one page.
std::string padding_to_one_page(size_t offset, size_t bytes);

}  // namespace kreg::core
