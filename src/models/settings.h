#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/config.h"
#include "graph/ops.h"

// Settings that several families read alike.
namespace nybble::models {

// Far beyond any real model, and small enough that products of them fit an int.
inline constexpr Range<int> kLayerCount{1, 4096};
inline constexpr Range<int> kHeadCount{1, 4096};
inline constexpr Range<int> kHeadSize{1, 4096};
inline constexpr Range<int> kWidth{1, 1 << 24};
inline constexpr Range<int> kTokenCount{1, 1 << 30};
inline constexpr Range<double> kEpsilon{0, 1};
inline constexpr Range<double> kFactor{1e-6, 1e9};
inline constexpr Range<double> kRotaryBase{1.001, 1e30};

Activation read_activation(const Config& config, std::string_view key, Activation fallback);

// Throws if the key is there: it stands for `feature`, which Nybble does not run.
void refuse_setting(const Config& config, std::string_view key, std::string_view feature);

// Throws if the flag is there with the other value.
void require_flag(const Config& config, std::string_view key, bool value);

// A choice between two variants of a family that only the model's own Python code settles. Nybble
// never runs that code.
struct Variant {
  std::string_view key;  // a flag, by which config.json may say it
  bool likely = false;
  bool certain = false;      // the other settings are those of a published model
  std::string_view true_if;  // what the flag means, for the refusal
};

// Returns the flag if config.json has it, and otherwise the likely variant. Throws if that is not
// certain, unless the matrix `fused` is already split. It is so in a GGUF file or a saved model,
// whose conversion assumed the likely variant.
bool read_variant(const Checkpoint& checkpoint, const std::string& fused, const Variant& variant);

// From `key` if it is there, else from `other_key`.
int read_size(const Config& config, std::string_view key, std::string_view other_key,
              Range<int> range, int fallback);

// sliding_window: 0, for none, if it is null, and `fallback` if it is absent.
int read_window(const Config& config, int fallback);

// Each layer's window: `window` where layer_types says so or, without that list, where
// `slides(layer)`; elsewhere 0.
std::vector<int> read_layer_windows(const Config& config, int layers, int window,
                                    const std::function<bool(int)>& slides);

// read_layer_windows() as use_sliding_window and max_window_layers direct it.
std::vector<int> read_qwen_windows(const Config& config, int layers);

}  // namespace nybble::models
