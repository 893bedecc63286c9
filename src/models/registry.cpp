#include "models/registry.h"

#include <array>
#include <string>

#include "base/error.h"
#include "models/families.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

constexpr std::array kFamilies = {
    Family{.name = "baichuan", .architecture = "BaichuanForCausalLM", .build = baichuan},
    Family{.name = "chatglm", .architecture = "ChatGLMModel", .build = chatglm},
    Family{.name = "gemma2", .architecture = "Gemma2ForCausalLM", .build = gemma2},
    Family{.name = "gemma3", .architecture = "Gemma3ForConditionalGeneration", .build = gemma3},
    Family{.name = "gemma3_text", .architecture = "Gemma3ForCausalLM", .build = gemma3_text},
    Family{.name = "glm", .architecture = "GlmForCausalLM", .build = glm},
    Family{.name = "glm4", .architecture = "Glm4ForCausalLM", .build = glm4},
    Family{.name = "bert", .architecture = "BertModel", .build = bert, .encoder = true},
    Family{.name = "gpt2", .architecture = "GPT2LMHeadModel", .build = gpt2},
    Family{.name = "llama", .architecture = "LlamaForCausalLM", .build = llama},
    Family{.name = "minicpm", .architecture = "MiniCPMForCausalLM", .build = minicpm},
    Family{.name = "mistral", .architecture = "MistralForCausalLM", .build = mistral},
    Family{.name = "mixtral", .architecture = "MixtralForCausalLM", .build = mixtral},
    Family{.name = "phi3", .architecture = "Phi3ForCausalLM", .build = phi3},
    Family{.name = "qwen", .architecture = "QWenLMHeadModel", .build = qwen},
    Family{.name = "qwen2", .architecture = "Qwen2ForCausalLM", .build = qwen2},
    Family{.name = "qwen3", .architecture = "Qwen3ForCausalLM", .build = qwen3},
    Family{.name = "qwen3_5", .architecture = "Qwen3_5ForConditionalGeneration", .build = qwen3_5},
    Family{.name = "qwen3_5_moe",
           .architecture = "Qwen3_5MoeForConditionalGeneration",
           .build = qwen3_5_moe},
    Family{
        .name = "qwen3_5_moe_text", .architecture = "Qwen3_5MoeForCausalLM", .build = qwen3_5_moe},
    Family{.name = "qwen3_5_text", .architecture = "Qwen3_5ForCausalLM", .build = qwen3_5},
    Family{.name = "qwen3_moe", .architecture = "Qwen3MoeForCausalLM", .build = qwen3_moe},
    Family{.name = "smollm3", .architecture = "SmolLM3ForCausalLM", .build = smollm3},
    Family{.name = "roberta", .architecture = "RobertaModel", .build = roberta, .encoder = true},
    Family{.name = "xlm-roberta",
           .architecture = "XLMRobertaModel",
           .build = roberta,
           .encoder = true},
    Family{.name = "yuan", .architecture = "YuanForCausalLM", .build = yuan},
    Family{.name = "idefics3",
           .architecture = "Idefics3ForConditionalGeneration",
           .build = smolvlm,
           .tower = smolvlm_tower},
    Family{.name = "llava",
           .architecture = "LlavaForConditionalGeneration",
           .build = llava,
           .tower = llava_tower},
    Family{.name = "llava_llama",
           .architecture = "LlavaLlamaForCausalLM",
           .build = llava,
           .tower = llava_tower},
    Family{
        .name = "minicpmv", .architecture = "MiniCPMV", .build = minicpmv, .tower = minicpmv_tower},
    Family{.name = "qwen2_5_vl",
           .architecture = "Qwen2_5_VLForConditionalGeneration",
           .build = qwen2_vl,
           .tower = qwen2_5_vl_tower},
    Family{.name = "qwen2_vl",
           .architecture = "Qwen2VLForConditionalGeneration",
           .build = qwen2_vl,
           .tower = qwen2_vl_tower},
    Family{.name = "smolvlm",
           .architecture = "SmolVLMForConditionalGeneration",
           .build = smolvlm,
           .tower = smolvlm_tower},
};

}  // namespace

const Family& find_family(const Config& config) {
  const bool typed = config.has("model_type") || !config.has("architectures");
  const std::string_view key = typed ? "model_type" : "architectures";
  const std::vector<std::string> names = config.texts(key);
  std::string known;
  for (const Family& family : kFamilies) {
    if (!names.empty() && names.front() == (typed ? family.name : family.architecture)) {
      return family;
    }
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.name);
  }
  if (names.empty()) config.reject("model_type", "is missing; Nybble runs " + known);
  config.reject(key,
                fmt::format("is \"{}\", a family that Nybble does not have; it runs {}",
                            names.front(), known),
                ErrorKind::unsupported);
}

// A family reads its settings before its tensors, so it is built from none and gets that far.
void check_settings(const Config& config) {
  const Family& family = find_family(config);
  const auto attempt = [&](const auto& build) {
    try {
      Checkpoint empty(config, {}, config.source());
      build(empty);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::unsupported) throw;
    }
  };
  attempt(family.build);
  if (family.tower == nullptr) return;
  attempt([&](Checkpoint& empty) {
    family.tower(empty, {Config::parse("{}", config.source()), 1, kTokenCount.high});
  });
}

Network build_network(Checkpoint& checkpoint, const std::function<void(const Network&)>& between) {
  Network network = find_family(checkpoint.config()).build(checkpoint);
  if (between) between(network);
  checkpoint.check_all_used();
  return network;
}

}  // namespace nybble::models
