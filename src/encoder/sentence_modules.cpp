#include "encoder/sentence_modules.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/folder.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

// In the order of SentenceModules::Pooling: each kind's name, and its flag in older folders.
constexpr auto kPoolingNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"cls", "pooling_mode_cls_token"},
    {"max", "pooling_mode_max_tokens"},
    {"mean", "pooling_mode_mean_tokens"},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {"weightedmean", "pooling_mode_weightedmean_tokens"},
    {"lasttoken", "pooling_mode_lasttoken"},
});

bool is_there(const fs::path& folder, const char* name) {
  std::error_code error;
  return fs::is_directory(folder, error) && fs::exists(folder / name, error);
}

Config read_if_there(const fs::path& folder, const char* name) {
  return is_there(folder, name) ? Config::read(folder / name) : Config::parse("{}", name);
}

std::string last_part(const std::string& dotted) { return dotted.substr(dotted.rfind('.') + 1); }

std::vector<Config> read_modules(const fs::path& folder) {
  if (!is_there(folder, "modules.json")) return {};
  const std::string file = (folder / "modules.json").string();
  const nlohmann::json list = read_json_file(folder / "modules.json");
  if (!list.is_array()) fail(ErrorKind::bad_file, "{} must hold a JSON list", file);
  std::vector<Config> modules;
  for (const nlohmann::json& module : list) modules.push_back(Config::parse(module.dump(), file));
  return modules;
}

// Newer versions of sentence-transformers leave it to the tokenizer, which has 1e30 for no limit.
std::optional<int> read_longest_text(const fs::path& folder, const Config& network) {
  if (network.has("max_seq_length") || !is_there(folder, "modules.json")) {
    return network.integer("max_seq_length", {1});
  }
  const auto length = read_if_there(folder, "tokenizer_config.json").number("model_max_length");
  if (!length || *length < 1 || *length > INT_MAX) return std::nullopt;
  return static_cast<int>(*length);
}

void scale_to_unit_length(std::vector<float>& values) {
  const float squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0F);
  const float length = std::max(std::sqrt(squares), 1e-12F);
  for (float& value : values) value /= length;
}

}  // namespace

SentenceModules::SentenceModules(const fs::path& folder, const Config& config, int hidden_size)
    : hidden_size_(hidden_size), width_(hidden_size) {
  const Config network = read_if_there(folder, "sentence_bert_config.json");
  longest_text_ = read_longest_text(folder, network);
  lowercases_ = network.flag("do_lower_case").value_or(false);
  const Config model = read_if_there(folder, "config_sentence_transformers.json");
  most_columns_ = model.integer("truncate_dim", {1}).value_or(INT_MAX);
  if (const auto name = model.text("default_prompt_name")) {
    const Config prompts = model.section("prompts");
    default_prefix_ = prompts.required(*name, prompts.text(*name));
  }

  for (const Config& module : read_modules(folder)) {
    const std::string type = last_part(module.required("type", module.text("type")));
    const std::string path = module.text("path").value_or("");
    if (path.find_first_of("/\\:") != std::string::npos || path == "..") {
      module.reject("path", fmt::format("is \"{}\", which is not a folder beside it", path));
    }
    const bool pooled = !poolings_.empty();
    if (type == "Pooling" && !pooled) {
      read_pooling(Config::read(folder / path / "config.json"), "pooling_mode");
    } else if (type == "Dense" && pooled) {
      read_dense(folder / path);
    } else if (type == "Normalize" && pooled) {
      stages_.emplace_back();
    } else if (type != "Transformer" || pooled) {
      module.reject(
          "type",
          fmt::format(
              "is {}, but Nybble runs a Transformer, then Pooling, then any of Dense and Normalize",
              type),
          ErrorKind::unsupported);
    }
  }
  if (!poolings_.empty()) return;
  read_pooling(config, "gguf_pooling");
  if (config.has("gguf_pooling")) stages_.emplace_back();  // as llama.cpp does
}

void SentenceModules::read_pooling(const Config& config, std::string_view key) {
  std::vector<std::string> names = config.texts(key);
  for (const auto& [name, flag] : kPoolingNames) {
    if (!config.has(key) && config.flag(flag).value_or(false)) names.emplace_back(name);
  }
  if (names.empty()) names = {"mean"};
  for (const std::string& name : names) {
    const auto known =
        std::ranges::find(kPoolingNames, name, [](const auto& pair) { return pair.first; });
    if (known == kPoolingNames.end()) {
      config.reject(key, fmt::format("is \"{}\", a pooling that Nybble does not have", name),
                    ErrorKind::unsupported);
    }
    poolings_.push_back(static_cast<Pooling>(known - kPoolingNames.begin()));
  }
  if (poolings_.size() > kPoolingNames.size()) config.reject(key, "repeats a pooling");
  pools_prefix_ = config.flag("include_prompt").value_or(true);
  width_ = hidden_size_ * static_cast<int>(poolings_.size());
}

void SentenceModules::read_dense(const fs::path& folder) {
  const Config config = Config::read(folder / "config.json");
  const std::string activation = last_part(config.text("activation_function").value_or("Tanh"));
  if (activation != "Tanh" && activation != "Identity") {
    config.reject("activation_function",
                  fmt::format("is {}, but Nybble has only Tanh and Identity", activation),
                  ErrorKind::unsupported);
  }
  if (config.flag("use_residual").value_or(false)) {
    config.reject("use_residual", "is true, but Nybble's Dense has none", ErrorKind::unsupported);
  }
  for (const char* key : {"module_input_name", "module_output_name"}) {
    if (config.text(key).value_or("sentence_embedding") == "sentence_embedding") continue;
    config.reject(key, "is not sentence_embedding, the only one that Nybble's Dense works on",
                  ErrorKind::unsupported);
  }
  const int outputs = config.required("out_features", config.integer("out_features", {1, 1 << 16}));
  Checkpoint checkpoint(config, read_model_tensors(folder), folder.string());
  stages_.push_back({.weights = checkpoint.floats("linear.weight", {outputs, width_}),
                     .bias = config.flag("bias").value_or(true)
                                 ? checkpoint.vector("linear.bias", outputs)
                                 : std::vector<float>(outputs),
                     .tanh = activation == "Tanh"});
  checkpoint.check_all_used();
  width_ = outputs;
}

bool SentenceModules::reads_first_row_only() const {
  return pools_prefix_ && poolings_ == std::vector{Pooling::cls};
}

std::vector<float> SentenceModules::pool(std::span<const float> rows, int skipped) const {
  const int count = static_cast<int>(rows.size()) / hidden_size_;
  std::vector<float> values;
  for (const Pooling pooling : poolings_) {
    const int first = pooling == Pooling::lasttoken ? count - 1 : std::min(skipped, count - 1);
    const int end = pooling == Pooling::cls ? first + 1 : count;
    const auto weight_of = [&](int row) {
      return pooling == Pooling::weightedmean ? static_cast<float>(row + 1) : 1.0F;
    };
    values.resize(values.size() + hidden_size_);
    const std::span<float> pooled = std::span(values).last(hidden_size_);
    float total = 0;
    for (int row = first; row < end; ++row) {
      const float weight = weight_of(row);
      const bool largest = pooling == Pooling::max && row > first;
      std::ranges::transform(
          pooled, rows.subspan(static_cast<std::size_t>(row) * hidden_size_), pooled.begin(),
          [&](float sum, float x) { return largest ? std::max(sum, x) : sum + weight * x; });
      total += weight;
    }
    if (pooling == Pooling::max) continue;
    if (pooling == Pooling::mean_sqrt_len_tokens) total = std::sqrt(total);
    for (float& value : pooled) value /= total;
  }

  for (const Stage& stage : stages_) {
    if (stage.weights.empty()) {
      scale_to_unit_length(values);
      continue;
    }
    std::vector<float> next = stage.bias;
    for (std::size_t i = 0; i < next.size(); ++i) {
      next[i] +=
          std::inner_product(values.begin(), values.end(), &stage.weights[i * values.size()], 0.0F);
      if (stage.tanh) next[i] = std::tanh(next[i]);
    }
    values = std::move(next);
  }
  return values;
}

void SentenceModules::finish(std::vector<float>& values, bool is_mean) const {
  if (is_mean && !stages_.empty() && stages_.back().weights.empty()) scale_to_unit_length(values);
  values.resize(width());
}

}  // namespace nybble
