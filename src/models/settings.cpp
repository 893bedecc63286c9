#include "models/settings.h"

#include <array>
#include <string>
#include <utility>

#include "base/error.h"

namespace nybble::models {

Activation read_activation(const Config& config, std::string_view key, Activation fallback) {
  constexpr auto kNames = std::to_array<std::pair<std::string_view, Activation>>({
      {"silu", Activation::silu},
      {"swish", Activation::silu},
      {"gelu", Activation::gelu_erf},
      {"gelu_python", Activation::gelu_erf},
      {"gelu_new", Activation::gelu_tanh},
      {"gelu_fast", Activation::gelu_tanh},
      {"gelu_pytorch_tanh", Activation::gelu_tanh},
      {"quick_gelu", Activation::gelu_quick},
      {"relu", Activation::relu},
  });
  const std::optional<std::string> wanted = config.text(key);
  if (!wanted) return fallback;
  std::string known;
  for (const auto& [name, activation] : kNames) {
    if (name == *wanted) return activation;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", name);
  }
  config.reject(key, fmt::format("is \"{}\", but Nybble has only {}", *wanted, known),
                ErrorKind::unsupported);
}

void refuse_setting(const Config& config, std::string_view key, std::string_view feature) {
  if (!config.has(key)) return;
  config.reject(key, fmt::format("is set, but Nybble does not run {}", feature),
                ErrorKind::unsupported);
}

bool read_variant(const Checkpoint& checkpoint, const std::string& fused, const Variant& variant) {
  const Config& config = checkpoint.config();
  if (const std::optional<bool> given = config.flag(variant.key)) return *given;
  if (variant.certain || checkpoint.has(fused + ".0")) return variant.likely;
  config.reject(variant.key,
                fmt::format("is missing, and the other settings do not tell; set it to true if {}, "
                            "and otherwise to false",
                            variant.true_if),
                ErrorKind::unsupported);
}

void require_flag(const Config& config, std::string_view key, bool value) {
  if (config.flag(key).value_or(value) == value) return;
  config.reject(key, fmt::format("must be {} in this family", value), ErrorKind::unsupported);
}

int read_size(const Config& config, std::string_view key, std::string_view other_key,
              Range<int> range, int fallback) {
  return config.integer(config.has(key) ? key : other_key, range).value_or(fallback);
}

int read_window(const Config& config, int fallback) {
  if (config.is_null("sliding_window")) return 0;
  return config.integer("sliding_window", kTokenCount).value_or(fallback);
}

std::vector<int> read_layer_windows(const Config& config, int layers, int window,
                                    const std::function<bool(int)>& slides) {
  std::vector<int> windows;
  if (!config.has("layer_types")) {
    for (int layer = 0; layer < layers; ++layer) {
      windows.push_back(slides(layer) ? window : 0);
    }
    return windows;
  }
  for (const std::string& type : config.texts("layer_types")) {
    const bool sliding = type == "sliding_attention";
    if (!sliding && type != "full_attention") {
      config.reject(
          "layer_types",
          fmt::format("holds \"{}\", but Nybble has only full_attention and sliding_attention",
                      type),
          ErrorKind::unsupported);
    }
    if (sliding && window == 0) {
      config.reject("layer_types", "holds sliding_attention, but no sliding_window is in force");
    }
    windows.push_back(sliding ? window : 0);
  }
  if (std::cmp_not_equal(windows.size(), layers)) {
    config.reject("layer_types",
                  fmt::format("has {} entries, but there are {} layers", windows.size(), layers));
  }
  return windows;
}

std::vector<int> read_qwen_windows(const Config& config, int layers) {
  const bool slides = config.flag("use_sliding_window").value_or(false);
  const int first = slides ? config.integer("max_window_layers").value_or(28) : 0;
  return read_layer_windows(config, layers, slides ? read_window(config, 4096) : 0,
                            [&](int layer) { return layer >= first; });
}

}  // namespace nybble::models
