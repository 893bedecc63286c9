#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tokenizer/tokenizer.h"
#include "tokenizer/vocabulary.h"

// What a tokenizer does, whichever file said so. The steps mean what their namesakes in Hugging
// Face's `tokenizers` mean, and every string is valid UTF-8.
namespace nybble::text {

struct PatternSpec {
  std::string text;
  bool is_regex = false;  // in Oniguruma's Ruby syntax
};

namespace normalize {

struct Unicode {
  bool compose = true;
  bool compatibility = false;
};
struct Lowercase {};
struct Strip {
  bool left = true;
  bool right = true;
};
struct Replace {
  PatternSpec pattern;
  std::string content;
};
struct Prepend {
  std::string prefix;
};

// A space before the text's first character, unless that is a space or SentencePiece's mark for
// one.
struct SpaceAtStart {};
struct RemoveMarks {
  bool nonspacing_only = false;
};
// Drops control characters, and makes all white space a plain space.
struct CleanControls {};
// A space on each side of a Chinese character.
struct PadIdeographs {};
// SentencePiece's compiled rules, which it and `tokenizers` apply in different ways.
struct MapCharacters {
  std::string rules;              // binary
  bool by_grapheme = false;       // as in `tokenizers`
  std::vector<std::string> kept;  // left as they are
};

using Step = std::variant<Unicode, Lowercase, Strip, Replace, Prepend, SpaceAtStart, RemoveMarks,
                          CleanControls, PadIdeographs, MapCharacters>;

}  // namespace normalize

namespace pre_tokenize {

enum class Behavior : std::uint8_t {
  removed,
  isolated,
  merged_with_previous,
  merged_with_next,
  contiguous,
};

struct Split {
  PatternSpec pattern;
  Behavior behavior = Behavior::isolated;
  bool invert = false;
};

// Starts each piece with `prefix`, unless it already does.
struct EnsurePrefix {
  std::string prefix;
  bool first_only = false;  // only the piece at the very start of the text
};

struct ReplaceSpaces {
  std::string replacement;
};

// Spells each byte as one character of GPT-2's alphabet.
struct SpellBytes {};

using Step = std::variant<Split, EnsurePrefix, ReplaceSpaces, SpellBytes>;

}  // namespace pre_tokenize

struct BpeMerge {
  std::int32_t left = 0;
  std::int32_t right = 0;
  std::int32_t merged = 0;
};

enum class ModelKind : std::uint8_t {
  bpe,         // joins the pairs that `merges` lists
  scored_bpe,  // joins any two neighbours that spell a token, the highest score first
  unigram,     // the tokens whose scores have the highest sum
  word_piece,  // the longest token first
};

// The score of a token that text never becomes.
inline constexpr double kUnreachable = -std::numeric_limits<double>::infinity();

struct ModelSpec {
  ModelKind kind = ModelKind::bpe;
  std::vector<BpeMerge> merges;  // the first is applied first
  std::vector<double> scores;    // by id, never NaN; kUnreachable past the end
  std::int32_t unknown = kNoToken;
  bool refuse_unknown = false;  // with no such token, an unknown character is an error, not dropped
  bool fuse_unknown = false;
  bool byte_fallback = false;
  bool ignore_merges = false;       // a piece that is a token as a whole is that token
  bool float_sums = false;          // unigram: rounds as SentencePiece does, which decides ties
  std::string continuation = "##";  // word_piece: starts each token but a word's first
  std::size_t longest_word = 100;   // word_piece: one of more characters is unknown
};

// Where the texts go among the special tokens.
struct LayoutItem {
  std::int32_t id = kNoToken;  // a token's, kFirstText or kSecondText
  std::int32_t type = 0;
};
using Layout = std::vector<LayoutItem>;
inline constexpr std::int32_t kFirstText = -2;
inline constexpr std::int32_t kSecondText = -3;

struct AddedToken {
  std::string content;
  std::int32_t id = kNoToken;
  bool special = false;
  bool normalized = false;  // looked for after normalization, not before
  bool lstrip = false;
  bool rstrip = false;
  bool single_word = false;
  bool template_only = false;  // an ordinary word, such as "sop", unless a chat template wrote it
};

struct DecoderSpec {
  struct Replacement {
    std::string from;
    std::string to;
    bool dropped_in_first_token = false;
  };

  std::map<std::int32_t, std::string> texts;  // of tokens that stand for other than their spelling
  std::optional<std::string> continuation;    // WordPiece: a token without it starts a word
  std::vector<Replacement> replacements;      // within each token
  bool byte_level = false;                    // tokens are spelled in GPT-2's alphabet
  bool byte_fallback = false;                 // <0x41> is a byte
  bool join_with_spaces = false;
  bool strip_leading_space = false;  // one, from the whole text
};

struct TokenizerSpec {
  std::vector<AddedToken> added_tokens;  // with distinct contents
  std::vector<normalize::Step> normalizer;
  std::vector<pre_tokenize::Step> pre_tokenizer;
  Vocabulary vocabulary;
  std::vector<std::int32_t> whole_pieces;  // cut out of the normalized text wherever it spells them
  ModelSpec model;
  Layout single = {{kFirstText}};
  Layout pair = {{kFirstText}, {kSecondText, 1}};  // empty if the files' is unusable
  bool truncates_left = false;  // a text that is cut loses its start, not its end
  bool chat_needs_bos = false;  // whether or not the template writes it
  std::string built_in_template;
  DecoderSpec decoder;
  NamedTokens named;
};

}  // namespace nybble::text
