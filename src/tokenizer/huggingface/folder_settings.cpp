#include "tokenizer/huggingface/folder_settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <utility>
#include <vector>

namespace nybble::text::huggingface {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 7> kStandardNames = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

// "XLMRobertaTokenizerFast" and "xlm-roberta" both give "xlmroberta".
std::string simplified(const Json& name) {
  std::string simple;
  for (const char letter : name.is_string() ? name.get<std::string>() : "") {
    if (letter >= 'A' && letter <= 'Z') simple += static_cast<char>(letter - 'A' + 'a');
    if ((letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9')) simple += letter;
  }
  return simple.substr(0, simple.rfind("tokenizer"));
}

// From an object with flags. A token that the config names is special, and may be a bare string.
AddedToken added_token(const Json& value, bool is_named) {
  if (value.is_string() && is_named) return {.content = value.get<std::string>(), .special = true};
  const bool special = is_named || flag_member(value, "special", false);
  return {.content = string_member(value, "content"),
          .special = special,
          .normalized = flag_member(value, "normalized", !special),
          .lstrip = flag_member(value, "lstrip", false),
          .rstrip = flag_member(value, "rstrip", false),
          .single_word = flag_member(value, "single_word", false)};
}

std::map<std::int32_t, AddedToken> listed_tokens(const Json& by_id) {
  if (!by_id.is_object()) fail(ErrorKind::bad_file, "\"added_tokens_decoder\" must be an object");
  std::map<std::int32_t, AddedToken> ordered;
  for (const auto& item : by_id.items()) {
    const std::string& key = item.key();
    std::int32_t id = kNoToken;
    std::from_chars(key.data(), key.data() + key.size(), id);
    if (id < 0 || id > kMaxTokenId) {
      fail(ErrorKind::bad_file, R"("added_tokens_decoder" has the id "{}")", key);
    }
    ordered[id] = listed_token(item.value());
  }
  return ordered;
}

// Each becomes a special token, unless it is an added token already.
std::vector<AddedToken> tokens_named_in(const Json& config) {
  std::vector<AddedToken> named;
  const auto add = [&](const Json& value) {
    if (!value.is_null()) named.push_back(added_token(value, true));
  };
  for (const std::string_view key : kStandardNames) add(member(config, key));
  for (const auto& item : config.items()) {
    if (item.key().ends_with("_token") && item.value().is_string()) add(item.value());
  }
  const Json& extra = member(config, "extra_special_tokens");
  for (const Json& value : extra.empty() ? member(config, "additional_special_tokens") : extra) {
    add(value);
  }
  return named;
}

// Older folders have a file that maps each added token to its id.
std::map<std::int32_t, AddedToken> legacy_tokens(const Json& ids,
                                                 const std::vector<AddedToken>& named) {
  std::map<std::int32_t, AddedToken> ordered;
  for (const auto& item : ids.items()) {
    const std::string& content = item.key();
    const bool special = std::ranges::find(named, content, &AddedToken::content) != named.end();
    ordered[small_count(item.value(), content)] = {
        .content = content, .special = special, .normalized = !special};
  }
  return ordered;
}

}  // namespace

AddedToken listed_token(const Json& value) { return added_token(value, false); }

FolderSettings::FolderSettings(const fs::path& folder)
    : folder_(folder),
      path_(folder / "tokenizer_config.json"),
      config_(read_optional_object(path_)),
      model_(read_optional_object(folder / "config.json")),
      model_type_(simplified(member(model_, "model_type"))),
      kind_(simplified(member(config_, "tokenizer_class"))) {
  if (!has("added_tokens_decoder")) {
    const fs::path map_path = folder / "special_tokens_map.json";
    const Json names = read_optional_object(map_path);
    blaming(map_path, [&] { tokens_named_in(names); });  // so that an error names this file
    config_.update(names);
  }
  // What is left of PreTrainedTokenizerFast and TokenizersBackend.
  has_own_class_ = !kind_.empty() && kind_ != "pretrained";
  if (!has("tokenizer_class")) kind_ = model_type_;
  if (flag("split_special_tokens", false)) {
    fail(ErrorKind::unsupported, "{}: \"split_special_tokens\" is not supported; set it to false",
         path_.string());
  }
}

bool FolderSettings::flag(std::string_view key, bool absent) const {
  return blaming(path_, [&] { return flag_member(config_, key, absent); });
}

std::string FolderSettings::word(std::string_view key, std::string_view absent) const {
  return blaming(path_, [&] { return string_member(config_, key, absent); });
}

std::int32_t FolderSettings::count(std::string_view key, std::int32_t absent) const {
  return blaming(path_, [&] { return has(key) ? small_count(member(config_, key), key) : absent; });
}

// ChatGLM2 and 3 have the same vocabulary and settings, so only a name or a role's token tells.
bool FolderSettings::is_chatglm3() const {
  const auto says_three = [](const Json& name) {
    return simplified(name).find("glm3") != std::string::npos;
  };
  return says_three(member(model_, "_name_or_path")) ||
         says_three(member(config_, "name_or_path")) ||
         config_.dump().find("<|assistant|>") != std::string::npos;
}

FamilySettings FolderSettings::family(std::string_view vocabulary, bool is_byte_level) const {
  const auto is = [&](std::string_view name) { return model_type_ == name || kind_ == name; };
  const fs::path generation_path = folder_ / "generation_config.json";
  if (vocabulary == "qwen.tiktoken" || is("qwen")) {
    return {Family::qwen1, member(read_optional_object(generation_path), "chat_format") != "raw"};
  }
  if (is("baichuan")) {
    const Json generation = read_optional_object(generation_path);
    if (member(generation, "user_token_id").is_null()) return {Family::baichuan, false};
    const auto id = [&](std::string_view key) {
      return blaming(generation_path, [&] { return small_count(member(generation, key), key); });
    };
    return {Family::baichuan, true, id("user_token_id"), id("assistant_token_id")};
  }
  if (vocabulary == "ice_text.model") return {Family::chatglm1};
  if (is("chatglm") || is("chatglm4")) {
    return {is_byte_level ? Family::glm4 : is_chatglm3() ? Family::chatglm3 : Family::chatglm2};
  }
  if (is("yuan")) return {Family::yuan2};
  // The first MiniCPM folders name no model type.
  if (is("minicpm") || member(model_, "architectures") == Json::array({"MiniCPMForCausalLM"})) {
    return {Family::minicpm};
  }
  return {};
}

void FolderSettings::suggest(const char* key, std::string_view token,
                             const AddedTokenList& tokens) {
  if (!config_.contains(key) && tokens.find(token)) config_[key] = token;
}

// The names that transformers' tokenizer classes supply when the files give none.
void FolderSettings::suggest_by_class(const AddedTokenList& tokens) {
  const auto fill = [&](std::initializer_list<const char*> keys, std::string_view token) {
    for (const char* key : keys) suggest(key, token, tokens);
  };
  if (kind_ == "llama") {
    fill({"bos_token"}, "<s>");
    fill({"eos_token"}, "</s>");
    fill({"unk_token"}, "<unk>");
  } else if (kind_ == "gpt2") {
    fill({"bos_token", "eos_token", "unk_token"}, "<|endoftext|>");
  } else if (kind_.starts_with("qwen2") || kind_.starts_with("qwen3")) {
    fill({"pad_token", "eos_token", "unk_token"}, "<|endoftext|>");
  } else if (kind_.ends_with("roberta") || kind_ == "mpnet") {
    fill({"bos_token", "cls_token"}, "<s>");
    fill({"eos_token", "sep_token"}, "</s>");
    fill({"unk_token"}, kind_ == "mpnet" ? "[UNK]" : "<unk>");
    fill({"pad_token"}, "<pad>");
    fill({"mask_token"}, "<mask>");
  }
}

void FolderSettings::add_tokens(bool keep_ids, AddedTokenList& tokens) {
  const bool is_legacy = !has("added_tokens_decoder");
  const fs::path ids_path = folder_ / "added_tokens.json";
  std::map<std::int32_t, AddedToken> listed;
  if (is_legacy) {
    const Json ids = read_optional_object(ids_path);
    const std::vector<AddedToken> named = blaming(path_, [&] { return tokens_named_in(config_); });
    listed = blaming(ids_path, [&] { return legacy_tokens(ids, named); });
  } else {
    listed = blaming(path_, [&] { return listed_tokens(member(config_, "added_tokens_decoder")); });
  }
  for (auto& [id, token] : listed) {
    if (is_legacy && tokens.has(token.content)) continue;
    if (keep_ids && !tokens.find(token.content)) token.id = id;
    tokens.put(std::move(token));
  }
  suggest_by_class(tokens);
  for (AddedToken& token : blaming(path_, [&] { return tokens_named_in(config_); })) {
    if (!tokens.has(token.content)) tokens.put(std::move(token));
  }
}

std::optional<std::int32_t> FolderSettings::id_of(std::string_view key,
                                                  const AddedTokenList& tokens) const {
  if (!has(key)) return std::nullopt;
  const std::string content = added_token(member(config_, key), true).content;
  return content.empty() ? std::nullopt : tokens.find(content);
}

}  // namespace nybble::text::huggingface
