#include "checkpoint/quantized/decoder.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "checkpoint/quantized/modules.h"

namespace nybble::quantized {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSection = "quantization_config";

std::optional<Config> read_if_present(const fs::path& file) {
  std::error_code error;
  return fs::exists(file, error) ? std::optional(Config::read(file)) : std::nullopt;
}

// Older folders have their settings only in a file of their own, and a few have some in each place.
Config quantization_settings(const fs::path& folder, const Config& config) {
  Config section = config.section(kSection);
  std::optional<Config> own = read_if_present(folder / "quantize_config.json");
  if (!own) own = read_if_present(folder / "quant_config.json");
  if (!own) return section;
  if (section.empty()) return *own;
  nlohmann::json both = own->object();
  both.update(section.object());
  return Config::of(std::move(both), fmt::format("{} with {}", config.source(), own->source()));
}

Decoder decoder_for(const Config& quantization) {
  const char* key = first_key(quantization, {"quant_method", "method"});
  const std::string method = keyword(quantization, key, "");
  // AutoGPTQ and AutoAWQ did not name themselves at first.
  if (method == "gptq" ||
      (method.empty() && (quantization.has("desc_act") || quantization.has("sym")))) {
    return gptq_decoder(quantization);
  }
  if (method == "awq" || (method.empty() && quantization.has("w_bit"))) {
    return awq_decoder(quantization);
  }
  if (method == "fp8" || method == "fbgemm_fp8") return fp8_decoder(quantization);
  if (method == "compressed-tensors") return compressed_tensors_decoder(quantization);
  refuse(quantization, key, method.empty() ? "missing, as in MLX's folders" : method,
         "gptq, awq, fp8, fbgemm_fp8 and compressed-tensors");
}

}  // namespace

Decoder find_decoder(const fs::path& folder, const Config& config) {
  if (config.has(kIpexTypeKey)) return ipex_decoder(config);
  if (const auto own = read_if_present(folder / "bigdl_config.json")) return ipex_decoder(*own);

  const Config quantization = quantization_settings(folder, config);
  if (quantization.empty()) {
    if (config.has("quantization") && !config.section("quantization").empty()) {
      refuse(config, "quantization", "set, as in MLX's folders", "GPTQ, AWQ and FP8");
    }
    return {};
  }
  return [decode = decoder_for(quantization)](Tensors& tensors, nlohmann::json& settings,
                                              const std::string& source) {
    decode(tensors, settings, source);
    settings.erase(kSection);
  };
}

}  // namespace nybble::quantized
