// GGUF's types. A column is a run of blocks, each with its scales and its codes.
#include <array>

#include "src/weights/reader.hpp"

namespace kreg::core {
namespace {

// Where the contents of one block go.
struct Block {
  uint8_t* __restrict codes;
  float* scales;
  float* mins;
};

float half_at(const uint8_t* bytes) { return F16::decode(load_unaligned<uint16_t>(bytes)); }

// Byte j holds the codes j and j + count.
template <int count>
void split_nibbles(const uint8_t* bytes, uint8_t* __restrict codes) {
  for (int j = 0; j < count; ++j) {
    codes[j] = bytes[j] & 15;
    codes[j + count] = bytes[j] >> 4;
  }
}

template <class Unpack>
Reader read_blocks(Source& source, int64_t block_bytes, int64_t block_codes, kreg_weights form, Unpack unpack) {
  const Tensor& data = source.take_matrix("data", byte_type);
  if (data.columns() % block_bytes != 0) data.misshapen(concat("rows of whole ", block_bytes, "-byte blocks"));
  const int64_t blocks = data.columns() / block_bytes;
  const int64_t groups = block_codes / form.group_size;
  form.n = data.rows();
  form.k = blocks * block_codes;
  return {form, by_column([=, &data](const Column& column) {
            for (int64_t i = 0; i < blocks; ++i) {
              unpack(data.data + (column.line * blocks + i) * block_bytes,
                     Block{column.codes + i * block_codes, column.scales + i * groups, column.offsets + i * groups});
            }
          })};
}

}  // namespace

Reader read_q4_0(Source& source) {
  const kreg_weights form{.group_size = 32, .b_type = KREG_TYPE_U4, .scale_type = KREG_TYPE_F16, .b_zero = 8};
  return read_blocks(source, 18, 32, form, [](const uint8_t* bytes, Block block) {
    block.scales[0] = half_at(bytes);
    split_nibbles<16>(bytes + 2, block.codes);
  });
}

Reader read_q4_1(Source& source) {
  const kreg_weights form{
      .group_size = 32, .b_type = KREG_TYPE_U4, .scale_type = KREG_TYPE_F16, .group_offset = KREG_GROUP_OFFSET_MIN};
  return read_blocks(source, 20, 32, form, [](const uint8_t* bytes, Block block) {
    block.scales[0] = half_at(bytes);
    block.mins[0] = half_at(bytes + 2);
    split_nibbles<16>(bytes + 4, block.codes);
  });
}

Reader read_q8_0(Source& source) {
  const kreg_weights form{.group_size = 32, .b_type = KREG_TYPE_S8, .scale_type = KREG_TYPE_F16};
  return read_blocks(source, 34, 32, form, [](const uint8_t* bytes, Block block) {
    block.scales[0] = half_at(bytes);
    std::memcpy(block.codes, bytes + 2, 32);
  });
}

Reader read_gguf_mxfp4(Source& source) {
  const kreg_weights form{.group_size = 32, .b_type = KREG_TYPE_E2M1, .scale_type = KREG_TYPE_E8M0};
  return read_blocks(source, 17, 32, form, [](const uint8_t* bytes, Block block) {
    block.scales[0] = E8m0::decode(bytes[0]);
    split_nibbles<16>(bytes + 1, block.codes);
  });
}

// In the K types, a group's scale is an f16 times a small integer, which only f32 holds exactly.

Reader read_q4_k(Source& source) {
  const kreg_weights form{
      .group_size = 32, .b_type = KREG_TYPE_U4, .scale_type = KREG_TYPE_F32, .group_offset = KREG_GROUP_OFFSET_MIN};
  return read_blocks(source, 144, 256, form, [](const uint8_t* bytes, Block block) {
    const float scale_unit = half_at(bytes), min_unit = -half_at(bytes + 2);
    // Sixteen 6-bit numbers in 12 bytes. The last four groups' top bits lie above the first four's numbers.
    for (int64_t i = 0; i < 4; ++i) {
      const int scale = bytes[4 + i], min = bytes[8 + i], low_bits = bytes[12 + i];
      block.scales[i] = scale_unit * static_cast<float>(scale & 63);
      block.mins[i] = min_unit * static_cast<float>(min & 63);
      block.scales[i + 4] = scale_unit * static_cast<float>((low_bits & 15) | scale >> 6 << 4);
      block.mins[i + 4] = min_unit * static_cast<float>(low_bits >> 4 | min >> 6 << 4);
      split_nibbles<32>(bytes + 16 + 32 * i, block.codes + 64 * i);
    }
  });
}

Reader read_q6_k(Source& source) {
  const kreg_weights form{.group_size = 16, .b_type = KREG_TYPE_S8, .scale_type = KREG_TYPE_F32};
  return read_blocks(source, 210, 256, form, [](const uint8_t* bytes, Block block) {
    const float unit = half_at(bytes + 208);
    for (int i = 0; i < 16; ++i) block.scales[i] = unit * load_number(bytes + 192, KREG_TYPE_S8, i);
    for (int64_t half = 0; half < 2; ++half) {
      uint8_t* const codes = block.codes + 128 * half;
      const auto top_bits = load_unaligned<std::array<uint8_t, 32>>(bytes + 128, half);
      split_nibbles<64>(bytes + 64 * half, codes);
      for (int quarter = 0; quarter < 4; ++quarter) {
        for (int j = 0; j < 32; ++j) codes[32 * quarter + j] += ((top_bits[j] >> 2 * quarter & 3) << 4) - 32;
      }
    }
  });
}

}  // namespace kreg::core
