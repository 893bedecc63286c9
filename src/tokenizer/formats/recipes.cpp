#include "tokenizer/formats/recipes.h"

#include <utility>

#include "base/error.h"

namespace nybble::text {
namespace {

using pre_tokenize::Behavior;
using pre_tokenize::Split;

struct WordSplitting {
  std::string_view names;             // with a space on each side of each
  std::vector<std::string> patterns;  // each splits what the one before it left
  bool ignore_merges = false;
  bool composes = false;  // NFC
};

std::vector<WordSplitting> word_splittings() {
  const std::string gpt2(kGpt2Words);
  const std::string contraction = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string three_digits = R"(\p{N}{1,3})";
  const std::string digit = R"(\p{N})";
  const auto gpt4 = [&](const std::string& number) {
    return contraction + "|" + lead + R"(\p{L}+|)" + number + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" +
           spaces;
  };
  const auto by_case = [&](const std::string& ending, const std::string& number) {
    return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*{5})",
                       lead, R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])",
                       ending, number, spaces);
  };
  const std::string unpunctuated =
      R"( ?[^(\s|.,!?\x{2026}\x{3002}\x{FF0C}\x{3001}\x{964}\x{6D4}\x{60C})]+)";
  const std::string asian = R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";
  // DeepSeek lists the letters that have a case, but for these blocks.
  const std::string older_letter =
      R"((?:(?![\x{560}-\x{588}\x{10C7}-\x{10FF}\x{1C80}-\x{1C8A}\x{2D00}-\x{2D2D}\x{A790}-\x{A7FA})"
      R"(\x{AB30}-\x{AB68}\x{10570}-\x{105BC}\x{10D50}-\x{10D85}\x{16E40}-\x{1DF2A}]))"
      R"([\p{Lu}\p{Ll}\p{Lt}]))";
  return {
      {" gpt-2 phi-2 gigachat a.x-4.0 mellum exaone4 jais trillion granite-docling roberta-bpe"
       " jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code ",
       {gpt2}},
      {" mpt olmo modern-bert ", {gpt2}, false, true},
      {" smollm starcoder refact codeshell exaone minerva-7b ", {digit, gpt2}},
      {" command-r ", {digit, gpt2}, false, true},
      {" llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 glm4 glm5 ",
       {gpt4(three_digits)},
       true},
      {" dbrx smaug-bpe chatglm-bpe ", {gpt4(three_digits)}},
      {" qwen2 deepseek-r1-qwen ", {gpt4(digit)}, false, true},
      {" stablelm2 megrez hunyuan grok-2 kormo solar-open ", {gpt4(digit)}},
      {" qwen35 ",
       {contraction + "|" + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" +
        spaces},
       false,
       true},
      {" tekken pixtral ", {by_case("", digit)}, true},
      {" gpt-4o llama4 minimax-m2 ", {by_case(contraction + "?", three_digits)}},
      {" deepseek-v3 hunyuan-dense ",
       {three_digits, R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)",
        R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)" +
            spaces}},
      {" deepseek-llm ",
       {R"([\r\n])", R"(\s?)" + older_letter + "+",
        R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)",
        R"((?<!\s)\s+$)", asian, R"(\p{N}+)"}},
      {" deepseek-coder ", {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", asian, digit}},
      {" falcon ", {std::string(kPunctuation) + "+", gpt2, "[0-9]{3}"}},
      {" bloom poro-chat gpt3-finnish ", {unpunctuated}},
      {" viking ", {unpunctuated, digit}},
      {" default ", {R"([\p{P}$+<=>^|~]+)", gpt2, R"(\p{N}+)", "[0-9]{3}"}},
  };
}

}  // namespace

bool set_byte_level(std::string_view name, TokenizerSpec& spec) {
  if (name.find(' ') != std::string_view::npos) return false;
  for (const WordSplitting& splitting : word_splittings()) {
    if (splitting.names.find(fmt::format(" {} ", name)) == std::string_view::npos) continue;
    if (splitting.composes) spec.normalizer.emplace_back(normalize::Unicode{});
    for (const std::string& pattern : splitting.patterns) {
      spec.pre_tokenizer.emplace_back(Split{regex(pattern)});
    }
    spec.pre_tokenizer.emplace_back(pre_tokenize::SpellBytes{});
    spec.model.ignore_merges = splitting.ignore_merges;
    spec.decoder.byte_level = true;
    return true;
  }
  return false;
}

void add_bert_normalizer(BertNormalizer settings, std::vector<normalize::Step>& steps) {
  if (settings.clean) steps.emplace_back(normalize::CleanControls{});
  if (settings.pad_ideographs) steps.emplace_back(normalize::PadIdeographs{});
  if (settings.strip_accents) {
    steps.emplace_back(normalize::Unicode{.compose = false});
    steps.emplace_back(normalize::RemoveMarks{.nonspacing_only = true});
  }
  if (settings.lowercase) steps.emplace_back(normalize::Lowercase{});
}

void add_bert_words(std::vector<pre_tokenize::Step>& steps) {
  steps.emplace_back(Split{regex(R"(\s+)"), Behavior::removed});
  steps.emplace_back(Split{regex(kPunctuation)});
}

DecoderSpec word_piece_decoder(std::string continuation, bool close_up_punctuation) {
  DecoderSpec decoder{.continuation = std::move(continuation)};
  if (!close_up_punctuation) return decoder;
  for (const std::string ending : {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"}) {
    decoder.replacements.push_back({" " + ending, ending});
  }
  return decoder;
}

void set_word_piece(BertNormalizer settings, TokenizerSpec& spec) {
  add_bert_normalizer(settings, spec.normalizer);
  add_bert_words(spec.pre_tokenizer);
  spec.model.kind = ModelKind::word_piece;
  spec.model.refuse_unknown = true;
  spec.decoder = word_piece_decoder(spec.model.continuation, true);
}

void set_bert_layout(std::int32_t cls, std::int32_t sep, TokenizerSpec& spec) {
  spec.single = {{cls}, {kFirstText}, {sep}};
  spec.pair = {{cls}, {kFirstText}, {sep}, {kSecondText, 1}, {sep, 1}};
}

void set_roberta_layout(std::int32_t cls, std::int32_t sep, TokenizerSpec& spec) {
  spec.single = {{cls}, {kFirstText}, {sep}};
  spec.pair = {{cls}, {kFirstText}, {sep}, {sep}, {kSecondText}, {sep}};
}

void set_plain_layout(std::optional<std::int32_t> bos, std::optional<std::int32_t> eos,
                      TokenizerSpec& spec) {
  spec.pair.clear();
  for (const LayoutItem text : {LayoutItem{kFirstText, 0}, LayoutItem{kSecondText, 1}}) {
    if (bos) spec.pair.push_back({*bos, text.type});
    spec.pair.push_back(text);
    if (eos) spec.pair.push_back({*eos, text.type});
    if (text.id == kFirstText) spec.single = spec.pair;
  }
}

}  // namespace nybble::text
