#include "load/generation_settings.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/paths.h"
#include "checkpoint/gguf/files.h"
#include "checkpoint/gguf/model.h"

namespace nybble {
namespace {

// Greedy decoding sends small chat models into loops that never end. These are Ollama's defaults.
constexpr Sampling kChatSampling{.temperature = 0.8F,
                                 .top_k = 40,
                                 .top_p = 0.9F,
                                 .min_p = 0.0F,
                                 .repetition_penalty = 1.1F,
                                 .repetition_window = 64};

Sampling read_sampling(const Config& settings, bool samples) {
  const auto number = [&](std::string_view key, Range<double> range, double fallback) {
    return static_cast<float>(settings.number(key, range).value_or(fallback));
  };
  // Files written for other engines say -1 for "keep all".
  const int top_k = settings.integer("top_k", {.low = -1}).value_or(samples ? 50 : 0);
  const float top_p = number("top_p", {0, 1}, 1);
  return {.temperature = samples ? number("temperature", {0, 1e6}, 1) : 0,
          // A top_p of 0 keeps the likeliest token only.
          .top_k = top_p == 0 ? 1 : std::max(top_k, 0),
          .top_p = top_p == 0 ? 1 : top_p,
          .min_p = number("min_p", {0, 1}, 0),
          .repetition_penalty = number("repetition_penalty", {1e-6, 1e6}, 1),
          .repetition_window = settings.integer("repetition_window", {.low = 0}).value_or(0)};
}

Sampling read_chat_sampling(const Config& settings) {
  if (const std::optional<bool> samples = settings.flag("do_sample")) {
    return read_sampling(settings, *samples);
  }
  // Files written for other engines name a temperature or a cutoff, and mean it without do_sample.
  const Sampling stated = read_sampling(settings, true);
  for (const std::string_view key : {"temperature", "top_k", "top_p", "min_p"}) {
    if (settings.has(key)) return stated;
  }
  Sampling sampling = kChatSampling;
  if (settings.has("repetition_penalty")) {
    sampling.repetition_penalty = stated.repetition_penalty;
    sampling.repetition_window = stated.repetition_window;
  }
  return sampling;
}

// Those that would change which tokens transformers or llama.cpp picks.
std::string unapplied_settings(const Config& settings) {
  constexpr auto kNeutralValues = std::to_array<std::pair<std::string_view, double>>({
      {"num_beams", 1},
      {"typical_p", 1},
      {"epsilon_cutoff", 0},
      {"eta_cutoff", 0},
      {"no_repeat_ngram_size", 0},
      {"min_length", 0},
      {"min_new_tokens", 0},
      {"penalty_alpha", 0},
      {"mirostat", 0},
      {"xtc_probability", 0},
  });
  std::string names;
  const auto note = [&](std::string_view key) { names.append(names.empty() ? "" : ", ") += key; };
  for (const auto& [key, neutral] : kNeutralValues) {
    if (settings.number(key).value_or(neutral) != neutral) note(key);
  }
  for (const std::string_view key :
       {"bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias",
        "stop_strings", "forced_bos_token_id", "forced_eos_token_id"}) {
    if (settings.has(key)) note(key);
  }
  return names;
}

Config read_settings(const std::filesystem::path& folder, const Config& config) {
  if (gguf::is_gguf(folder)) return gguf::read_generation_config(gguf::open_metadata(folder));
  const std::filesystem::path file = folder / "generation_config.json";
  return !folder.empty() && is_present(file) ? Config::read(file) : config;
}

}  // namespace

void read_generation_settings(ModelInfo& info, const Config& config, const Reporter& reporter) {
  const Config settings = read_settings(info.folder, config);
  info.sampling = read_sampling(settings, settings.flag("do_sample").value_or(false));
  info.chat_sampling = read_chat_sampling(settings);
  for (const Config& source : {config, config.section("text_config"), settings}) {
    for (const int token : source.integers("eos_token_id")) info.stop_tokens.push_back(token);
  }
  if (const std::string names = unapplied_settings(settings); !names.empty()) {
    reporter.warn(fmt::format("{} sets {}, which Nybble does not apply", settings.source(), names));
  }
}

}  // namespace nybble
