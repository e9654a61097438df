// Structs that start with their size, as older and newer releases lay them out.
#pragma once

#include <algorithm>
#include <cstring>

#include "src/support/error.hpp"

namespace kreg::core {

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(KREG_INVALID, name, " is null");
  return *pointer;
}

inline std::span<const char* const> strings_of(const char* const* strings, size_t count, const char* name) {
  if (count != 0) required(strings, name);
  return {strings, count};
}

inline bool is_struct_size(size_t size) {
  constexpr size_t most = 4096;
  return size > sizeof(size_t) && size <= most && size % alignof(size_t) == 0;
}

[[noreturn]] inline void fail_struct_size(size_t size, std::string_view name) {
  fail(KREG_INVALID, name, ": struct_size is ", size, "; set it to the size of the struct");
}

inline void check_struct_size(size_t size, const char* name) {
  if (!is_struct_size(size)) fail_struct_size(size, name);
}

// The fields that both sides know; the rest keep their defaults.
template <class Struct>
Struct shared_fields(const Struct& given) {
  if (given.struct_size == sizeof(Struct)) return given;
  Struct ours{};
  std::memcpy(static_cast<void*>(&ours), &given, std::min(given.struct_size, sizeof(Struct)));
  ours.struct_size = sizeof(Struct);
  return ours;
}

// A host's struct. Fields that a later release adds default to zero, so any other value asks for what is not here.
template <class Struct>
Struct read_struct(const Struct* given, const char* name) {
  const size_t size = required(given, name).struct_size;
  check_struct_size(size, name);
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  for (size_t i = sizeof(Struct); i < size; ++i) {
    if (bytes[i] != 0) fail(KREG_INVALID, name, " sets a field of a release newer than ", kreg_version());
  }
  return shared_fields(*given);
}

template <class Struct>
void write_struct(Struct ours, Struct* target, size_t size) {
  ours.struct_size = size;
  std::memset(static_cast<void*>(target), 0, size);
  std::memcpy(static_cast<void*>(target), &ours, std::min(size, sizeof(Struct)));
}

template <class Struct>
void set_defaults(Struct* target, size_t size) {
  if (target != nullptr && size >= sizeof(size_t)) write_struct(Struct{}, target, size);
}

}  // namespace kreg::core
