#include "fatbin.hpp"

#include <cstdint>
#include <cstring>
#include <stdexcept>

namespace kreg::pack {
namespace {

struct FatbinHeader {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t entry_bytes;
};

// As far as it matters here.
struct EntryHeader {
  static constexpr uint16_t ptx = 1, machine_code = 2;
  uint16_t kind, version;
  uint32_t header_bytes;
  uint64_t code_bytes;
  uint32_t unused[3];
  int32_t arch;
};

void expect(bool holds) {
  if (!holds) throw std::runtime_error("not a whole fatbin of machine code and PTX");
}

template <class Header>
Header header_of(std::string_view bytes) {
  Header header{};
  expect(bytes.size() >= sizeof header);
  std::memcpy(&header, bytes.data(), sizeof header);
  return header;
}

}  // namespace

std::vector<Image> split_fatbin(std::string_view fatbin) {
  auto header = header_of<FatbinHeader>(fatbin);
  fatbin.remove_prefix(sizeof header);
  expect(header.magic == 0xba55ed50 && header.header_bytes == sizeof header && header.entry_bytes == fatbin.size());

  std::vector<Image> images;
  while (!fatbin.empty()) {
    const auto entry = header_of<EntryHeader>(fatbin);
    header.entry_bytes = entry.header_bytes + entry.code_bytes;
    expect(entry.kind == EntryHeader::ptx || entry.kind == EntryHeader::machine_code);
    expect(header.entry_bytes >= sizeof entry && header.entry_bytes <= fatbin.size());
    std::string bytes(reinterpret_cast<const char*>(&header), sizeof header);
    bytes += fatbin.substr(0, header.entry_bytes);
    images.push_back({entry.arch, entry.kind == EntryHeader::ptx, std::move(bytes)});
    fatbin.remove_prefix(header.entry_bytes);
  }
  return images;
}

}  // namespace kreg::pack
