#include "checkpoint/gguf/model.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "checkpoint/gguf/architectures/architectures.h"
#include "checkpoint/gguf/blocks.h"
#include "checkpoint/gguf/translation.h"

namespace nybble::gguf {
namespace {

using nlohmann::json;

constexpr std::string_view kArchitectureKey = "general.architecture";

struct Architecture {
  std::string_view name;
  std::string_view model_type;  // unless `translate` sets another
  void (*translate)(Translation&);
};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"baichuan", "baichuan", baichuan},
    {"bert", "bert", bert},
    {"chatglm", "chatglm", chatglm},
    {"gemma2", "gemma2", gemma2},
    {"gemma3", "gemma3_text", gemma3},
    {"glm4", "glm4", glm4},
    {"gpt2", "gpt2", gpt2},
    {"llama", "llama", llama},
    {"minicpm", "minicpm", minicpm},
    {"phi3", "phi3", phi3},
    {"qwen", "qwen", qwen},
    {"qwen2", "qwen2", qwen2},
    {"qwen2vl", "qwen2", qwen2vl},
    {"qwen3", "qwen3", qwen2},
    {"qwen35", "qwen3_5_text", qwen35},
    {"qwen35moe", "qwen3_5_moe_text", qwen35moe},
    {"qwen3moe", "qwen3_moe", qwen3moe},
    {"smollm3", "smollm3", smollm3},
});

// Null if there is none.
const Architecture* find_architecture(const File& file) {
  const std::string name = file.metadata.text(kArchitectureKey).value_or("");
  const auto found = std::ranges::find(kArchitectures, name, &Architecture::name);
  return found == kArchitectures.end() ? nullptr : &*found;
}

void require_model(const File& file, bool has_tensors) {
  const Config& metadata = file.metadata;
  const std::string kind = metadata.text("general.type").value_or("model");
  const auto refuse = [&](std::string_view content, std::string_view advice) {
    fail(ErrorKind::unsupported, "{} holds {}, not a model; {}", metadata.source(), content,
         advice);
  };
  if (kind == "adapter") refuse("an adapter", "Nybble takes adapters as PEFT's folders");
  if (kind == "imatrix") refuse("an importance matrix", "give it as the imatrix of one");
  if (kind == "mmproj" || metadata.text(kArchitectureKey) == "clip") {
    refuse("a vision tower", "name the text model's file, and give this as its mmproj");
  }
  if (!has_tensors) refuse("only a vocabulary", "it serves to tokenize");
  constexpr std::string_view kRotated = "prism.hadamard.version";
  if (metadata.has(kRotated)) {
    metadata.reject(kRotated, "says that the weights are rotated, which Nybble does not undo",
                    ErrorKind::unsupported);
  }
}

[[noreturn]] void refuse_architecture(const Config& metadata) {
  std::string known;
  for (const Architecture& architecture : kArchitectures) {
    known += fmt::format("{}{}", known.empty() ? "" : ", ", architecture.name);
  }
  metadata.reject(
      kArchitectureKey,
      fmt::format("is \"{}\", a family that Nybble does not have; from GGUF it runs {}",
                  metadata.required(kArchitectureKey, metadata.text(kArchitectureKey)), known),
      ErrorKind::unsupported);
}

// Files keep one of a model's stop tokens, or three, so the markers that end a turn count too.
// As in llama.cpp, their spelling decides, since some files give them the type of ordinary text.
std::vector<int> stop_tokens(const File& file) {
  std::vector<std::string_view> ends = {"<|eot_id|>",    "<|eom_id|>",         "<|end_of_text|>",
                                        "<|im_end|>",    "<|endoftext|>",      "<|end|>",
                                        "<end_of_turn>", "<end_of_utterance>", "<eos>"};
  if (usual_model_type(file).find("glm") != std::string::npos) {
    ends.insert(ends.end(), {"<|user|>", "<|observation|>"});  // these open the next turn
  }
  std::vector<int> stops;
  const auto add = [&](int token) {
    if (std::ranges::find(stops, token) == stops.end()) stops.push_back(token);
  };
  const auto tokens = file.strings("tokenizer.ggml.tokens");
  for (const char* name : {"eos", "eot", "eom"}) {
    if (const auto token = special_token(file, name)) add(*token);
  }
  for (std::size_t token = 0; token < tokens.size(); ++token) {
    if (std::erase(ends, tokens[token]) > 0) add(static_cast<int>(token));
  }
  return stops;
}

}  // namespace

Model read_model(const File& file) {
  require_model(file, !file.tensors.empty());
  const Architecture* architecture = find_architecture(file);
  if (architecture == nullptr) refuse_architecture(file.metadata);
  Translation model(file, std::string(architecture->name));
  model.config["model_type"] = architecture->model_type;
  for (const auto& [ours, theirs] : {std::pair("bos", "bos"), {"eos", "eos"}, {"pad", "padding"}}) {
    const std::optional<int> token = special_token(file, theirs);
    model.config[fmt::format("{}_token_id", ours)] = token ? json(*token) : json();
  }
  architecture->translate(model);
  return {.config = Config::of(std::move(model.config), file.metadata.source()),
          .tensors = std::move(model.tensors)};
}

void check_header(const File& part) {
  const Config& metadata = part.metadata;
  if (metadata.integer("split.no").value_or(0) == 0) {
    require_model(part, !part.tensors.empty() || metadata.integer("split.count") > 1);
    if (find_architecture(part) == nullptr) refuse_architecture(metadata);
  }
  for (const auto& [name, tensor] : part.tensors) {
    stored_rows(tensor, fmt::format("{}: tensor {}", metadata.source(), name));
  }
}

std::string usual_model_type(const File& file) {
  const Architecture* architecture = find_architecture(file);
  return architecture == nullptr ? "" : std::string(architecture->model_type);
}

std::optional<int> special_token(const File& file, std::string_view role) {
  // Some files say -1 for none, in an unsigned field.
  const double token =
      file.metadata.number(fmt::format("tokenizer.ggml.{}_token_id", role)).value_or(-1);
  return token >= 0 && token < kMaxListItems ? std::optional(static_cast<int>(token))
                                             : std::nullopt;
}

Config read_generation_config(const File& file) {
  json settings = json::object();
  const auto copy = [&](const char* from, const char* to) {
    const auto value = file.metadata.number(fmt::format("general.sampling.{}", from));
    // By way of the shortest decimal, so that 0.7 does not become 0.699999988.
    if (value) settings[to] = json::parse(fmt::format("{}", static_cast<float>(*value)));
  };
  copy("temp", "temperature");
  copy("top_k", "top_k");
  copy("top_p", "top_p");
  copy("min_p", "min_p");
  if (!settings.empty()) settings["do_sample"] = settings.value("temperature", 1.0) > 0;
  copy("penalty_repeat", "repetition_penalty");
  // llama.cpp says -1 for the whole text, and 0 for no penalty.
  if (const auto window = file.metadata.number("general.sampling.penalty_last_n"); window == 0) {
    settings["repetition_penalty"] = 1;
  } else if (window > 0) {
    copy("penalty_last_n", "repetition_window");
  }
  copy("mirostat", "mirostat");
  copy("xtc_probability", "xtc_probability");
  if (const std::vector<int> stops = stop_tokens(file); !stops.empty())
    settings["eos_token_id"] = stops;
  if (const auto token = special_token(file, "bos")) settings["bos_token_id"] = *token;
  if (const auto token = special_token(file, "padding")) settings["pad_token_id"] = *token;
  return Config::of(std::move(settings), file.metadata.source());
}

}  // namespace nybble::gguf
