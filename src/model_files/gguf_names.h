#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// How GGUF files are named, in folders and in the hub's repositories alike.
namespace nybble::gguf {

// In a model saved from a GGUF file: that file's metadata, for its vocabulary and chat templates.
inline constexpr std::string_view kVocabularyFile = "tokenizer.gguf";

bool has_gguf_extension(std::string_view name);

// The parts of "<stem>-00002-of-00003.gguf", in order. Any other name is its own only part.
std::vector<std::string> part_names(std::string_view name);

// Whether the file holds a vision tower, which llama.cpp calls a multimodal projector.
bool is_projector(std::string_view name);

// The models among `names`, each by its first part. Projectors, importance matrices, vocabularies
// and hidden files are not models.
std::vector<std::string> model_names(std::span<const std::string> names);

// The shortest of `names` that `variant` fits, in any case: as the whole name, the file's name, or
// a word in them such as "Q4_K_M". Empty if none does.
std::string find_variant(std::span<const std::string> names, std::string_view variant);

}  // namespace nybble::gguf
