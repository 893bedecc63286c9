#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "checkpoint/gguf/container.h"
#include "prompt/chat_template.h"
#include "tokenizer/tokenizer.h"

// What a GGUF file holds in place of a folder's tokenizer and settings files.
namespace nybble {

// Bytes by file name.
using Files = std::map<std::string, std::string>;

// The file with the model's vocabulary: the model itself, or the one in a folder saved from it.
// Empty if that is no GGUF file.
std::filesystem::path find_gguf_vocabulary(const std::filesystem::path& model);

text::Tokenizer read_gguf_tokenizer(const gguf::File& file);
text::EmbeddedTemplates read_gguf_templates(const gguf::File& file);

// For a file that has no template, as Ollama keeps one apart and in another language: that of the
// family that the vocabulary tells. Empty unless the file shows that it holds a chat model.
std::string gguf_family_template(const gguf::File& file, const text::Tokenizer& vocabulary);

// All that a saved model needs besides its weights, so that the GGUF file may be deleted.
Files gguf_companions(const std::filesystem::path& path);

}  // namespace nybble
