#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/checked.h"
#include "checkpoint/quantized/decoder.h"
#include "checkpoint/quantized/modules.h"
#include "checkpoint/tensor_rows.h"

// weight = code scale, with a scale for each block of a grid. A block may be the whole matrix.
namespace nybble::quantized {
namespace {

// Of a block. A side of 0 is one that the settings do not give.
struct Block {
  int rows = 0;
  int columns = 0;
};

// Several matrices of `height` rows may lie end to end, each with a grid of its own.
class Fp8Rows final : public RowSource {
 public:
  Fp8Rows(int rows, int columns, Encoding encoding, Tensor codes, SharedRows scales, int height,
          int block_rows)
      : RowSource(rows, columns, encoding),
        codes_(std::move(codes)),
        scales_(std::move(scales)),
        height_(height),
        block_rows_(block_rows) {}

  void read_codes(int row, CodedRow& out) const override {
    const std::size_t width = columns();
    std::memcpy(out.codes.data(), codes_.bytes.data() + row * width, width);
    const int grid = row / height_ * divide_up(height_, block_rows_);
    scales_->read_row(grid + row % height_ / block_rows_, out.scales);
  }

  void release(int first, int count) const override { release_rows(codes_, rows(), first, count); }

 private:
  Tensor codes_;
  SharedRows scales_;
  int height_;
  int block_rows_;
};

// The side of the blocks that cut `extent` into `count`; 0 if there are none.
int block_side(int extent, int count, int stated) {
  if (count == 1) return extent;
  if (stated > 0 && divide_up(extent, stated) == count) return stated;
  return extent % count == 0 ? extent / count : 0;
}

Tensor decode_matrix(const Tensor& codes, const Tensor& scales, Block stated,
                     const std::string& what) {
  const std::span<const std::size_t> shape = codes.shape;
  const std::size_t leading = shape.size() - 2;
  const int columns = matrix_side(shape.back(), what);
  const int height = matrix_side(shape[leading], what);
  const int rows = matrix_side(element_count(shape.first(leading + 1), what), what);
  const int matrices = rows / height;

  // A grid that is one block wide may leave that dimension out.
  const int count = matrix_side(element_count(scales.shape, what), what + "'s scales");
  const int across =
      scales.shape.size() == shape.size() ? static_cast<int>(scales.shape.back()) : 1;
  const int down = count / across / matrices;
  const int block_rows =
      down * across * matrices == count ? block_side(height, down, stated.rows) : 0;
  const int block_columns = block_side(columns, across, stated.columns);
  if (block_rows == 0 || block_columns == 0) {
    fail(ErrorKind::bad_file,
         "{} has shape {} and scales of {}, which do not cut it into the settings' blocks", what,
         describe_shape(shape), describe_shape(scales.shape));
  }
  const auto encoding =
      with_group(codes.type == "F8_E4M3" ? Encoding::fp8_e4m3 : Encoding::fp8_e5m2,
                 across == 1 ? kWholeRow : block_columns);
  if (!encoding) {
    fail(ErrorKind::unsupported,
         "{} has a scale for each {} inputs, but Nybble reads FP8 with multiples of {}; use the "
         "original model",
         what, block_columns, kBlockColumns);
  }
  Tensor tensor = tensor_of(std::make_shared<Fp8Rows>(
      rows, columns, *encoding, codes,
      tensor_rows(scales, count / across, across, what + "'s scales"), height, block_rows));
  tensor.shape = codes.shape;
  return tensor;
}

Decoder decoder_of(Block block) {
  return [=](Tensors& tensors, nlohmann::json& /*settings*/, const std::string& source) {
    for (auto& [name, tensor] : tensors) {
      // These serve to round activations and the cache to 8-bit floats, which Nybble does not do.
      for (const char* suffix :
           {".input_scale", ".input_scale_ub", "activation_scale", ".act_scale", ".output_scale",
            ".q_scale", ".k_scale", ".v_scale", ".kv_scale"}) {
        if (name.ends_with(suffix)) tensor.optional = true;
      }
      if (name.ends_with("_zero_point")) {
        tensor.optional =
            std::ranges::all_of(tensor.bytes, [](std::byte b) { return b == std::byte{}; });
      } else if ((tensor.type == "F8_E4M3" || tensor.type == "F8_E5M2") &&
                 tensor.shape.size() >= 2) {
        // DeepSeek's name says "inverse", but it too multiplies the codes.
        const std::string scales =
            name + (tensors.contains(name + "_scale_inv") ? "_scale_inv" : "_scale");
        tensor = decode_matrix(tensor, extract(tensors, scales, source), block,
                               fmt::format("{}: tensor {}", source, name));
      }
    }
  };
}

Block read_block(const Config& settings, std::string_view key) {
  const std::vector<int> sides = settings.integers(key, {1, kLongestSide});
  if (sides.empty()) return {};
  if (sides.size() != 2) settings.reject(key, "must be a list of two sizes");
  return {.rows = sides.front(), .columns = sides.back()};
}

}  // namespace

Decoder fp8_decoder(const Config& quantization) {
  return decoder_of(read_block(quantization, "weight_block_size"));
}

Decoder compressed_tensors_decoder(const Config& quantization) {
  constexpr std::string_view kKnown = "only the 8-bit floats of compressed-tensors";
  const std::string format = keyword(quantization, "format", "missing");
  if (format != "float-quantized" && format != "naive-quantized") {
    refuse(quantization, "format", format, kKnown);
  }
  if (!quantization.section("transform_config").empty()) {
    refuse(quantization, "transform_config", "set", "no rotated weights");
  }
  const Config sparsity = quantization.section("sparsity_config");
  if (const std::string stored = keyword(sparsity, "format", "dense"); stored != "dense") {
    refuse(sparsity, "format", stored, "dense weights");
  }
  Block block;
  const Config groups = quantization.section("config_groups");
  for (const std::string& name : groups.keys()) {
    const Config weights = groups.section(name).section("weights");
    if (const std::string type = keyword(weights, "type", "float"); type != "float") {
      refuse(weights, "type", type, kKnown);
    }
    if (weights.has("block_structure")) block = read_block(weights, "block_structure");
    if (const auto size = weights.integer("group_size"); size > 0) {
      block = {.rows = 1, .columns = std::min(*size, kLongestSide)};
    }
  }
  return decoder_of(block);
}

}  // namespace nybble::quantized
