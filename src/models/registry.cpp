#include "models/registry.h"

#include <array>
#include <string>

#include "base/error.h"
#include "models/families.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

constexpr auto kFamilies = std::to_array<Family>({
    {"baichuan", "BaichuanForCausalLM", baichuan},
    {"chatglm", "ChatGLMModel", chatglm},
    {"gemma2", "Gemma2ForCausalLM", gemma2},
    {"gemma3", "Gemma3ForConditionalGeneration", gemma3},
    {"gemma3_text", "Gemma3ForCausalLM", gemma3_text},
    {"glm", "GlmForCausalLM", glm},
    {"glm4", "Glm4ForCausalLM", glm4},
    {"bert", "BertModel", bert, nullptr, /*encoder=*/true},
    {"gpt2", "GPT2LMHeadModel", gpt2},
    {"llama", "LlamaForCausalLM", llama},
    {"minicpm", "MiniCPMForCausalLM", minicpm},
    {"mistral", "MistralForCausalLM", mistral},
    {"mixtral", "MixtralForCausalLM", mixtral},
    {"phi3", "Phi3ForCausalLM", phi3},
    {"qwen", "QWenLMHeadModel", qwen},
    {"qwen2", "Qwen2ForCausalLM", qwen2},
    {"qwen3", "Qwen3ForCausalLM", qwen3},
    {"qwen3_5", "Qwen3_5ForConditionalGeneration", qwen3_5},
    {"qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", qwen3_5_moe},
    {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", qwen3_5_moe},
    {"qwen3_5_text", "Qwen3_5ForCausalLM", qwen3_5},
    {"qwen3_moe", "Qwen3MoeForCausalLM", qwen3_moe},
    {"smollm3", "SmolLM3ForCausalLM", smollm3},
    {"roberta", "RobertaModel", roberta, nullptr, /*encoder=*/true},
    {"xlm-roberta", "XLMRobertaModel", roberta, nullptr, /*encoder=*/true},
    {"yuan", "YuanForCausalLM", yuan},
    {"idefics3", "Idefics3ForConditionalGeneration", smolvlm, smolvlm_tower},
    {"llava", "LlavaForConditionalGeneration", llava, llava_tower},
    {"llava_llama", "LlavaLlamaForCausalLM", llava, llava_tower},
    {"minicpmv", "MiniCPMV", minicpmv, minicpmv_tower},
    {"qwen2_5_vl", "Qwen2_5_VLForConditionalGeneration", qwen2_vl, qwen2_5_vl_tower},
    {"qwen2_vl", "Qwen2VLForConditionalGeneration", qwen2_vl, qwen2_vl_tower},
    {"smolvlm", "SmolVLMForConditionalGeneration", smolvlm, smolvlm_tower},
});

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
