#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "tokenizer/added_token_list.h"
#include "tokenizer/families.h"
#include "tokenizer/huggingface/settings.h"

namespace nybble::text::huggingface {

// Puts the file's path before any error of `work`.
template <typename Work>
auto blaming(const std::filesystem::path& path, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", path.string(), error.what());
  }
}

// An entry of tokenizer.json's "added_tokens" or the config's "added_tokens_decoder", with no id.
AddedToken listed_token(const Json& value);

// The small files beside a vocabulary, combined as transformers 5 combines them.
class FolderSettings {
 public:
  explicit FolderSettings(const std::filesystem::path& folder);

  // The tokenizer's class or else the model's type, in lower-case letters and digits with no
  // "tokenizer": "gpt2", "xlmroberta". Empty if the files give neither.
  const std::string& kind() const { return kind_; }
  bool has_own_class() const { return has_own_class_; }

  // Of tokenizer_config.json.
  bool has(std::string_view key) const { return !member(config_, key).is_null(); }
  bool flag(std::string_view key, bool absent) const;
  std::string word(std::string_view key, std::string_view absent) const;
  std::int32_t count(std::string_view key, std::int32_t absent) const;

  // `vocabulary` is the file's name, and `is_byte_level` says what it holds.
  FamilySettings family(std::string_view vocabulary, bool is_byte_level) const;

  // Names a token, such as "bos_token", unless the files do or the vocabulary lacks it.
  void suggest(const char* key, std::string_view token, const AddedTokenList& tokens);

  // If there is a tokenizer.json, the ids in these files are ignored, as in `tokenizers`.
  void add_tokens(bool keep_ids, AddedTokenList& tokens);

  // After add_tokens().
  std::optional<std::int32_t> id_of(std::string_view key, const AddedTokenList& tokens) const;

 private:
  void suggest_by_class(const AddedTokenList& tokens);
  bool is_chatglm3() const;

  std::filesystem::path folder_;
  std::filesystem::path path_;  // of the config
  Json config_;                 // with special_tokens_map.json, where that counts
  Json model_;                  // config.json
  std::string model_type_;
  std::string kind_;
  bool has_own_class_ = false;
};

}  // namespace nybble::text::huggingface
