#include "harness/buffer.hpp"

#include <algorithm>
#include <cstdint>

namespace kreg::harness {

std::byte* Block::reserve(size_t bytes) {
  if (bytes > capacity_) {
    const size_t capacity = std::max(bytes, 2 * capacity_);
    release();
    memory_ = machine_.allocate(side_, capacity);
    capacity_ = capacity;
  }
  return data();
}

void Block::release() {
  if (memory_) machine_.synchronize();
  memory_.reset();
  capacity_ = 0;
}

Buffer::Buffer(Machine& machine, Fence fence)
    : machine_(machine), block_(machine, Side::device), guard_(fence == Fence::guard_zones ? 16384 : 0) {}

void Buffer::place(size_t bytes, size_t alignment, std::byte poison) {
  data_ = nullptr;
  bytes_ = 0;
  poison_ = poison;
  if (bytes == 0) return;
  if (guard_ == 0) block_.release();

  // The first odd multiple of the alignment past the guard zone.
  const size_t slack = alignment < Machine::allocation_alignment ? alignment : 2 * alignment;
  std::byte* first = block_.reserve(slack + bytes + 2 * guard_) + guard_;
  data_ = first + (alignment - reinterpret_cast<uintptr_t>(first)) % (2 * alignment);
  bytes_ = bytes;
}

void Buffer::poison() const {
  if (bytes_ != 0) machine_.fill(data_ - guard_, poison_, image_bytes());
}

void Buffer::upload(const Block& image) const {
  if (bytes_ != 0) machine_.copy(data_ - guard_, image.data(), image_bytes());
}

void Buffer::download(Block& image) const {
  if (bytes_ != 0) machine_.copy(image.reserve(image_bytes()), data_ - guard_, image_bytes());
}

void Buffer::prepare(Block& image) const {
  if (bytes_ == 0) return;
  std::fill_n(image.reserve(image_bytes()), guard_, poison_);
  std::fill_n(data_in(image) + bytes_, guard_, poison_);
}

std::string Buffer::trespass(Block& scratch) const {
  if (bytes_ == 0 || guard_ == 0) return {};
  std::byte* before = scratch.reserve(2 * guard_);
  std::byte* after = before + guard_;
  machine_.copy(before, data_ - guard_, guard_);
  machine_.copy(after, data_ + bytes_, guard_);
  machine_.synchronize();

  const auto first_written = [&](const std::byte* zone) {
    return static_cast<size_t>(std::find_if(zone, zone + guard_, [&](std::byte b) { return b != poison_; }) - zone);
  };
  if (const size_t at = first_written(after); at < guard_) {
    return "written past its end: at byte " + std::to_string(bytes_ + at) + " of " + std::to_string(bytes_);
  }
  if (const size_t at = first_written(before); at < guard_) {
    return "written before its start: at byte -" + std::to_string(guard_ - at);
  }
  return {};
}

}  // namespace kreg::harness
