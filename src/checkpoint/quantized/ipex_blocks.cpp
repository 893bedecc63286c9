#include "checkpoint/quantized/ipex_blocks.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/half.h"
#include "base/unaligned.h"
#include "checkpoint/gguf/blocks.h"
#include "checkpoint/quantized/modules.h"
#include "checkpoint/tensor_rows.h"

namespace nybble::quantized {
namespace {

constexpr int kWeightsPerBlock = 64;
constexpr int kHalfBlock = kWeightsPerBlock / 2;

struct BlockType {
  std::string_view name;
  Encoding encoding;
  int bytes;
  int weights = kWeightsPerBlock;
  std::string_view fallback;  // for rows that are not whole blocks
};

// A block of 64 is a scale, an offset if it has one, the fifth bits if it has them, and the codes.
// The blocks of 256 are GGUF's.
constexpr auto kBlockTypes = std::to_array<BlockType>({
    {"sym_int4", Encoding::sym_int4, 34},
    {"woq_int4", Encoding::sym_int4, 34},  // sym_int4's name under PyTorch 2.6 and later
    {"asym_int4", Encoding::asym_int4, 36},
    {"sym_int5", Encoding::sym_int5, 42},
    {"asym_int5", Encoding::asym_int5, 44},
    {"sym_int8", Encoding::zero_int8_f32, 68},
    {"q5_k", Encoding::q5_k, 176, kTwoLevelColumns, "asym_int5"},
    {"q6_k", Encoding::q6_k, 210, kTwoLevelColumns, "sym_int8"},
});

const BlockType* find_type(std::string_view name) {
  const auto found = std::ranges::find(kBlockTypes, name, &BlockType::name);
  return found == kBlockTypes.end() ? nullptr : &*found;
}

class BlockRows final : public RowSource {
 public:
  BlockRows(Tensor tensor, const BlockType& type, int rows, int columns)
      : RowSource(rows, columns, with_group(type.encoding, kWeightsPerBlock).value()),
        tensor_(std::move(tensor)),
        block_bytes_(type.bytes) {}

  void read_codes(int row, CodedRow& out) const override {
    const std::size_t blocks = out.scales.size();
    const auto* block =
        reinterpret_cast<const std::uint8_t*>(tensor_.bytes.data()) + row * blocks * block_bytes_;
    for (std::size_t index = 0; index < blocks; ++index, block += block_bytes_) {
      if (encoding().codes == Codes::int8) {
        read_wide_block(block, index, out);
      } else {
        read_narrow_block(block, index, out);
      }
    }
  }

  void release(int first, int count) const override { release_rows(tensor_, rows(), first, count); }

 private:
  static void read_wide_block(const std::uint8_t* block, std::size_t index, CodedRow& out) {
    out.scales[index] = load_unaligned<float>(block);
    out.offsets[index] = 128;
    std::uint8_t* codes = &out.codes[index * kWeightsPerBlock];
    for (int k = 0; k < kWeightsPerBlock; ++k) codes[k] = block[sizeof(float) + k] ^ 0x80;
  }

  // Byte k has the low bits of codes k and k + 32.
  void read_narrow_block(const std::uint8_t* block, std::size_t index, CodedRow& out) const {
    out.scales[index] = from_half(load_unaligned<std::uint16_t>(block));
    if (!out.offsets.empty())
      out.offsets[index] = from_half(load_unaligned<std::uint16_t>(block + 2));
    const std::uint8_t* low = block + block_bytes_ - kHalfBlock;
    std::uint8_t* codes = &out.codes[index * kWeightsPerBlock];
    for (int k = 0; k < kHalfBlock; ++k) codes[k] = low[k] & 15;
    for (int k = 0; k < kHalfBlock; ++k) codes[kHalfBlock + k] = low[k] >> 4;
    if (encoding().codes != Codes::int5) return;
    const auto fifth = load_unaligned<std::uint64_t>(low - sizeof(std::uint64_t));
    for (int k = 0; k < kWeightsPerBlock; ++k) codes[k] |= (fifth >> k & 1) << 4;
  }

  Tensor tensor_;
  std::size_t block_bytes_;
};

}  // namespace

bool is_ipex_type(std::string_view type) { return find_type(type) != nullptr; }

std::string ipex_type_names() {
  std::string names;
  for (const BlockType& type : kBlockTypes) names += fmt::format("{}, ", type.name);
  return names;
}

SharedRows ipex_rows(const Tensor& tensor, std::string_view type, int rows, int columns,
                     const std::string& what) {
  // With mixed_precision the head is q6_k, which no setting records.
  for (const BlockType* block : {find_type(type), rows > 0 ? find_type("q6_k") : nullptr}) {
    if (block != nullptr && columns % block->weights != 0) block = find_type(block->fallback);
    if (block == nullptr || columns % block->weights != 0) continue;
    const std::size_t row_bytes = static_cast<std::size_t>(columns / block->weights) * block->bytes;
    const std::size_t count = tensor.bytes.size() / row_bytes;
    if (count * row_bytes != tensor.bytes.size() || (rows > 0 && std::cmp_not_equal(count, rows))) {
      continue;
    }
    const int height = matrix_side(count, what);
    if (block->weights == kTwoLevelColumns) {
      const gguf::TensorType ggml{.id = 0,
                                  .name = block->encoding == Encoding::q5_k ? "Q5_K" : "Q6_K",
                                  .block_weights = kTwoLevelColumns,
                                  .block_bytes = static_cast<std::size_t>(block->bytes)};
      return gguf::stored_rows(
          {ggml, {count, static_cast<std::size_t>(columns)}, tensor.bytes, tensor.backing}, what);
    }
    return std::make_shared<BlockRows>(tensor, *block, height, columns);
  }
  return nullptr;
}

}  // namespace nybble::quantized
