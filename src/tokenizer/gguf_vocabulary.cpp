#include "tokenizer/gguf_vocabulary.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <utility>

#include "base/error.h"
#include "base/unicode.h"
#include "tokenizer/added_token_list.h"
#include "tokenizer/characters.h"
#include "tokenizer/families.h"
#include "tokenizer/formats/recipes.h"
#include "tokenizer/formats/sentencepiece.h"
#include "tokenizer/huggingface/model_tables.h"

namespace nybble::text {
namespace {

using Id = std::optional<std::int32_t>;

// Converters fill the rows that have no token with [PAD151665] and the like.
bool is_filler(const Piece& piece) {
  const std::string_view name = piece.spelling;
  return (piece.type == PieceType::unused || piece.type == PieceType::user_defined ||
          piece.type == PieceType::unknown) &&
         name.starts_with("[PAD") && name.size() > 5 &&
         name.find_first_not_of("0123456789", 4) == name.size() - 1 && name.ends_with(']');
}

// Older converters did not know these for control tokens, and a message must not be able to spell
// one.
bool is_turn_marker(const Piece& piece) {
  constexpr auto kMarkers = std::to_array<std::string_view>(
      {"<|im_start|>", "<|im_end|>", "<|eot_id|>", "<start_of_turn>", "<end_of_turn>"});
  const std::string_view name = piece.spelling;
  return (piece.type == PieceType::user_defined && name.starts_with("<|") &&
          name.ends_with("|>")) ||
         std::ranges::find(kMarkers, name) != kMarkers.end();
}

std::vector<Piece> read_pieces(const GgufVocabulary& file) {
  const std::size_t count = file.tokens.size();
  if (count == 0 || count > std::size_t{kMaxTokenId}) {
    fail(ErrorKind::bad_file, "tokenizer.ggml.tokens has {} tokens, not 1 to {}", count,
         kMaxTokenId);
  }
  for (const auto& [key, size] :
       {std::pair("scores", file.scores.size()), std::pair("token_type", file.token_type.size())}) {
    if (size == 0 || size >= count) continue;
    fail(ErrorKind::bad_file, "tokenizer.ggml.{} has {} values for {} tokens", key, size, count);
  }
  std::vector<Piece> pieces(count);
  for (std::size_t id = 0; id < count; ++id) {
    Piece& piece = pieces[id];
    piece.spelling = file.tokens[id];
    if (find_invalid_utf8(piece.spelling) != std::string_view::npos) {
      fail(ErrorKind::bad_file, "token {} of tokenizer.ggml.tokens is not valid UTF-8", id);
    }
    if (!file.scores.empty()) piece.score = file.scores[id];
    if (!file.token_type.empty() && file.token_type[id] != 0) {
      piece.type = static_cast<PieceType>(file.token_type[id]);
    }
    if (is_filler(piece)) piece.spelling = {};
    if (is_turn_marker(piece)) piece.type = PieceType::control;
  }
  return pieces;
}

// The oldest files name no way to split words. The architecture or the vocabulary often tells.
std::string_view word_splitting(const GgufVocabulary& file, const Vocabulary& vocabulary) {
  if (!file.pre.empty()) return file.pre;
  const std::string& architecture = file.architecture;
  if (architecture.starts_with("qwen")) return "qwen2";
  if (architecture == "chatglm") return "glm4";
  if (vocabulary.find("<|begin_of_text|>") != kNoToken) return "llama-bpe";
  if (architecture == "gpt2" || vocabulary.find("<|endoftext|>") == 50256) return "gpt-2";
  fail(ErrorKind::unsupported,
       "tokenizer.ggml.pre is missing, so how words are split is unknown; get a newer conversion");
}

void read_byte_level(const GgufVocabulary& file, const std::vector<Piece>& pieces,
                     TokenizerSpec& spec) {
  for (std::size_t id = 0; id < pieces.size(); ++id) {
    const Piece& piece = pieces[id];
    // An added token may be spelled like an ordinary one, which the merges must still find.
    const bool is_twin =
        piece.type != PieceType::normal && spec.vocabulary.find(piece.spelling) != kNoToken;
    if (piece.spelling.empty() || is_twin) continue;
    spec.vocabulary.add(piece.spelling, static_cast<std::int32_t>(id));
  }
  if (const std::string_view pre = word_splitting(file, spec.vocabulary);
      !set_byte_level(pre, spec)) {
    fail(ErrorKind::unsupported, "tokenizer.ggml.pre is \"{}\", which is not supported", pre);
  }
  if (file.merges.empty()) fail(ErrorKind::bad_file, "tokenizer.ggml.merges is missing");
  for (const std::string_view merge : file.merges) {
    if (find_invalid_utf8(merge) != std::string_view::npos) {
      fail(ErrorKind::bad_file, "a merge of tokenizer.ggml.merges is not valid UTF-8");
    }
    huggingface::add_merge_line(merge, spec);
  }
  if (file.add_space_prefix.value_or(false)) {
    spec.pre_tokenizer.insert(spec.pre_tokenizer.begin(), pre_tokenize::EnsurePrefix{" "});
  }
}

// GGUF marks the tokens that start a word, where BERT marks those that continue one.
void read_word_pieces(std::vector<Piece>& pieces, TokenizerSpec& spec) {
  for (std::size_t id = 0; id < pieces.size(); ++id) {
    Piece& piece = pieces[id];
    if (piece.spelling.empty()) continue;
    const bool starts_word = piece.spelling.starts_with(kSpaceMark);
    if (starts_word) piece.spelling.remove_prefix(kSpaceMark.size());
    const bool is_bracketed = piece.spelling.starts_with('[') && piece.spelling.ends_with(']');
    const bool continues = !starts_word && !is_bracketed && piece.type == PieceType::normal;
    spec.vocabulary.add((continues ? "##" : "") + std::string(piece.spelling),
                        static_cast<std::int32_t>(id));
  }
  // Few files say whether the model is cased, but only then are there capitals.
  const bool lowercase = spec.vocabulary.find("A") == kNoToken;
  set_word_piece({.strip_accents = lowercase, .lowercase = lowercase}, spec);
}

void read_sentencepiece(const GgufVocabulary& file, const std::vector<Piece>& pieces,
                        TokenizerSpec& spec) {
  const bool is_bpe = file.model == "llama";
  if (file.scores.empty()) fail(ErrorKind::bad_file, "tokenizer.ggml.scores is missing");
  // Baichuan has no dummy prefix, though its files do not say so. Nor do Ollama's files of Gemma.
  const bool usual_prefix =
      is_bpe && file.architecture != "baichuan" && !file.architecture.starts_with("gemma");
  PieceModel model{.pieces = pieces,
                   .is_bpe = is_bpe,
                   .byte_fallback = std::ranges::count(pieces, "<0x0A>", &Piece::spelling) > 0,
                   .charsmap = file.precompiled_charsmap,
                   .add_dummy_prefix = file.add_space_prefix.value_or(usual_prefix),
                   .remove_extra_whitespaces = file.remove_extra_whitespaces.value_or(false)};
  // Here these are added tokens, which merging may also reach.
  for (Piece& piece : model.pieces) {
    if (piece.type == PieceType::user_defined) piece.type = PieceType::normal;
  }
  set_piece_model(model, true, spec);
}

// The id that the file gives, or else the first of `usual` that is a token.
Id named_id(std::optional<std::int64_t> given, std::initializer_list<std::string_view> usual,
            const std::vector<Piece>& pieces, const AddedTokenList& tokens) {
  if (given) {
    // As in llama.cpp, an id that is out of range, such as -1, stands for none.
    const auto index = static_cast<std::uint64_t>(*given);
    if (index < pieces.size() && !pieces[index].spelling.empty()) {
      return static_cast<std::int32_t>(index);
    }
  }
  for (const std::string_view name : usual) {
    if (const Id id = tokens.find(name)) return id;
  }
  return std::nullopt;
}

void add_tokens(const GgufVocabulary& file, const std::vector<Piece>& pieces,
                AddedTokenList& tokens, TokenizerSpec& spec) {
  NamedTokens& named = spec.named;
  named.bos = named_id(file.bos_token_id, {"<s>", "[CLS]"}, pieces, tokens);
  named.eos = named_id(file.eos_token_id, {"</s>", "<|endoftext|>"}, pieces, tokens);
  named.unk = named_id(file.unknown_token_id, {"<unk>", "[UNK]"}, pieces, tokens);
  named.pad = named_id(file.padding_token_id, {}, pieces, tokens);
  if (file.model != "gpt2" && named.unk) spec.model.unknown = *named.unk;
  // Phi-3's markers swallow the white space after them, which GGUF has no key for.
  const bool strips = file.architecture == "phi3" && file.model == "llama";
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    const auto id = static_cast<std::int32_t>(index);
    const Piece& piece = pieces[index];
    const bool special = piece.type == PieceType::control || piece.type == PieceType::unknown ||
                         (id == named.eos && piece.spelling.starts_with('<'));
    if (!special && piece.type != PieceType::user_defined) continue;
    const bool is_marker = id != named.bos && id != named.unk && piece.spelling != "<|endoftext|>";
    tokens.put({.content = std::string(piece.spelling),
                .id = id,
                .special = special,
                .rstrip = strips && is_marker});
  }
}

void set_layout(const GgufVocabulary& file, const std::vector<Piece>& pieces,
                const AddedTokenList& tokens, TokenizerSpec& spec) {
  const NamedTokens& named = spec.named;
  if (file.model == "bert" || file.architecture.find("bert") != std::string::npos) {
    const Id cls = named_id(file.cls_token_id, {"[CLS]", "<s>"}, pieces, tokens);
    const Id sep = named_id(file.separator_token_id, {"[SEP]", "</s>"}, pieces, tokens);
    if (!cls || !sep) fail(ErrorKind::bad_file, "the vocabulary has no CLS or no SEP token");
    const bool is_bert = spec.vocabulary.spelling(*sep) != "</s>";
    (is_bert ? set_bert_layout : set_roberta_layout)(*cls, *sep, spec);
    return;
  }
  // Where the file is silent, these are llama.cpp's defaults.
  constexpr auto kWithBos =
      std::to_array<std::string_view>({"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1",
                                       "midm-2.0", "lfm2", "tekken", "pixtral"});
  const bool usual_bos =
      file.model == "llama" ||
      (file.model == "gpt2" &&
       std::ranges::find(kWithBos, word_splitting(file, spec.vocabulary)) != kWithBos.end());
  set_plain_layout(file.add_bos_token.value_or(usual_bos) ? named.bos : std::nullopt,
                   file.add_eos_token.value_or(file.model == "t5") ? named.eos : std::nullopt,
                   spec);
}

Family family_of(const GgufVocabulary& file) {
  if (file.architecture == "qwen") return Family::qwen1;
  if (file.architecture == "baichuan") return Family::baichuan;
  if (file.architecture == "minicpm") return Family::minicpm;
  if (file.architecture == "chatglm")
    return file.model == "llama" ? Family::chatglm3 : Family::glm4;
  return Family::other;
}

}  // namespace

Tokenizer gguf_tokenizer(const GgufVocabulary& file) {
  const bool is_sentencepiece = file.model == "llama" || file.model == "t5";
  if (!is_sentencepiece && file.model != "gpt2" && file.model != "bert") {
    const bool is_absent = file.model.empty() || file.model == "none" || file.model == "no_vocab";
    if (is_absent) fail(ErrorKind::not_found, "the file has no vocabulary");
    fail(ErrorKind::unsupported, "tokenizer.ggml.model is \"{}\", which is not supported",
         file.model);
  }
  std::vector<Piece> pieces = read_pieces(file);
  TokenizerSpec spec;
  if (is_sentencepiece) {
    read_sentencepiece(file, pieces, spec);
  } else if (file.model == "gpt2") {
    read_byte_level(file, pieces, spec);
  } else {
    read_word_pieces(pieces, spec);
  }
  AddedTokenList tokens(spec, pieces.size());
  add_tokens(file, pieces, tokens, spec);
  set_layout(file, pieces, tokens, spec);
  const Family family = family_of(file);
  apply_family({.family = family}, tokens, spec);
  // llama.cpp adds BOS to a chat as to any text, so Unsloth takes it out of the templates it saves.
  if (family == Family::other) spec.chat_needs_bos = true;
  return Tokenizer(std::move(spec));
}

}  // namespace nybble::text
