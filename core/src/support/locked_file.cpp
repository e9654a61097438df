#include "src/support/locked_file.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <utility>
#include <vector>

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

void write_all(const std::string& path, int descriptor, size_t offset, std::string_view text) {
  while (!text.empty()) {
    const size_t written =
        checked(path, [&] { return pwrite(descriptor, text.data(), text.size(), static_cast<off_t>(offset)); });
    offset += written;
    text.remove_prefix(written);
  }
}

// A lock lasts while any copy of its descriptor is open. A forked child closes its copies, or it would keep the lock
// of a parent that was killed, and then wait for it.
std::mutex descriptors_mutex;
std::vector<int>& open_descriptors = *new std::vector<int>;  // outlasts a host's static destructors

void close_inherited_descriptors() {
  for (const int descriptor : open_descriptors) close(descriptor);
  open_descriptors.clear();
  descriptors_mutex.unlock();
}

[[maybe_unused]] const int watches_forks =
    pthread_atfork([] { descriptors_mutex.lock(); }, [] { descriptors_mutex.unlock(); }, close_inherited_descriptors);

int open_or_create(const std::string& path) {
  constexpr mode_t all_that_umask_allows = 0666;
  const std::lock_guard lock(descriptors_mutex);
  open_descriptors.reserve(open_descriptors.size() + 1);
  return open_descriptors.emplace_back(
      checked(path, [&] { return open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, all_that_umask_allows); }));
}

// Only root may give a file away, and only a member may choose its group.
void copy_access(const struct stat& old, const std::string& path, int descriptor) {
  [[maybe_unused]] const bool has_group =
      fchown(descriptor, old.st_uid, old.st_gid) == 0 || fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
  checked(path, [&] { return fchmod(descriptor, old.st_mode); });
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
  descriptor_ = open_or_create(path_);
  const struct stat held = status_of(path_, descriptor_);
  if (!S_ISREG(held.st_mode)) fail(KREG_INVALID, path_, ": is not a regular file");
  checked(path_, [&] { return flock(descriptor_, LOCK_EX); });
  struct stat named {};
  return stat(path_.c_str(), &named) == 0 && named.st_dev == held.st_dev && named.st_ino == held.st_ino;
}

void LockedFile::release() {
  if (descriptor_ < 0) return;
  flock(descriptor_, LOCK_UN);  // a child that has yet to exec may hold a copy
  const std::lock_guard lock(descriptors_mutex);
  std::erase(open_descriptors, descriptor_);
  close(std::exchange(descriptor_, -1));
}

size_t LockedFile::size() const { return status_of(path_, descriptor_).st_size; }

std::string LockedFile::read(size_t offset, size_t bytes) const {
  std::string text(bytes, '\0');
  text.resize(checked(path_, [&] { return pread(descriptor_, text.data(), bytes, static_cast<off_t>(offset)); }));
  return text;
}

void LockedFile::write(size_t offset, std::string_view text) const { write_all(path_, descriptor_, offset, text); }

void LockedFile::truncate(size_t bytes) const {
  checked(path_, [&] { return ftruncate(descriptor_, static_cast<off_t>(bytes)); });
}

void LockedFile::replace(std::string_view text) const {
  const std::filesystem::path target = std::filesystem::canonical(path_);  // so that a link stays one
  std::string draft_path = target.parent_path() / ".kreg-XXXXXX";
  const int draft = checked(target.parent_path(), [&] { return mkostemp(draft_path.data(), O_CLOEXEC); });
  try {
    write_all(path_, draft, 0, text);
    copy_access(status_of(path_, descriptor_), path_, draft);
    checked(path_, [&] { return fsync(draft); });
    checked(path_, [&] { return rename(draft_path.c_str(), target.c_str()); });
  } catch (...) {
    close(draft);
    unlink(draft_path.c_str());
    throw;
  }
  close(draft);
}

std::string padding_to_one_page(size_t offset, size_t bytes) {
  constexpr size_t smallest_page = 4096;
  const size_t room = smallest_page - offset % smallest_page;
  return bytes <= room ? "" : std::string(room - 1, ' ') + '\n';
}

}  // namespace kreg::core
