// Writes the problems that a host plans into a workload file.
#pragma once

#include <unordered_map>

#include "src/problem/resolve.hpp"
#include "src/support/fork.hpp"
#include "src/support/locked_file.hpp"

namespace kreg::core {

// The file is the only state: a problem is one line, whose count has a fixed width and is raised where it lies. So it
// is complete after every call, whatever then becomes of the process, and any number of processes can share it.
class Recorder {
 public:
  // Creates the file, and refuses one that is not a record.
  explicit Recorder(std::string path);
  ~Recorder();

  // A fault of the file, such as a full disk, marks it as incomplete. The host's work goes on.
  void add(const kreg_problem& problem);

 private:
  bool raise_count(const LockedFile& file, const std::string& keys) const;
  void read_new_lines(const LockedFile& file);
  void append(const LockedFile& file, const std::string& keys) const;
  void mark_incomplete();

  std::string path_;
  ForkSafeMutex mutex_;  // taken after the file's lock, which another process may hold for long
  // What was last read of the file. Each use checks that it still holds.
  std::unordered_map<std::string, size_t> line_offsets_;  // by the text after the count
  std::string last_line_;
  size_t end_of_lines_ = 0;
  std::string unwritten_mark_;  // empty unless a problem was left out, and the file does not say so yet
};

}  // namespace kreg::core
