#include <algorithm>
#include <string>

#include "base/error.h"
#include "checkpoint/computed_rows.h"
#include "checkpoint/quantized/decoder.h"
#include "checkpoint/quantized/modules.h"
#include "checkpoint/quantized/zero_point_rows.h"
#include "checkpoint/tensor_rows.h"

namespace nybble::quantized {
namespace {

int read_group_size(const Config& quantization, const char* key, int fallback) {
  const int size = quantization.integer(key, {-1, kLongestSide}).value_or(fallback);
  return size == 0 ? -1 : size;
}

bool is_zero(const Tensor& bias, int size, const std::string& what) {
  const std::vector<float> values = read_floats(*tensor_rows(bias, 1, size, what));
  return std::ranges::all_of(values, [](float value) { return value == 0; });
}

void decode_module(Tensors& tensors, const std::string& module, ZeroPointFormat format,
                   bool needs_groups, const std::string& source) {
  ZeroPointTensors stored{.codes = extract(tensors, module + ".qweight", source),
                          .zeros = extract(tensors, module + ".qzeros", source),
                          .scales = extract(tensors, module + ".scales", source)};
  if (needs_groups || tensors.contains(module + ".g_idx")) {
    stored.groups = extract(tensors, module + ".g_idx", source);
  }
  const std::string what = fmt::format("{}: {}", source, module);
  const SharedRows rows = zero_point_rows(stored, format, what);
  tensors[module + ".weight"] = tensor_of(rows);
  // AutoGPTQ gives every module a bias, of zeros if the model has none.
  if (const auto bias = tensors.find(module + ".bias"); bias != tensors.end()) {
    bias->second.optional = is_zero(bias->second, rows->rows(), what + ".bias");
  }
}

Decoder decoder_of(ZeroPointFormat format, bool needs_groups) {
  return [=](Tensors& tensors, nlohmann::json& /*settings*/, const std::string& source) {
    for (const std::string& module : stems(tensors, ".qweight")) {
      decode_module(tensors, module, format, needs_groups, source);
    }
  };
}

StoredZeros read_stored_zeros(const Config& quantization) {
  const char* key = first_key(quantization, {"checkpoint_format", "format"});
  const bool marlin = quantization.flag("is_marlin_format").value_or(false);
  const std::string format = marlin ? "marlin" : keyword(quantization, key, "gptq");
  if (format == "gptq_v2") return StoredZeros::plain;
  if (format != "gptq") refuse(quantization, key, format, "gptq and gptq_v2");
  const bool by_word =
      std::ranges::any_of(quantization.section("meta").texts("quantizer"),
                          [](const std::string& tool) { return tool.starts_with("gptqmodel"); });
  return by_word ? StoredZeros::less_one_by_word : StoredZeros::less_one;
}

}  // namespace

Decoder gptq_decoder(const Config& quantization) {
  const char* key = first_key(quantization, {"bits", "wbits"});
  const int bits = quantization.integer(key).value_or(4);
  if (bits != 4 && bits != 8) {
    refuse(quantization, key, std::to_string(bits), "GPTQ in 4 and 8 bits");
  }
  const ZeroPointFormat format{.packing = Packing::gptq,
                               .zeros = read_stored_zeros(quantization),
                               .bits = bits,
                               .group_size = read_group_size(quantization, "group_size", -1)};
  // Static groups are chosen before the inputs are sorted, so they stay in order.
  const bool sorted = quantization.flag("desc_act").value_or(false) &&
                      !quantization.flag("static_groups").value_or(false);
  return decoder_of(format, sorted && format.group_size > 0);
}

Decoder awq_decoder(const Config& quantization) {
  const char* key = first_key(quantization, {"bits", "w_bit"});
  if (const int bits = quantization.integer(key).value_or(4); bits != 4) {
    refuse(quantization, key, std::to_string(bits), "AWQ in 4 bits");
  }
  for (const char* layout_key : {"version", "format", "checkpoint_format"}) {
    // The last two are kernels that load the first one's files.
    const std::string layout = keyword(quantization, layout_key, "gemm");
    if (layout != "gemm" && layout != "exllama" && layout != "ipex") {
      refuse(quantization, layout_key, layout, "AWQ's gemm layout");
    }
  }
  if (keyword(quantization, "backend", "") == "llm-awq") {
    refuse(quantization, "backend", "llm-awq", "AutoAWQ's layout");
  }
  const char* group_key = first_key(quantization, {"group_size", "q_group_size"});
  return decoder_of(
      {.packing = Packing::awq, .group_size = read_group_size(quantization, group_key, 128)},
      false);
}

}  // namespace nybble::quantized
