#include "tokenizer/families.h"

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "tokenizer/built_in_templates.h"

namespace nybble::text {
namespace {

using Names = std::vector<std::string>;
using Around = std::pair<Names, Names>;  // before and after

struct Habits {
  Names appended;  // special, and numbered from the vocabulary's first free id
  Names marked;    // special, and in the vocabulary
  std::string bos;
  std::string eos;
  Names turn_ends;
  std::optional<Around> around_text;  // unset if the files say
};

Habits qwen1() {
  Names appended = {"<|endoftext|>", "<|im_start|>", "<|im_end|>"};
  for (int i = 0; i < 205; ++i) appended.push_back(fmt::format("<|extra_{}|>", i));
  return {.appended = appended,
          .eos = "<|endoftext|>",
          .turn_ends = {"<|im_end|>", "<|im_start|>"},
          .around_text = Around()};
}

Habits habits_of(Family family) {
  switch (family) {
    case Family::qwen1:
      return qwen1();
    case Family::chatglm1:
      return {.marked = {"[MASK]", "[gMASK]", "[sMASK]", "<sop>", "<eop>"},
              .bos = "<sop>",
              .eos = "<eop>",
              .around_text = Around({}, Names{"[gMASK]", "<sop>"})};
    case Family::chatglm2:
      return {.appended = {"[MASK]", "[gMASK]", "[sMASK]", "sop", "eop"},
              .around_text = Around(Names{"[gMASK]", "sop"}, {})};
    case Family::chatglm3:
      return {.appended = {"[MASK]", "[gMASK]", "[sMASK]", "sop", "eop", "<|system|>", "<|user|>",
                           "<|assistant|>", "<|observation|>"},
              .turn_ends = {"<|user|>", "<|observation|>"},
              .around_text = Around(Names{"[gMASK]", "sop"}, {})};
    case Family::glm4:
      return {.appended = {"<|endoftext|>", "[MASK]", "[gMASK]", "[sMASK]", "<sop>", "<eop>",
                           "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>",
                           "<|begin_of_image|>", "<|end_of_image|>", "<|begin_of_video|>",
                           "<|end_of_video|>"},
              .eos = "<|endoftext|>",
              .turn_ends = {"<|user|>", "<|observation|>"},
              .around_text = Around(Names{"[gMASK]", "<sop>"}, {})};
    case Family::yuan2:
      return {.marked = {"<eod>", "<sep>", "<pad>", "<mask>", "<predict>", "<FIM_SUFFIX>",
                         "<FIM_PREFIX>", "<FIM_MIDDLE>", "<commit_before>", "<commit_msg>",
                         "<commit_after>", "<jupyter_start>", "<jupyter_text>", "<jupyter_code>",
                         "<jupyter_output>", "<empty_output>"},
              .eos = "<eod>",
              .around_text = Around()};
    default:
      return {};
  }
}

std::vector<std::int32_t> ids_of(const Names& names, const AddedTokenList& tokens) {
  std::vector<std::int32_t> ids;
  for (const std::string& name : names) {
    if (const std::optional<std::int32_t> id = tokens.find(name)) ids.push_back(*id);
  }
  return ids;
}

void mark(const std::string& content, AddedTokenList& tokens) {
  if (!tokens.find(content)) return;
  // Two of ChatGLM's are also parts of ordinary words.
  tokens.put(
      {.content = content, .special = true, .template_only = content == "sop" || content == "eop"});
}

// Baichuan's code puts the markers in by their ids, and the two versions spell those differently.
std::string baichuan_chat(const FamilySettings& settings, const Vocabulary& vocabulary,
                          AddedTokenList& tokens) {
  const std::string user(vocabulary.spelling(settings.user_marker));
  const std::string assistant(vocabulary.spelling(settings.assistant_marker));
  if (user.empty() || assistant.empty()) return {};
  mark(user, tokens);
  mark(assistant, tokens);
  return baichuan_template(user, assistant);
}

// Each token and its text, the longest run of spaces first.
std::vector<std::pair<std::string, std::string>> white_space_tokens() {
  std::vector<std::pair<std::string, std::string>> tokens = {{"<n>", "\n"}, {"<|tab|>", "\t"}};
  for (std::size_t length = 80; length >= 2; --length) {
    tokens.emplace_back(fmt::format("<|blank_{}|>", length), std::string(length, ' '));
  }
  return tokens;
}

}  // namespace

void append_family_tokens(Family family, const Vocabulary& vocabulary, AddedTokenList& tokens) {
  std::int32_t id = 0;
  for (const std::string& content : habits_of(family).appended) {
    while (!vocabulary.spelling(id).empty()) ++id;
    tokens.put({.content = content, .id = id++});
  }
}

void apply_family(const FamilySettings& settings, AddedTokenList& tokens, TokenizerSpec& spec) {
  const Habits habits = habits_of(settings.family);
  for (const std::string& content : habits.appended) mark(content, tokens);
  for (const std::string& content : habits.marked) mark(content, tokens);
  if (!habits.bos.empty()) spec.named.bos = tokens.find(habits.bos);
  if (!habits.eos.empty()) spec.named.eos = tokens.find(habits.eos);
  if (habits.around_text) {
    spec.single.clear();
    spec.pair.clear();
    const auto& [before, after] = *habits.around_text;
    for (const std::int32_t id : ids_of(before, tokens)) spec.single.push_back({id});
    spec.single.push_back({kFirstText});
    for (const std::int32_t id : ids_of(after, tokens)) spec.single.push_back({id});
  }
  // MiniCPM's code tokenizes what its template renders like any other text.
  spec.chat_needs_bos = settings.family == Family::minicpm;
  if (!settings.chats) return;
  spec.named.turn_ends = ids_of(habits.turn_ends, tokens);
  spec.built_in_template = settings.family == Family::baichuan
                               ? baichuan_chat(settings, spec.vocabulary, tokens)
                               : built_in_template(settings.family);
}

void spell_out_white_space(TokenizerSpec& spec) {
  for (const auto& [token, text] : white_space_tokens()) {
    spec.normalizer.emplace_back(normalize::Replace{{text}, token});
  }
}

void decode_spelled_white_space(TokenizerSpec& spec) {
  for (const auto& [token, text] : white_space_tokens()) {
    if (const std::int32_t id = spec.vocabulary.find(token); id != kNoToken) {
      spec.decoder.texts[id] = text;
    }
  }
}

}  // namespace nybble::text
