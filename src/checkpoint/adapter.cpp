#include "checkpoint/adapter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/text_file.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/computed_rows.h"
#include "checkpoint/low_rank.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/tensor_rows.h"
#include "checkpoint/tensor_store.h"
#include "checkpoint/torch/state_dict.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMergeAdvice =
    "merge the adapter into its model with PEFT's merge_and_unload(), and load the result";
constexpr Range<int> kRank{1, 1 << 16};

class Settings {
 public:
  Settings(const fs::path& file, const PatternSearch& search)
      : config_(Config::read(file)),
        ordered_(parse_ordered_json(read_text_file(file), file.string())),
        search_(search) {
    refuse_variants();
  }

  const Config& config() const { return config_; }

  int rank(const std::string& module) const {
    const auto key = pattern_for("rank_pattern", module);
    return (key ? config_.section("rank_pattern").integer(*key, kRank)
                : config_.integer("r", kRank))
        .value_or(kDefault);
  }

  float scale(const std::string& module) const {
    constexpr Range<double> kAlpha{-1e9, 1e9};
    const auto key = pattern_for("alpha_pattern", module);
    const double alpha = (key ? config_.section("alpha_pattern").number(*key, kAlpha)
                              : config_.number("lora_alpha", kAlpha))
                             .value_or(kDefault);
    const double count = rank(module);
    const bool stabilized = config_.flag("use_rslora").value_or(false);
    return static_cast<float>(alpha / (stabilized ? std::sqrt(count) : count));
  }

 private:
  static constexpr int kDefault = 8;  // PEFT's, for both r and lora_alpha

  // The first, in the file's order, that matches the end of the name from a dot on.
  std::optional<std::string> pattern_for(const char* section, const std::string& module) const {
    const Config patterns = config_.section(section);
    if (patterns.empty()) return std::nullopt;
    for (const auto& entry : ordered_.at(section).items()) {
      const std::string& key = entry.key();
      if (!patterns.has(key)) continue;
      // Tools that convert adapters list every module by its plain name.
      const bool is_plain = key.find_first_of("\\^$*+?()[]{}|") == std::string::npos;
      if (is_plain ? module == key || module.ends_with("." + key)
                   : search_(fmt::format(R"(^(.*\.)?({})$)", key), module)) {
        return key;
      }
    }
    return std::nullopt;
  }

  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const {
    config_.reject(key,
                   fmt::format("{}, but Nybble applies only plain LoRA; {}", problem, kMergeAdvice),
                   ErrorKind::unsupported);
  }

  void refuse_variants() const {
    if (const std::string type = config_.text("peft_type").value_or("LORA"); type != "LORA") {
      refuse("peft_type", "is " + type);
    }
    if (config_.flag("use_dora").value_or(false)) refuse("use_dora", "asks for DoRA");
    for (const char* key : {"lora_bias", "use_qalora"}) {
      if (config_.flag(key).value_or(false)) refuse(key, "is set");
    }
    for (const char* key : {"layer_replication", "target_parameters", "trainable_token_indices",
                            "alora_invocation_tokens", "use_bdlora", "arrow_config", "kasa_config",
                            "monteclora_config"}) {
      if (config_.has(key) && !ordered_.at(key).empty() && ordered_.at(key) != false) {
        refuse(key, "is set");
      }
    }
    // The others take their starting point out of the model's own matrices when PEFT loads them.
    constexpr auto kHarmless = std::to_array<std::string_view>({"gaussian", "eva", "orthogonal"});
    if (const auto start = ordered_.find("init_lora_weights");
        start != ordered_.end() && start->is_string() &&
        std::ranges::count(kHarmless, start->get<std::string>()) == 0) {
      refuse("init_lora_weights", "is " + start->get<std::string>());
    }
  }

  Config config_;
  nlohmann::ordered_json ordered_;
  const PatternSearch& search_;
};

Tensors read_adapter_tensors(const fs::path& folder) {
  std::error_code error;
  if (const fs::path file = folder / "adapter_model.safetensors"; fs::exists(file, error)) {
    return read_safetensors(file).tensors;
  }
  if (const fs::path file = folder / "adapter_model.bin"; fs::exists(file, error)) {
    return torch::read_state_dict(file);
  }
  fail(ErrorKind::not_found,
       "{} has no adapter_model.safetensors or adapter_model.bin; download or copy one",
       folder.string());
}

bool remove_part(std::string& name, std::string_view part) {
  const std::size_t at = name.rfind(part);
  if (at != std::string::npos) name.erase(at, part.size());
  return at != std::string::npos;
}

// An adapter's tensors by what they are, under the names of the model that it was trained on.
struct Contents {
  struct Factors {
    std::optional<Tensor> a;
    std::optional<Tensor> b;
    bool embedding = false;  // whose product is the transpose of its change
  };

  explicit Contents(Tensors tensors) {
    constexpr std::string_view kWrapper = "base_model.model.";
    for (auto& [stored, tensor] : tensors) {
      std::string name = stored.starts_with(kWrapper) ? stored.substr(kWrapper.size()) : stored;
      const bool embedding = name.find(".lora_embedding_") != std::string::npos;
      if (remove_part(name, embedding ? ".lora_embedding_A" : ".lora_A.weight")) {
        factors[name].a = std::move(tensor);
        factors[name].embedding = embedding;
      } else if (remove_part(name, embedding ? ".lora_embedding_B" : ".lora_B.weight")) {
        factors[name].b = std::move(tensor);
      } else {
        Tensors& kind = remove_part(name, ".base_layer") ? under_factors : whole;
        kind[name] = std::move(tensor);
      }
    }
  }

  std::map<std::string, Factors> factors;  // by module
  Tensors under_factors;                   // copies of adapted modules' own tensors
  Tensors whole;                           // modules_to_save, and trained biases
};

class AdaptedModel {
 public:
  AdaptedModel(Tensors& tensors, const Config& config, std::string adapter)
      : tensors_(tensors), config_(config), adapter_(std::move(adapter)) {}

  // Whether the model has it whole, in parts, or as something derived from it.
  bool holds(const std::string& name) const {
    const auto next = tensors_.lower_bound(name + ".");
    return tensors_.contains(name) ||
           (next != tensors_.end() && next->first.starts_with(name + "."));
  }

  // transformers has moved the parts of its vision models, and names them by where they are now.
  std::optional<std::string> stored_name(const std::string& name) const {
    std::vector<std::string> names = {name, std::string(without_root(name)),
                                      "language_model." + name};
    if (constexpr std::string_view kText = "model.language_model."; name.starts_with(kText)) {
      names.push_back("model." + name.substr(kText.size()));
      names.push_back("language_model." + names.back());
    }
    // A GGUF file holds the text model alone.
    if (constexpr std::string_view kOuter = "language_model."; name.starts_with(kOuter)) {
      names.push_back(name.substr(kOuter.size()));
    }
    const auto found = std::ranges::find_if(names, [&](const auto& one) { return holds(one); });
    return found == names.end() ? std::nullopt : std::optional(*found);
  }

  // An adapter changes an embedding or a head by itself, so each needs a tensor of its own.
  void untie() {
    if (config_.flag("tie_word_embeddings") == false) return;
    std::string embedding;
    std::string head;
    for (const auto& [name, tensor] : tensors_) {
      if (is_embedding(name)) embedding = name;
      if (is_head(name)) head = name;
    }
    if (embedding.empty() && !head.empty() && tensors_.contains(head)) {
      const bool gpt2 = config_.text("model_type") == "gpt2";
      tensors_[gpt2 ? "transformer.wte.weight" : "model.embed_tokens.weight"] = tensors_.at(head);
    } else if (head.empty() && !embedding.empty()) {
      head =
          (embedding.starts_with("language_model.") ? "language_model." : "") + std::string(kHead);
      tensors_[head] = tensors_.at(embedding);
      if (auto outliers = tensors_.extract(embedding + std::string(kOutlierSuffix))) {
        tensors_[head + std::string(kOutlierSuffix)] = std::move(outliers.mapped());
      }
    }
  }

  static bool is_embedding(std::string_view name) {
    return name.ends_with("embed_tokens.weight") || name.ends_with("wte.weight");
  }

  static bool is_head(std::string_view name) { return name.ends_with(kHead); }

  // One that the model lacks is added, and is then an error unless the family asks for it.
  void replace(const std::string& name, Tensor tensor) {
    refuse_reordered(name);
    const std::string stored = stored_name(name).value_or(name);
    if (const auto old = tensors_.find(stored);
        old != tensors_.end() && (is_embedding(stored) || is_head(stored)) &&
        old->second.shape.size() == 2 && tensor.shape.size() == 2 &&
        old->second.shape.front() != tensor.shape.front()) {
      fail(ErrorKind::unsupported, "{} changes the vocabulary from {} tokens to {}; {}", adapter_,
           old->second.shape.front(), tensor.shape.front(), kMergeAdvice);
    }
    std::erase_if(tensors_,
                  [&](const auto& entry) { return entry.first.starts_with(stored + "."); });
    tensors_[stored] = std::move(tensor);
  }

  void add_change(const std::string& module, const Change& change) {
    refuse_reordered(module);
    const std::optional<std::string> stored = stored_name(module + ".weight");
    if (!stored) {
      fail(ErrorKind::bad_file,
           "{} changes {}, which this model does not have; use the model that it was trained on",
           adapter_, module);
    }
    tensors_[*stored + std::string(kDownSuffix)] = tensor_of(change.down);
    tensors_[*stored + std::string(kUpSuffix)] = tensor_of(change.up);
  }

 private:
  static constexpr std::string_view kHead = "lm_head.weight";

  // The shapes would fit, but each head would get another's change.
  void refuse_reordered(const std::string& name) const {
    if (name.find(".linear_attn.") == std::string::npos ||
        !config_.flag("linear_value_heads_tiled").value_or(false) ||
        config_.integer("linear_num_value_heads") == config_.integer("linear_num_key_heads")) {
      return;
    }
    fail(ErrorKind::unsupported,
         "{} changes {}, whose heads have another order in GGUF; apply it to the model's original "
         "weights",
         adapter_, name);
  }

  Tensors& tensors_;
  const Config& config_;
  std::string adapter_;
};

DenseMatrix factor_matrix(const std::optional<Tensor>& factor, const std::string& what) {
  if (!factor) fail(ErrorKind::bad_file, "{} is missing; download or copy the adapter again", what);
  if (factor->shape.size() != 2) {
    fail(ErrorKind::unsupported, "{} has shape {}, but Nybble adapts only matrices; {}", what,
         describe_shape(factor->shape), kMergeAdvice);
  }
  return dense_matrix(*factor, matrix_side(factor->shape.front(), what),
                      matrix_side(factor->shape.back(), what), what);
}

// The factors have one orientation whatever the module's, so fan_in_fan_out changes nothing here.
Change read_change(const std::string& module, const Contents::Factors& factors,
                   const Settings& settings, const std::string& adapter) {
  const DenseMatrix a = factor_matrix(factors.a, fmt::format("{}: lora_A of {}", adapter, module));
  const DenseMatrix b = factor_matrix(factors.b, fmt::format("{}: lora_B of {}", adapter, module));
  if (const int rank = settings.rank(module); a.rows != rank || b.columns != rank) {
    settings.config().reject(
        "r", fmt::format("and rank_pattern give {} rank {}, but its factors have {} and {}; check "
                         "that the settings belong to this adapter",
                         module, rank, a.rows, b.columns));
  }
  const SharedRows up = factors.embedding ? rows_of(transposed(a), factors.a->backing)
                                          : rows_of(b, factors.b->backing);
  const auto multiply = [scale = settings.scale(module)](std::span<const float> row,
                                                         std::span<float> out) {
    std::ranges::transform(row, out.begin(), [=](float value) { return scale * value; });
  };
  return {.up = mapped_rows(up, up->columns(), multiply),
          .down = factors.embedding ? rows_of(transposed(b), factors.b->backing)
                                    : rows_of(a, factors.a->backing)};
}

}  // namespace

void add_adapter(const fs::path& folder, const Config& model, Tensors& tensors,
                 const PatternSearch& search) {
  if (std::error_code error; !fs::exists(folder / kAdapterSettingsFile, error)) {
    fail(ErrorKind::not_found, "{} has no {}; name the folder of a PEFT adapter", folder.string(),
         kAdapterSettingsFile);
  }
  const Settings settings(folder / kAdapterSettingsFile, search);
  const std::string adapter = "the adapter " + folder.string();
  Contents contents(read_adapter_tensors(folder));
  if (contents.factors.empty() && contents.whole.empty()) {
    fail(ErrorKind::bad_file, "{} holds no tensors of LoRA; save it again", adapter);
  }

  AdaptedModel adapted(tensors, model, adapter);
  const auto is_tied_kind = [](const std::string& name) {
    return AdaptedModel::is_embedding(name) || AdaptedModel::is_head(name);
  };
  if (std::ranges::any_of(contents.whole,
                          [&](const auto& one) { return is_tied_kind(one.first); }) ||
      std::ranges::any_of(contents.factors,
                          [&](const auto& one) { return is_tied_kind(one.first + ".weight"); })) {
    adapted.untie();
  }
  for (Tensors* kind : {&contents.under_factors, &contents.whole}) {
    for (auto& [name, tensor] : *kind) adapted.replace(name, std::move(tensor));
  }
  for (const auto& [module, factors] : contents.factors) {
    adapted.add_change(module, read_change(module, factors, settings, adapter));
  }
}

}  // namespace nybble
