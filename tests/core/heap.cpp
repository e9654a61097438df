#include "heap.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace kreg::test {
namespace {

constexpr int64_t no_shortage = -1;

std::atomic<int64_t> live_blocks = 0;  // relaxed, or it would order the threads and hide their races
thread_local int64_t blocks_granted = no_shortage;

void* allocate(size_t bytes) noexcept {
  if (blocks_granted != no_shortage && blocks_granted-- == 0) return nullptr;
  live_blocks.fetch_add(1, std::memory_order_relaxed);
  return std::malloc(std::max<size_t>(bytes, 1));
}

void release(void* block) noexcept {
  if (block != nullptr) live_blocks.fetch_sub(1, std::memory_order_relaxed);
  std::free(block);
}

}  // namespace

int64_t live_heap_blocks() { return live_blocks; }

Shortage::Shortage(int64_t granted) { blocks_granted = granted; }
Shortage::~Shortage() { blocks_granted = no_shortage; }
bool Shortage::has_struck() { return blocks_granted == no_shortage; }

}  // namespace kreg::test

void* operator new(size_t bytes) {
  if (void* block = kreg::test::allocate(bytes)) return block;
  throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return kreg::test::allocate(bytes); }
void operator delete(void* block) noexcept { kreg::test::release(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { kreg::test::release(block); }
