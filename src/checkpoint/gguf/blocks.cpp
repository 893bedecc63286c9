#include "checkpoint/gguf/blocks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/half.h"
#include "base/unaligned.h"
#include "checkpoint/tensor_rows.h"

namespace nybble::gguf {
namespace {

using Byte = std::uint8_t;

float half_at(const Byte* address) { return from_half(load_unaligned<std::uint16_t>(address)); }

// ggml keeps the bits of a run of 16 or 32 codes in one or two planes: runs of as many bytes, in
// which other bits belong to other runs.
struct Plane {
  const Byte* bytes;
  int shift;
  int bits;
};

// Eight bytes at a time, which compilers widen to vectors.
template <int kCodes>
void join_planes(Plane low, Plane high, Byte* codes) {
  const auto eight = [](Plane plane, int at) {
    const std::uint64_t mask = ((1U << plane.bits) - 1) * 0x0101010101010101U;
    return load_unaligned<std::uint64_t>(plane.bytes + at) >> plane.shift & mask;
  };
  std::array<std::uint64_t, kCodes / 8> words{};
  for (int word = 0; word < kCodes / 8; ++word) {
    words[word] = eight(low, 8 * word) | eight(high, 8 * word) << low.bits;
  }
  std::memcpy(codes, words.data(), kCodes);
}

template <int kCodes>
void copy_plane(Plane plane, Byte* codes) {
  join_planes<kCodes>(plane, {plane.bytes, 0, 0}, codes);
}

// 32 codes from 16 bytes: the low halves, then the high ones.
void split_nibbles(const Byte* bytes, Byte* codes) {
  copy_plane<16>({bytes, 0, 4}, codes);
  copy_plane<16>({bytes, 4, 4}, codes + 16);
}

// Each function below reads one block into span `span` of a row.
using BlockReader = void (*)(const Byte* block, int span, CodedRow& row);

// f16 scale | f16 offset | a fifth bit for each code | nibbles
template <bool kOffset, bool kFifthBit>
void read_small_block(const Byte* block, int span, CodedRow& row) {
  Byte* codes = &row.codes[32 * span];
  row.scales[span] = half_at(block);
  if constexpr (kOffset) row.offsets[span] = half_at(block + 2);
  const Byte* rest = block + (kOffset ? 4 : 2);
  split_nibbles(rest + (kFifthBit ? 4 : 0), codes);
  for (int word = 0; kFifthBit && word < 4; ++word) {
    // Byte i keeps bit i. The addition carries that to its top, from where it goes to bit 4.
    const std::uint64_t picked = rest[word] * 0x0101010101010101U & 0x8040201008040201U;
    const std::uint64_t fifth = (picked + 0x7F7F7F7F7F7F7F7FU) >> 3 & 0x1010101010101010U;
    store_unaligned(codes + 8 * word, load_unaligned<std::uint64_t>(codes + 8 * word) | fifth);
  }
}

// f16 scale | signed bytes
void read_q8_0(const Byte* block, int span, CodedRow& row) {
  Byte* codes = &row.codes[32 * span];
  row.scales[span] = half_at(block);
  for (int at = 0; at < 32; at += 8) {
    store_unaligned(codes + at,
                    load_unaligned<std::uint64_t>(block + 2 + at) ^ 0x8080808080808080U);
  }
}

// exponent | nibbles
void read_mxfp4(const Byte* block, int span, CodedRow& row) {
  row.scales[span] = std::ldexp(1.0F, block[0] - 128);
  split_nibbles(block + 1, &row.codes[32 * span]);
}

// Where run `run` of 8 lies among 64 bytes of 2-bit fields.
Plane two_bits(const Byte* bytes, int run) { return {bytes + run / 4 * 32, run % 4 * 2, 2}; }

// 16 x (4-bit offset, 4-bit scale) | 64 bytes of codes | f16 scale | f16 offset
void read_q2_k(const Byte* block, int span, CodedRow& row) {
  row.scales[span] = half_at(block + 80);
  row.offsets[span] = -half_at(block + 82);
  copy_plane<16>({block, 0, 4}, reinterpret_cast<Byte*>(&row.sub_scales[16 * span]));
  copy_plane<16>({block, 4, 4}, reinterpret_cast<Byte*>(&row.sub_offsets[16 * span]));
  Byte* codes = &row.codes[256 * span];
  for (int run = 0; run < 8; ++run) copy_plane<32>(two_bits(block + 16, run), codes + 32 * run);
}

// 32 bytes of third bits | 64 of low bits | 16 x 6-bit scales, the low 4 bits first | f16 scale
void read_q3_k(const Byte* block, int span, CodedRow& row) {
  row.scales[span] = half_at(block + 108);
  std::int8_t* scales = &row.sub_scales[16 * span];
  for (int group = 0; group < 16; ++group) {
    const int low = block[96 + group % 8] >> (group / 8 * 4) & 15;
    const int high = block[104 + group % 4] >> (group / 4 * 2) & 3;
    scales[group] = static_cast<std::int8_t>((low | high << 4) - 32);
  }
  Byte* codes = &row.codes[256 * span];
  for (int run = 0; run < 8; ++run) {
    join_planes<32>(two_bits(block + 32, run), {block, run, 1}, codes + 32 * run);
  }
}

// f16 scale | f16 offset | 8 x 6-bit scales and offsets | 32 bytes of fifth bits | nibbles
template <bool kFifthBit>
void read_q4_k(const Byte* block, int span, CodedRow& row) {
  row.scales[span] = half_at(block);
  row.offsets[span] = -half_at(block + 2);
  // The first four take a byte each, whose top bits complete the nibbles of the last four.
  const auto nibbles = load_unaligned<std::uint32_t>(block + 12);
  const auto unpack = [&](const Byte* bytes, int shift, std::int8_t* out) {
    const auto first = load_unaligned<std::uint32_t>(bytes);
    store_unaligned(out, first & 0x3F3F3F3FU);
    store_unaligned(out + 4, (nibbles >> shift & 0x0F0F0F0FU) | (first >> 2 & 0x30303030U));
  };
  unpack(block + 4, 0, &row.sub_scales[8 * span]);
  unpack(block + 8, 4, &row.sub_offsets[8 * span]);
  const Byte* low = block + (kFifthBit ? 48 : 16);
  Byte* codes = &row.codes[256 * span];
  for (int run = 0; run < 8; ++run) {
    join_planes<32>({low + run / 2 * 32, run % 2 * 4, 4}, {block + 16, run, kFifthBit ? 1 : 0},
                    codes + 32 * run);
  }
}

// 128 bytes of low nibbles | 64 of high bits | 16 signed scales | f16 scale
void read_q6_k(const Byte* block, int span, CodedRow& row) {
  row.scales[span] = half_at(block + 208);
  std::memcpy(&row.sub_scales[16 * span], block + 192, 16);
  Byte* codes = &row.codes[256 * span];
  for (int run = 0; run < 8; ++run) {
    const Plane low{block + run / 4 * 64 + run % 2 * 32, run % 4 / 2 * 4, 4};
    join_planes<32>(low, two_bits(block + 128, run), codes + 32 * run);
  }
}

// f16 scale | 8 x 6-bit scales, the high 2 bits first | nibbles
void read_iq4_xs(const Byte* block, int span, CodedRow& row) {
  row.scales[span] = half_at(block);
  for (int group = 0; group < 8; ++group) {
    const int high = block[2 + group / 4] >> (group % 4 * 2) & 3;
    const int low = block[4 + group / 2] >> (group % 2 * 4) & 15;
    row.sub_scales[8 * span + group] = static_cast<std::int8_t>((low | high << 4) - 32);
    split_nibbles(block + 8 + 16 * group, &row.codes[256 * span + 32 * group]);
  }
}

using RowReader = void (*)(const Byte* blocks, std::size_t block_bytes, CodedRow& row);

template <BlockReader kRead>
void read_blocks(const Byte* blocks, std::size_t block_bytes, CodedRow& row) {
  const auto spans = static_cast<int>(row.scales.size());
  for (int span = 0; span < spans; ++span) kRead(blocks + span * block_bytes, span, row);
}

struct BlockType {
  std::string_view name;
  Encoding encoding;
  RowReader read;
};

constexpr auto kBlockTypes = std::to_array<BlockType>({
    {"Q4_0", Encoding::sym_int4, read_blocks<read_small_block<false, false>>},
    {"Q4_1", Encoding::asym_int4, read_blocks<read_small_block<true, false>>},
    {"Q5_0", Encoding::sym_int5, read_blocks<read_small_block<false, true>>},
    {"Q5_1", Encoding::asym_int5, read_blocks<read_small_block<true, true>>},
    {"Q8_0", Encoding::sym_int8, read_blocks<read_q8_0>},
    {"Q2_K", Encoding::q2_k, read_blocks<read_q2_k>},
    {"Q3_K", Encoding::q3_k, read_blocks<read_q3_k>},
    {"Q4_K", Encoding::q4_k, read_blocks<read_q4_k<false>>},
    {"Q5_K", Encoding::q5_k, read_blocks<read_q4_k<true>>},
    {"Q6_K", Encoding::q6_k, read_blocks<read_q6_k>},
    {"IQ4_NL", Encoding::iq4_nl, read_blocks<read_small_block<false, false>>},
    {"IQ4_XS", Encoding::iq4_xs, read_blocks<read_iq4_xs>},
    {"MXFP4", Encoding::mxfp4, read_blocks<read_mxfp4>},
});

class BlockRows final : public RowSource {
 public:
  BlockRows(const StoredTensor& tensor, int rows, int columns, const BlockType& type)
      : RowSource(rows, columns, type.encoding),
        bytes_(tensor.bytes),
        block_bytes_(tensor.type.block_bytes),
        backing_(tensor.backing),
        read_(type.read) {}

  void read_codes(int row, CodedRow& out) const override {
    read_(reinterpret_cast<const Byte*>(extent(row, 1).data()), block_bytes_, out);
  }

  void release(int first, int count) const override {
    if (backing_.file != nullptr) backing_.file->release(extent(first, count));
  }

 private:
  std::span<const std::byte> extent(int first, int count) const {
    const std::size_t row_bytes = bytes_.size() / rows();
    return bytes_.subspan(first * row_bytes, count * row_bytes);
  }

  std::span<const std::byte> bytes_;
  std::size_t block_bytes_;
  Backing backing_;
  RowReader read_;
};

[[noreturn]] void refuse_type(std::string_view type, std::string_view what) {
  std::string known = "F32, F16, BF16, ";
  for (const BlockType& blocks : kBlockTypes) known += fmt::format("{}, ", blocks.name);
  fail(ErrorKind::unsupported,
       "{} has type {}{}; Nybble reads {}so get another file of the model, such as Q4_K_M", what,
       type, type.starts_with("IQ") ? ", a lattice type" : "", known);
}

}  // namespace

SharedRows stored_rows(const StoredTensor& tensor, std::string_view what) {
  const std::size_t width = tensor.shape.empty() ? 1 : tensor.shape.back();
  const int columns = matrix_side(width, what);
  const int rows = matrix_side(element_count(tensor.shape, what) / width, what);
  if (const std::optional<FloatType> floats = float_type(tensor.type.name)) {
    return rows_of(DenseMatrix{*floats, rows, columns, tensor.bytes.data(), width}, tensor.backing);
  }
  const auto type = std::ranges::find(kBlockTypes, tensor.type.name, &BlockType::name);
  if (type == kBlockTypes.end()) refuse_type(tensor.type.name, what);
  return std::make_shared<BlockRows>(tensor, rows, columns, *type);
}

Tensor to_tensor(const StoredTensor& tensor, std::string_view what) {
  return {.type = std::string(tensor.type.name),
          .shape = tensor.shape,
          .source = stored_rows(tensor, what)};
}

}  // namespace nybble::gguf
