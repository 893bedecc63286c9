#pragma once

#include <memory>

#include "checkpoint/checkpoint.h"
#include "models/network.h"
#include "models/vision/tower.h"

// One file each, and one line each in registry.cpp.
namespace nybble::models {

Network baichuan(Checkpoint& checkpoint);
Network chatglm(Checkpoint& checkpoint);
Network chatglm1(Checkpoint& checkpoint);  // by way of chatglm(), whose model_type it has
Network gemma2(Checkpoint& checkpoint);
Network gemma3(Checkpoint& checkpoint);
Network gemma3_text(Checkpoint& checkpoint);
Network glm(Checkpoint& checkpoint);
Network glm4(Checkpoint& checkpoint);
Network bert(Checkpoint& checkpoint);
Network roberta(Checkpoint& checkpoint);
Network gpt2(Checkpoint& checkpoint);
Network llama(Checkpoint& checkpoint);
Network minicpm(Checkpoint& checkpoint);
Network mistral(Checkpoint& checkpoint);
Network mixtral(Checkpoint& checkpoint);
Network phi3(Checkpoint& checkpoint);
Network qwen(Checkpoint& checkpoint);
Network qwen2(Checkpoint& checkpoint);
Network qwen3(Checkpoint& checkpoint);
Network qwen3_5(Checkpoint& checkpoint);
Network qwen3_5_moe(Checkpoint& checkpoint);
Network qwen3_moe(Checkpoint& checkpoint);
Network smollm3(Checkpoint& checkpoint);
Network yuan(Checkpoint& checkpoint);

// A vision-language family has a decoder and a vision encoder, its tower.
Network llava(Checkpoint& checkpoint);
Network minicpmv(Checkpoint& checkpoint);
Network qwen2_vl(Checkpoint& checkpoint);
Network smolvlm(Checkpoint& checkpoint);
std::unique_ptr<Tower> llava_tower(Checkpoint& checkpoint, const TowerOptions& options);
std::unique_ptr<Tower> minicpmv_tower(Checkpoint& checkpoint, const TowerOptions& options);
std::unique_ptr<Tower> qwen2_vl_tower(Checkpoint& checkpoint, const TowerOptions& options);
std::unique_ptr<Tower> qwen2_5_vl_tower(Checkpoint& checkpoint, const TowerOptions& options);
std::unique_ptr<Tower> smolvlm_tower(Checkpoint& checkpoint, const TowerOptions& options);

}  // namespace nybble::models
