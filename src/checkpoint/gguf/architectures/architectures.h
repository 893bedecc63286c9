#pragma once

// Each undoes what llama.cpp's converter did to one architecture. model.cpp lists them.
namespace nybble::gguf {

class Translation;

void baichuan(Translation& model);
void bert(Translation& model);
void chatglm(Translation& model);
void gemma2(Translation& model);
void gemma3(Translation& model);
void glm4(Translation& model);
void gpt2(Translation& model);
void llama(Translation& model);
void minicpm(Translation& model);
void phi3(Translation& model);
void qwen(Translation& model);
void qwen2(Translation& model);
void qwen2vl(Translation& model);
void qwen35(Translation& model);
void qwen35moe(Translation& model);
void qwen3moe(Translation& model);
void smollm3(Translation& model);

// The first Qwen keeps most of these names.
void rename_as_gpt2(Translation& model);

}  // namespace nybble::gguf
