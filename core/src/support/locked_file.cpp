#include "src/support/locked_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <utility>

#include "src/support/error.hpp"

namespace kreg::core {
namespace {

// The result of a system call, which is made again if a signal interrupts it.
template <class Call>
auto checked(const std::string& path, Call call) {
  while (true) {
    const auto result = call();
    if (result >= 0) return result;
    if (errno != EINTR) fail(KREG_INVALID, path, ": ", std::generic_category().message(errno));
  }
}

struct stat status_of(const std::string& path, int descriptor) {
  struct stat status {};
  checked(path, [&] { return fstat(descriptor, &status); });
  return status;
}

}  // namespace

LockedFile::LockedFile(std::string path) : path_(std::move(path)) {
  try {
    while (!try_acquire()) release();
  } catch (...) {
    release();
    throw;
  }
}

// False if the holder before us replaced the file, so that our lock is on one that no longer has the name.
bool LockedFile::try_acquire() {
  constexpr mode_t all_that_umask_allows = 0666;
  descriptor_ =
      checked(path_, [&] { return open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, all_that_umask_allows); });
  const struct stat held = status_of(path_, descriptor_);
  if (!S_ISREG(held.st_mode)) fail(KREG_INVALID, path_, ": is not a regular file");
  checked(path_, [&] { return flock(descriptor_, LOCK_EX); });
  struct stat named {};
  return stat(path_.c_str(), &named) == 0 && named.st_dev == held.st_dev && named.st_ino == held.st_ino;
}

void LockedFile::release() {
  if (descriptor_ < 0) return;
  flock(descriptor_, LOCK_UN);  // closing is not enough if another thread forked meanwhile
  close(std::exchange(descriptor_, -1));
}

size_t LockedFile::size() const { return status_of(path_, descriptor_).st_size; }

std::string LockedFile::read(size_t offset, size_t bytes) const {
  std::string text(bytes, '\0');
  text.resize(checked(path_, [&] { return pread(descriptor_, text.data(), bytes, static_cast<off_t>(offset)); }));
  return text;
}

void LockedFile::write(size_t offset, std::string_view text) const {
  while (!text.empty()) {
    const size_t written =
        checked(path_, [&] { return pwrite(descriptor_, text.data(), text.size(), static_cast<off_t>(offset)); });
    offset += written;
    text.remove_prefix(written);
  }
}

void LockedFile::truncate(size_t bytes) const {
  checked(path_, [&] { return ftruncate(descriptor_, static_cast<off_t>(bytes)); });
}

void LockedFile::replace(std::string_view text) const {
  const std::string target = std::filesystem::canonical(path_).string();  // so that a link stays one
  const LockedFile draft(target + ".new");
  try {
    draft.truncate(0);
    draft.write(0, text);
    checked(draft.path_, [&] { return fchmod(draft.descriptor_, status_of(path_, descriptor_).st_mode); });
    checked(draft.path_, [&] { return fsync(draft.descriptor_); });
    checked(path_, [&] { return rename(draft.path_.c_str(), target.c_str()); });
  } catch (...) {
    unlink(draft.path_.c_str());
    throw;
  }
}

}  // namespace kreg::core
