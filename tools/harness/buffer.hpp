// Memory that is kept from one problem to the next, and guarded.
#pragma once

#include <string>

#include "harness/machine.hpp"

namespace kreg::harness {

// An allocation that only grows: pinning and mapping memory cost more than checking a small problem does.
class Block {
 public:
  Block(Machine& machine, Side side) : machine_(machine), side_(side) {}

  // Growing loses the contents.
  std::byte* reserve(size_t bytes);
  void release();
  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] size_t capacity() const { return capacity_; }

 private:
  Machine& machine_;
  Side side_;
  Memory memory_;
  size_t capacity_ = 0;
};

enum class Fence {
  guard_zones,
  allocation,  // each buffer ends where its own allocation does, for a tool that watches every access
};

// Device memory between two guard zones. A host image of it covers the zones too.
class Buffer {
 public:
  Buffer(Machine& machine, Fence fence);

  // data() gets exactly this alignment, or is null for no bytes.
  void place(size_t bytes, size_t alignment, std::byte poison);

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] size_t bytes() const { return bytes_; }
  [[nodiscard]] size_t image_bytes() const { return bytes_ == 0 ? 0 : bytes_ + 2 * guard_; }
  [[nodiscard]] std::byte* data_in(const Block& image) const { return image.data() + guard_; }

  // These enqueue.
  void poison() const;
  void upload(const Block& image) const;
  void download(Block& image) const;

  // Sizes the image, and poisons its guard zones.
  void prepare(Block& image) const;
  // Where the guard zones were written; empty if they are intact. Waits for the device.
  [[nodiscard]] std::string trespass(Block& scratch) const;

 private:
  Machine& machine_;
  Block block_;
  size_t guard_;
  std::byte* data_ = nullptr;
  size_t bytes_ = 0;
  std::byte poison_{};
};

}  // namespace kreg::harness
