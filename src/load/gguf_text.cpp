#include "load/gguf_text.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "base/ascii.h"
#include "base/error.h"
#include "checkpoint/gguf/files.h"
#include "checkpoint/gguf/model.h"
#include "model_files/gguf_names.h"
#include "tokenizer/built_in_templates.h"
#include "tokenizer/gguf_vocabulary.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

std::string key(std::string_view name) { return fmt::format("tokenizer.ggml.{}", name); }

template <typename To, typename Values>
To converted(const Values& values) {
  To result;
  result.reserve(values.size());
  for (const auto& value : values) result.push_back(static_cast<typename To::value_type>(value));
  return result;
}

// As in "Meta-Llama-3-8B-Instruct" or "Gemma 3 4b It".
bool is_named_as_chat_model(const Config& metadata) {
  std::string words = " ";
  for (const char* name : {"general.finetune", "general.name"}) {
    words += lowercased(metadata.text(name).value_or("")) + ' ';
  }
  std::ranges::replace_if(words, [](char c) { return c < 'a' || c > 'z'; }, ' ');
  return std::ranges::any_of(std::array{" instruct ", " chat ", " it "}, [&](const char* word) {
    return words.find(word) != std::string::npos;
  });
}

}  // namespace

fs::path find_gguf_vocabulary(const fs::path& model) {
  if (gguf::is_gguf(model)) return model;
  const fs::path saved = model / gguf::kVocabularyFile;
  std::error_code error;
  return fs::exists(saved, error) ? saved : fs::path();
}

text::Tokenizer read_gguf_tokenizer(const gguf::File& file) {
  using Views = std::vector<std::string_view>;
  const Config& metadata = file.metadata;
  const std::string kind = metadata.text(key("model")).value_or("none");
  if (kind == "none" || kind == "no_vocab") {
    fail(ErrorKind::not_found, "{} holds no tokenizer", metadata.source());
  }
  const auto charsmap = converted<std::string>(metadata.integers(key("precompiled_charsmap")));
  const text::GgufVocabulary vocabulary{
      .architecture = metadata.text("general.architecture").value_or(""),
      .model = kind,
      .pre = metadata.text(key("pre")).value_or(""),
      .tokens = converted<Views>(file.strings(key("tokens"))),
      .scores = converted<std::vector<float>>(metadata.numbers(key("scores"))),
      .token_type = metadata.integers(key("token_type")),
      .merges = converted<Views>(file.strings(key("merges"))),
      .precompiled_charsmap = charsmap,
      .bos_token_id = gguf::special_token(file, "bos"),
      .eos_token_id = gguf::special_token(file, "eos"),
      .unknown_token_id = gguf::special_token(file, "unknown"),
      .padding_token_id = gguf::special_token(file, "padding"),
      .separator_token_id = gguf::special_token(file, "seperator"),
      .cls_token_id = gguf::special_token(file, "cls"),
      .add_bos_token = metadata.flag(key("add_bos_token")),
      .add_eos_token = metadata.flag(key("add_eos_token")),
      .add_space_prefix = metadata.flag(key("add_space_prefix")),
      .remove_extra_whitespaces = metadata.flag(key("remove_extra_whitespaces"))};
  try {
    return text::gguf_tokenizer(vocabulary);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", metadata.source(), error.what());
  }
}

text::EmbeddedTemplates read_gguf_templates(const gguf::File& file) {
  const Config& metadata = file.metadata;
  text::EmbeddedTemplates templates{.origin = metadata.source()};
  for (const auto& [name, suffix] : {std::pair("default", ""), {"tool_use", ".tool_use"}}) {
    if (auto source = metadata.text(fmt::format("tokenizer.chat_template{}", suffix))) {
      templates.sources[name] = *std::move(source);
    }
  }
  const auto tokens = file.strings(key("tokens"));
  for (const auto& [name, role] : {std::pair("bos_token", "bos"),
                                   {"eos_token", "eos"},
                                   {"unk_token", "unknown"},
                                   {"pad_token", "padding"}}) {
    const std::optional<int> token = gguf::special_token(file, role);
    if (token && std::cmp_less(*token, tokens.size())) templates.tokens[name] = tokens[*token];
  }
  return templates;
}

std::string gguf_family_template(const gguf::File& file, const text::Tokenizer& vocabulary) {
  // Not eot_token_id, which converters find by its spelling, in base models too.
  std::vector<int> end_tokens = file.metadata.integers(key("eos_token_ids"));
  if (const std::optional<int> end = gguf::special_token(file, "eos")) end_tokens.push_back(*end);
  return text::template_for_markers(vocabulary, end_tokens, is_named_as_chat_model(file.metadata));
}

Files gguf_companions(const fs::path& path) {
  const gguf::File file = gguf::open(path);
  return {{"config.json", gguf::read_model(file).config.json_text()},
          {"generation_config.json", gguf::read_generation_config(file).json_text()},
          {std::string(gguf::kVocabularyFile), gguf::without_tensors(file)}};
}

}  // namespace nybble
