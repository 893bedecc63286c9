#include "models/rotary_settings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <string>
#include <utility>

#include "base/error.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr Range<double> kFactorOrZero{0, 1e9};
constexpr std::string_view kPartial = "partial_rotary_factor";
constexpr std::string_view kSliding = "sliding_attention";

struct Inputs {
  Config config;
  Config scaling;
  double base = 0;
  int pairs = 0;
  int max_positions = 0;

  double required(std::string_view key) const {
    return scaling.required(key, scaling.number(key, kFactor));
  }

  // For the settings in which transformers takes a zero as absent.
  double nonzero_or(std::string_view key, double fallback) const {
    const double value = scaling.number(key, kFactorOrZero).value_or(0);
    return value == 0 ? fallback : value;
  }

  // The length before scaling. One at the top level overrides the scaling's own.
  int original_positions() const {
    constexpr std::string_view kKey = "original_max_position_embeddings";
    return (config.has(kKey) ? config : scaling)
        .integer(kKey, {2, kTokenCount.high})
        .value_or(std::max(max_positions, 2));
  }

  double factor_or_ratio() const {
    return scaling.number("factor", kFactor)
        .value_or(static_cast<double>(max_positions) / original_positions());
  }

  int stretched(int positions, double factor) const {
    return static_cast<int>(
        std::clamp<double>(positions * factor, max_positions, kTokenCount.high));
  }

  // scale(pair, plain frequency) for each pair.
  template <typename Scale>
  std::vector<float> frequencies(const Scale& scale) const {
    std::vector<float> values = plain_frequencies(base, pairs).values;
    for (int pair = 0; pair < pairs; ++pair) {
      values[pair] = static_cast<float>(scale(pair, static_cast<double>(values[pair])));
    }
    return values;
  }

  template <typename Scale>
  RotarySettings fixed(const Scale& scale) const {
    return {.rotary = {.frequencies = FixedFrequencies{frequencies(scale)}},
            .context = max_positions};
  }
};

RotarySettings plain(const Inputs& in) {
  return in.fixed([](int, double frequency) { return frequency; });
}

RotarySettings linear(const Inputs& in) {
  const double factor = in.required("factor");
  return in.fixed([&](int, double frequency) { return frequency / factor; });
}

RotarySettings dynamic(const Inputs& in) {
  const double factor = in.required("factor");
  if (in.pairs == 1) return plain(in);  // the first pair's frequency is 1 at any base
  const GrowingFrequencies growing{
      .threshold = in.max_positions, .pairs = in.pairs, .base = in.base, .factor = factor};
  return {.rotary = {.frequencies = growing}, .context = in.stretched(in.max_positions, factor)};
}

// Pairs that turn often within the original length stay, those that turn seldom slow down, and
// those between are blended.
RotarySettings llama3(const Inputs& in) {
  const double factor = in.required("factor");
  const double few_turns = in.required("low_freq_factor");
  const double many_turns = in.required("high_freq_factor");
  const int original = in.original_positions();
  return in.fixed([&](int, double frequency) {
    const double turns = original * frequency / kTurn;
    if (turns <= few_turns) return frequency / factor;
    if (turns >= many_turns) return frequency;
    return std::lerp(frequency / factor, frequency, (turns - few_turns) / (many_turns - few_turns));
  });
}

double yarn_magnitude(const Inputs& in, double factor) {
  const auto grown = [&](double rate) {
    return factor <= 1 ? 1 : 0.1 * rate * std::log(factor) + 1;
  };
  const double rate = in.nonzero_or("mscale", 0);
  const double common_rate = in.nonzero_or("mscale_all_dim", 0);
  return in.scaling.number("attention_factor", kFactor)
      .value_or(rate != 0 && common_rate != 0 ? grown(rate) / grown(common_rate) : grown(1));
}

// As llama3, but the blend is linear in the pair's index.
RotarySettings yarn(const Inputs& in) {
  const double factor = in.factor_or_ratio();
  const int original = in.original_positions();
  const auto pair_with_turns = [&](double turns) {
    return in.pairs * std::log(original / (turns * kTurn)) / std::log(in.base);
  };
  double first = pair_with_turns(in.nonzero_or("beta_fast", 32));
  double last = pair_with_turns(in.nonzero_or("beta_slow", 1));
  if (in.scaling.flag("truncate").value_or(true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2.0 * in.pairs - 1);
  const double span = first == last ? 0.001 : last - first;

  RotarySettings settings = in.fixed([&](int pair, double frequency) {
    return std::lerp(frequency, frequency / factor, std::clamp((pair - first) / span, 0.0, 1.0));
  });
  settings.rotary.magnitude = static_cast<float>(yarn_magnitude(in, factor));
  settings.context = in.stretched(original, factor);
  return settings;
}

RotarySettings longrope(const Inputs& in) {
  const auto divided_by = [&](std::string_view key) {
    const std::vector<double> factors = in.scaling.numbers(key, kFactor);
    if (std::cmp_not_equal(factors.size(), in.pairs)) {
      in.scaling.reject(key, fmt::format("has {} entries, but a head has {} pairs of columns",
                                         factors.size(), in.pairs));
    }
    return in.frequencies([&](int pair, double frequency) {
      return frequency / factors[static_cast<std::size_t>(pair)];
    });
  };
  const double factor = in.factor_or_ratio();
  const int original = in.original_positions();
  const double magnitude =
      in.scaling.number("attention_factor", kFactor)
          .value_or(factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original)));
  SwitchedFrequencies switched{.threshold = original};
  switched.up_to = divided_by("short_factor");
  switched.beyond = divided_by("long_factor");
  return {.rotary = {.frequencies = switched, .magnitude = static_cast<float>(magnitude)},
          .context = in.max_positions};
}

constexpr auto kKinds =
    std::to_array<std::pair<std::string_view, RotarySettings (*)(const Inputs&)>>({
        {"default", plain},
        {"linear", linear},
        {"dynamic", dynamic},
        {"llama3", llama3},
        {"yarn", yarn},
        {"longrope", longrope},
    });

// The three sections' pairs read the three axes: one section after another, or taking turns.
std::vector<std::uint8_t> read_axes(const Config& scaling, int pairs) {
  constexpr std::string_view kKey = "mrope_section";
  const std::vector<int> sections = scaling.integers(kKey, {0, kHeadSize.high});
  if (sections.empty()) return {};
  const bool interleaved = scaling.flag("mrope_interleaved").value_or(false);
  if (sections.size() != 3 || (!interleaved && sections[0] + sections[1] + sections[2] != pairs)) {
    scaling.reject(kKey, fmt::format("must be three counts that add up to {}, the pairs of "
                                     "columns that a head turns",
                                     pairs));
  }
  std::vector<std::uint8_t> axes;
  for (int pair = 0; pair < pairs; ++pair) {
    const int in_turns = pair / 3 < sections[pair % 3] ? pair % 3 : 0;
    const int in_order = pair < sections[0] ? 0 : pair < sections[0] + sections[1] ? 1 : 2;
    axes.push_back(static_cast<std::uint8_t>(interleaved ? in_turns : in_order));
  }
  return axes;
}

int read_pairs(const Config& holder, int head_size, std::optional<double> usual) {
  const double fraction = holder.number(kPartial, {0, 1}).value_or(usual.value_or(1));
  if (!usual && fraction != 1) {
    holder.reject(kPartial, "must be 1 in this family", ErrorKind::unsupported);
  }
  const int columns = static_cast<int>(head_size * fraction);
  if (columns == 0 || columns % 2 != 0) {
    holder.reject(kPartial,
                  fmt::format("is {}, which leaves {} of a head's {} columns to turn, but "
                              "they turn in pairs",
                              fraction, columns, head_size));
  }
  return columns / 2;
}

// The section that holds the kind of scaling and its settings.
Config find_scaling(const Config& config, std::string_view layer_type) {
  const Config legacy = config.section("rope_scaling");
  Config scaling = legacy.empty() ? config.section("rope_parameters") : legacy;
  for (const std::string_view type : {std::string_view("full_attention"), kSliding}) {
    if (!scaling.has(type)) continue;
    if (!layer_type.empty()) return scaling.section(layer_type);
    scaling.reject(type, "sets the rotation of some layers only, which this family lacks",
                   ErrorKind::unsupported);
  }
  return layer_type == kSliding ? scaling.section(kSliding) : scaling;
}

}  // namespace

FixedFrequencies plain_frequencies(double base, int pairs) {
  // In f32, as in transformers: far into a sequence, their last bit shows in the angle.
  FixedFrequencies plain;
  for (int pair = 0; pair < pairs; ++pair) {
    const float exponent = static_cast<float>(pair) / static_cast<float>(pairs);
    plain.values.push_back(1 / std::pow(static_cast<float>(base), exponent));
  }
  return plain;
}

RotarySettings read_rotary(const Config& config, int head_size, int max_positions,
                           const RotaryDefaults& defaults) {
  const Config scaling = find_scaling(config, defaults.layer_type);
  const double outer_base =
      config
          .number(defaults.layer_type == kSliding ? "rope_local_base_freq" : "rope_theta",
                  kRotaryBase)
          .value_or(defaults.base);
  const Inputs inputs{
      .config = config,
      .scaling = scaling,
      .base = scaling.number("rope_theta", kRotaryBase).value_or(outer_base),
      .pairs = read_pairs(scaling.has(kPartial) ? scaling : config, head_size, defaults.fraction),
      .max_positions = max_positions};

  const std::string_view key = scaling.has("rope_type") ? "rope_type" : "type";
  std::string kind = scaling.text(key).value_or("default");
  if (kind == "mrope") kind = "default";
  if (kind == "su" || (kind == "yarn" && defaults.yarn_is_longrope)) kind = "longrope";
  std::string known;
  for (const auto& [name, read] : kKinds) {
    if (name == kind) {
      RotarySettings settings = read(inputs);
      settings.rotary.axes = read_axes(scaling, inputs.pairs);
      return settings;
    }
    known += fmt::format("{}{}", known.empty() ? "" : ", ", name);
  }
  scaling.reject(key, fmt::format("is \"{}\", but Nybble has only {}", kind, known),
                 ErrorKind::unsupported);
}

}  // namespace nybble::models
