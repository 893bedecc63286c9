#include "tokenizer/huggingface/pipeline.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/base64.h"
#include "base/error.h"
#include "tokenizer/added_tokens.h"
#include "tokenizer/characters.h"
#include "tokenizer/formats/recipes.h"

namespace nybble::text::huggingface {
namespace {

using pre_tokenize::Behavior;
using pre_tokenize::Split;

// With the numbers that Unicode 17 added.
constexpr std::string_view kDigit = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

[[noreturn]] void refuse(std::string_view what, std::string_view name) {
  fail(ErrorKind::unsupported, "the {} \"{}\" is not supported", what, name);
}

// Calls `visit(type, step, out...)` for `node` or, if it is a Sequence, for the steps under `key`.
template <typename Visit, typename... Out>
void each_step(const Json& node, std::string_view key, const Visit& visit, Out&... out) {
  std::vector<const Json*> pending = {&node};
  while (!pending.empty()) {
    const Json& step = *pending.back();
    pending.pop_back();
    if (step.is_null()) continue;
    const std::string& type = string_member(step, "type");
    if (type != "Sequence") {
      visit(type, step, out...);
      continue;
    }
    const Json& list = list_member(step, key);
    for (std::size_t i = list.size(); i > 0; --i) pending.push_back(&list[i - 1]);
  }
}

PatternSpec pattern_of(const Json& step) {
  const Json& pattern = member(step, "pattern");
  if (!member(pattern, "Regex").is_null()) return regex(string_member(pattern, "Regex"));
  return {.text = string_member(pattern, "String")};
}

bool is_one_character(std::string_view text) { return count_characters(text) == 1; }

const std::string& character_member(const Json& step, std::string_view key) {
  const std::string& text = string_member(step, key);
  if (!is_one_character(text)) {
    fail(ErrorKind::bad_file, R"("{}" must be one character, but is "{}")", key, text);
  }
  return text;
}

Behavior behavior_of(const Json& step) {
  const std::string name = string_member(step, "behavior", "Isolated");
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  refuse("split behavior", name);
}

std::string prepend_scheme_of(const Json& metaspace) {
  if (!flag_member(metaspace, "add_prefix_space", true)) return "never";
  std::string scheme = string_member(metaspace, "prepend_scheme", "always");
  if (scheme != "always" && scheme != "first" && scheme != "never")
    refuse("prepend_scheme", scheme);
  return scheme;
}

void add_normalizer(const std::string& type, const Json& step,
                    std::vector<normalize::Step>& steps) {
  if (type == "BertNormalizer") {
    const bool lowercase = flag_member(step, "lowercase", true);
    add_bert_normalizer({.clean = flag_member(step, "clean_text", true),
                         .pad_ideographs = flag_member(step, "handle_chinese_chars", true),
                         .strip_accents = flag_member(step, "strip_accents", lowercase),
                         .lowercase = lowercase},
                        steps);
  } else if (type == "Precompiled") {
    std::optional<std::string> rules =
        decode_base64(string_member(step, "precompiled_charsmap", ""));
    if (!rules) fail(ErrorKind::bad_file, R"("precompiled_charsmap" is not base64)");
    if (rules->empty()) return;
    steps.emplace_back(normalize::MapCharacters{.rules = std::move(*rules), .by_grapheme = true});
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    steps.emplace_back(
        normalize::Unicode{.compose = type.ends_with('C'), .compatibility = type[2] == 'K'});
  } else if (type == "Lowercase") {
    steps.emplace_back(normalize::Lowercase{});
  } else if (type == "Strip") {
    steps.emplace_back(normalize::Strip{.left = flag_member(step, "strip_left", true),
                                        .right = flag_member(step, "strip_right", true)});
  } else if (type == "Replace") {
    steps.emplace_back(normalize::Replace{pattern_of(step), string_member(step, "content")});
  } else if (type == "Prepend") {
    steps.emplace_back(normalize::Prepend{string_member(step, "prepend")});
  } else if (type == "StripAccents") {
    steps.emplace_back(normalize::RemoveMarks{});
  } else {
    refuse("normalizer", type);
  }
}

void add_pre_tokenizer(const std::string& type, const Json& step,
                       std::vector<pre_tokenize::Step>& steps) {
  const auto split = [&](PatternSpec pattern, Behavior behavior, bool invert = false) {
    steps.emplace_back(Split{std::move(pattern), behavior, invert});
  };
  if (type == "ByteLevel") {
    if (flag_member(step, "add_prefix_space", true)) {
      steps.emplace_back(pre_tokenize::EnsurePrefix{.prefix = " "});
    }
    if (flag_member(step, "use_regex", true)) split(regex(kGpt2Words), Behavior::isolated);
    steps.emplace_back(pre_tokenize::SpellBytes{});
  } else if (type == "Metaspace") {
    const std::string& space = character_member(step, "replacement");
    steps.emplace_back(pre_tokenize::ReplaceSpaces{space});
    if (const std::string scheme = prepend_scheme_of(step); scheme != "never") {
      steps.emplace_back(pre_tokenize::EnsurePrefix{space, scheme == "first"});
    }
    if (flag_member(step, "split", true)) split({space}, Behavior::merged_with_next);
  } else if (type == "Split") {
    split(pattern_of(step), behavior_of(step), flag_member(step, "invert", false));
  } else if (type == "Digits") {
    const bool individual = flag_member(step, "individual_digits", false);
    split(regex(kDigit), individual ? Behavior::isolated : Behavior::contiguous);
  } else if (type == "Punctuation") {
    split(regex(kPunctuation), behavior_of(step));
  } else if (type == "BertPreTokenizer") {
    add_bert_words(steps);
  } else if (type == "Whitespace") {
    split(regex(fmt::format(R"([{0}]+|[^{0}\s]+)", kWordCharacter)), Behavior::removed, true);
  } else if (type == "WhitespaceSplit") {
    split(regex(R"(\s+)"), Behavior::removed);
  } else if (type == "CharDelimiterSplit") {
    split({character_member(step, "delimiter")}, Behavior::removed);
  } else {
    refuse("pre-tokenizer", type);
  }
}

void read_unknown_token(const Json& model, TokenizerSpec& spec) {
  if (member(model, "unk_token").is_null()) return;
  spec.model.unknown = spec.vocabulary.find(string_member(model, "unk_token"));
  spec.model.refuse_unknown = spec.model.unknown == kNoToken;
}

void read_bpe(const Json& model, TokenizerSpec& spec) {
  if (member(model, "vocab") != "object" || member(model, "merges") != "list") {
    fail(ErrorKind::bad_file, R"("model" needs a "vocab" object and a "merges" list)");
  }
  if (const Json& dropout = member(model, "dropout"); !dropout.is_null() && dropout != 0) {
    refuse("BPE setting", "dropout");
  }
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!string_member(model, key, "").empty()) refuse("BPE setting", key);
  }
  spec.model.fuse_unknown = flag_member(model, "fuse_unk", false);
  spec.model.byte_fallback = flag_member(model, "byte_fallback", false);
  spec.model.ignore_merges = flag_member(model, "ignore_merges", false);
  read_unknown_token(model, spec);
}

void read_word_piece(const Json& model, TokenizerSpec& spec) {
  if (member(model, "vocab") != "object") {
    fail(ErrorKind::bad_file, R"(a WordPiece "model" needs a "vocab" object)");
  }
  spec.model.kind = ModelKind::word_piece;
  spec.model.continuation = string_member(model, "continuing_subword_prefix", "##");
  if (const Json& limit = member(model, "max_input_chars_per_word"); !limit.is_null()) {
    spec.model.longest_word =
        static_cast<std::size_t>(small_count(limit, "max_input_chars_per_word"));
  }
  read_unknown_token(model, spec);
  spec.model.refuse_unknown = true;
}

void read_unigram(const Json& model, TokenizerSpec& spec) {
  if (member(model, "vocab") != "list") {
    fail(ErrorKind::bad_file, R"(a Unigram "model" needs a "vocab" list)");
  }
  spec.model.kind = ModelKind::unigram;
  spec.model.byte_fallback = flag_member(model, "byte_fallback", false);
  spec.model.refuse_unknown = true;
  if (const Json& id = member(model, "unk_id"); !id.is_null()) {
    spec.model.unknown = small_count(id, "unk_id");
    if (spec.vocabulary.spelling(spec.model.unknown).empty()) {
      fail(ErrorKind::bad_file, R"("unk_id" is {}, which no token has)", spec.model.unknown);
    }
  }
}

void read_model(const Json& model, TokenizerSpec& spec) {
  // Old files do not say which model they hold.
  const bool is_word_piece = !member(model, "max_input_chars_per_word").is_null();
  const bool is_unigram = member(model, "vocab") == "list";
  const std::string type = string_member(model, "type",
                                         is_word_piece ? "WordPiece"
                                         : is_unigram  ? "Unigram"
                                                       : "BPE");
  if (type == "BPE") {
    read_bpe(model, spec);
  } else if (type == "WordPiece") {
    read_word_piece(model, spec);
  } else if (type == "Unigram") {
    read_unigram(model, spec);
  } else {
    refuse("model type", type);
  }
}

// The template "single" or "pair". Empty if it uses a token that the step does not define.
Layout read_layout(const Json& step, std::string_view key) {
  Layout layout;
  for (const Json& item : list_member(step, key)) {
    const Json& text = member(item, "Sequence");
    const Json& part = text.is_null() ? member(item, "SpecialToken") : text;
    const std::string& name = string_member(part, "id");
    const Json& type_id = member(part, "type_id");
    const std::int32_t type = type_id.is_null() ? 0 : small_count(type_id, "type_id");
    if (!text.is_null()) {
      layout.push_back({name == "B" ? kSecondText : kFirstText, type});
      continue;
    }
    const Json& token = member(member(step, "special_tokens"), name);
    if (token.is_null() && key == "pair") return {};  // few models ever use it
    if (token.is_null()) {
      fail(ErrorKind::bad_file, "the post-processor uses \"{}\" without defining it", name);
    }
    for (const Json& id : list_member(token, "ids")) {
      layout.push_back({small_count(id, "ids"), type});
    }
  }
  return layout;
}

bool uses_texts(const Layout& layout, int second_texts) {
  return std::ranges::count(layout, kFirstText, &LayoutItem::id) == 1 &&
         std::ranges::count(layout, kSecondText, &LayoutItem::id) == second_texts;
}

void add_post_processor(const std::string& type, const Json& step, TokenizerSpec& spec) {
  if (type == "ByteLevel") return;  // which only moves offsets
  const Layout inner = spec.single;
  const auto id_of = [&](std::string_view key) {
    const Json& pair = list_member(step, key);  // the token and its id
    return small_count(pair.size() == 2 ? pair[1] : pair, key);
  };
  if (type == "TemplateProcessing") {
    spec.single = read_layout(step, "single");
    spec.pair = read_layout(step, "pair");
    if (!uses_texts(spec.single, 0)) {
      fail(ErrorKind::unsupported, "the post-processor must use the text exactly once");
    }
  } else if (type == "BertProcessing") {
    set_bert_layout(id_of("cls"), id_of("sep"), spec);
  } else if (type == "RobertaProcessing") {
    set_roberta_layout(id_of("cls"), id_of("sep"), spec);
  } else {
    refuse("post-processor", type);
  }
  if (inner.size() > 1) {  // it goes around what an earlier one made
    const auto text = std::ranges::find(spec.single, kFirstText, &LayoutItem::id);
    spec.single.insert(spec.single.erase(text), inner.begin(), inner.end());
  }
  if (inner.size() > 1 || !uses_texts(spec.pair, 1)) spec.pair.clear();
}

// A chain of decoders is accepted if it can be streamed: first edits within each token, then
// joining them, then at most the removal of one leading space.
DecoderSpec read_decoder(const Json& chain) {
  DecoderSpec spec{.join_with_spaces = chain.is_null()};
  bool fused = false;
  each_step(chain, "decoders", [&](const std::string& type, const Json& step) {
    const auto require = [&](bool streamable) {
      if (streamable && !spec.strip_leading_space) return;
      fail(ErrorKind::unsupported,
           "the decoder \"{}\" is not supported with these settings or at this place in the chain",
           type);
    };
    if (type == "Fuse") {
      fused = true;
    } else if (type == "ByteLevel") {
      require(!fused && !spec.byte_fallback);
      spec.byte_level = fused = true;
    } else if (type == "ByteFallback") {
      require(!fused);
      spec.byte_fallback = true;
    } else if (type == "Replace") {
      const PatternSpec from = pattern_of(step);
      const bool may_span_tokens = (fused || spec.byte_fallback) && !is_one_character(from.text);
      require(!from.is_regex && !from.text.empty() && !spec.byte_level && !may_span_tokens);
      spec.replacements.push_back({from.text, string_member(step, "content")});
    } else if (type == "Metaspace") {
      require(!fused);
      spec.replacements.push_back(
          {character_member(step, "replacement"), " ", prepend_scheme_of(step) != "never"});
    } else if (type == "WordPiece") {
      require(!fused && !spec.byte_fallback && !spec.continuation && spec.replacements.empty());
      spec = word_piece_decoder(string_member(step, "prefix", "##"),
                                flag_member(step, "cleanup", true));
    } else if (type == "Strip") {
      const std::int32_t start = small_count(member(step, "start"), "start");
      require(fused && string_member(step, "content") == " " && start <= 1 &&
              small_count(member(step, "stop"), "stop") == 0);
      spec.strip_leading_space = start == 1;
    } else {
      refuse("decoder", type);
    }
  });
  return spec;
}

}  // namespace

void read_pipeline(const Json& root, TokenizerSpec& spec) {
  read_model(member(root, "model"), spec);
  each_step(member(root, "normalizer"), "normalizers", add_normalizer, spec.normalizer);
  each_step(member(root, "pre_tokenizer"), "pretokenizers", add_pre_tokenizer, spec.pre_tokenizer);
  each_step(member(root, "post_processor"), "processors", add_post_processor, spec);
  spec.decoder = read_decoder(member(root, "decoder"));
}

void set_prefix_space(bool wanted, bool first_only, TokenizerSpec& spec) {
  using pre_tokenize::EnsurePrefix;
  using pre_tokenize::ReplaceSpaces;
  const auto prepends = [](const auto& step) {
    return std::holds_alternative<normalize::Prepend>(step);
  };
  const auto ensures = [](const auto& step) { return std::holds_alternative<EnsurePrefix>(step); };
  std::vector<pre_tokenize::Step>& steps = spec.pre_tokenizer;
  if (wanted ==
      (std::ranges::any_of(spec.normalizer, prepends) || std::ranges::any_of(steps, ensures))) {
    return;
  }
  if (wanted) {
    const auto marks = std::ranges::find_if(
        steps, [](const auto& step) { return std::holds_alternative<ReplaceSpaces>(step); });
    steps.insert(marks == steps.end() ? steps.begin() : marks + 1,
                 EnsurePrefix{std::string(spec.decoder.byte_level ? " " : kSpaceMark), first_only});
  } else {
    std::erase_if(spec.normalizer, prepends);
    std::erase_if(steps, ensures);
  }
  if (spec.decoder.byte_level) return;  // whose decoder keeps the space
  spec.decoder.strip_leading_space = wanted;
  for (DecoderSpec::Replacement& each : spec.decoder.replacements) {
    each.dropped_in_first_token = false;
  }
}

}  // namespace nybble::text::huggingface
