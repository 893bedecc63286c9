// Tokenizer::load: finds a model folder's vocabulary, and gives it the steps that its format and
// tokenizer class imply.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/paths.h"
#include "base/text_file.h"
#include "model_files/tokenizer_files.h"
#include "tokenizer/formats/line_files.h"
#include "tokenizer/formats/recipes.h"
#include "tokenizer/formats/sentencepiece.h"
#include "tokenizer/huggingface/folder_settings.h"
#include "tokenizer/huggingface/model_tables.h"
#include "tokenizer/huggingface/pipeline.h"
#include "tokenizer/tokenizer.h"

namespace nybble::text {
namespace huggingface {
namespace {

namespace fs = std::filesystem;

class FolderReader {
 public:
  explicit FolderReader(const fs::path& vocabulary)
      : path_(vocabulary), name_(vocabulary.filename().string()), settings_(path_.parent_path()) {}

  Tokenizer read() && {
    if (name_ == "tokenizer.json") {
      read_tokenizer_json();
    } else if (name_ == "vocab.json") {
      read_byte_level();
    } else if (name_ == "vocab.txt") {
      read_word_pieces();
    } else {
      const std::string bytes = read_bytes(path_, kMaxTextFileBytes, "a vocabulary");
      check_not_pointer(bytes, path_);
      if (name_.ends_with(".tiktoken") || is_tiktoken(bytes)) {
        read_ranks(decode_text(bytes, path_.string()));
      } else {
        read_pieces(blaming(path_, [&] { return parse_piece_model(bytes); }));
      }
    }
    spec_.truncates_left =
        settings_.word("truncation_side", spec_.truncates_left ? "left" : "right") == "left";
    return blaming(path_, [&] { return Tokenizer(std::move(spec_)); });
  }

 private:
  // Such a class has steps of its own, which only its code or a tokenizer.json tells.
  [[noreturn]] void refuse_class() const {
    fail(ErrorKind::unsupported,
         "{} is not supported for a tokenizer of the kind \"{}\"; add a tokenizer.json, which "
         "AutoTokenizer.from_pretrained(folder).save_pretrained(folder) writes",
         path_.string(), settings_.kind());
  }

  bool is_kind(std::initializer_list<std::string_view> kinds) const {
    return std::ranges::find(kinds, settings_.kind()) != kinds.end();
  }

  void add_tokens(AddedTokenList& tokens) {
    settings_.add_tokens(name_ != "tokenizer.json", tokens);
    spec_.named = {.bos = settings_.id_of("bos_token", tokens),
                   .eos = settings_.id_of("eos_token", tokens),
                   .unk = settings_.id_of("unk_token", tokens),
                   .pad = settings_.id_of("pad_token", tokens)};
  }

  void set_layout(bool usual_bos, const AddedTokenList& tokens) {
    if (name_ != "vocab.txt" && !is_kind({"roberta", "xlmroberta"})) {
      set_plain_layout(settings_.flag("add_bos_token", usual_bos) ? spec_.named.bos : std::nullopt,
                       settings_.flag("add_eos_token", false) ? spec_.named.eos : std::nullopt,
                       spec_);
      return;
    }
    const std::optional<std::int32_t> cls = settings_.id_of("cls_token", tokens);
    const std::optional<std::int32_t> sep = settings_.id_of("sep_token", tokens);
    if (!cls || !sep) {
      fail(ErrorKind::bad_file, "{} has no cls_token or no sep_token", path_.string());
    }
    const bool is_roberta = is_kind({"roberta", "xlmroberta", "mpnet"});
    (is_roberta ? set_roberta_layout : set_bert_layout)(*cls, *sep, spec_);
  }

  bool is_bert_kind() const {
    return is_kind({"bert", "distilbert", "mobilebert", "electra", "mpnet"});
  }

  // transformers makes BERT's steps from the config, whatever a tokenizer.json lists.
  void set_bert_steps() {
    spec_.normalizer.clear();
    spec_.pre_tokenizer.clear();
    const bool lowercase = settings_.flag("do_lower_case", true);
    set_word_piece({.pad_ideographs = settings_.flag("tokenize_chinese_chars", true),
                    .strip_accents = settings_.flag("strip_accents", lowercase),
                    .lowercase = lowercase},
                   spec_);
  }

  // The settings that the tokenizer's class takes from the config, even beside a tokenizer.json.
  void apply_class_settings() {
    const bool byte_level = spec_.decoder.byte_level;
    const bool stated = settings_.has("add_prefix_space");
    if (spec_.model.kind == ModelKind::word_piece) {
      if (is_bert_kind()) set_bert_steps();
    } else if (byte_level ? is_kind({"roberta"}) || (stated && is_kind({"gpt2", "codegen"}))
                          : is_kind({"xlmroberta"}) || (stated && is_kind({"llama"}))) {
      set_prefix_space(settings_.flag("add_prefix_space", !byte_level),
                       is_kind({"llama"}) && !settings_.flag("legacy", true), spec_);
    }
  }

  void read_tokenizer_json() {
    const std::string text = read_model_text(path_);
    Json root;
    try {
      blaming(path_, [&] {
        root = parse_json(extract_model_tables(text, spec_), "the file");
        read_pipeline(root, spec_);
        spec_.truncates_left = member(member(root, "truncation"), "direction") == "Left";
      });
    } catch (const Error& error) {
      // If the text is no JSON at all, the full parser says so best.
      if (error.kind() == ErrorKind::bad_file) check_json_syntax(text, path_.string());
      throw;
    }
    apply_class_settings();
    // `tokenizers` numbers added tokens itself, whatever the files claim.
    AddedTokenList tokens(spec_, std::max(spec_.vocabulary.count(), spec_.model.scores.size()));
    blaming(path_, [&] {
      for (const Json& value : list_member(root, "added_tokens")) tokens.put(listed_token(value));
    });
    add_tokens(tokens);
    apply_family(settings_.family(name_, spec_.decoder.byte_level), tokens, spec_);
  }

  void read_byte_level() {
    const std::string& kind = settings_.kind();
    const bool is_qwen = kind.starts_with("qwen") || kind == "minicpmv";
    if (!is_qwen && !is_kind({"", "pretrained", "gpt2", "roberta", "codegen"})) refuse_class();
    const fs::path merges_path = path_.parent_path() / "merges.txt";
    const std::string vocabulary = read_model_text(path_);
    const std::string merges = read_model_text(merges_path);
    blaming(path_, [&] { read_vocabulary_object(vocabulary, spec_.vocabulary); });
    blaming(merges_path, [&] { read_merges_txt(merges, spec_); });
    if (settings_.flag("add_prefix_space", false)) {
      spec_.pre_tokenizer.emplace_back(pre_tokenize::EnsurePrefix{" "});
    }
    set_byte_level(kind.starts_with("qwen35") ? "qwen35" : is_qwen ? "qwen2" : "gpt-2", spec_);
    AddedTokenList tokens(spec_, spec_.vocabulary.id_limit());
    if (is_kind({"", "pretrained"})) settings_.suggest("eos_token", "<|endoftext|>", tokens);
    add_tokens(tokens);
    set_layout(false, tokens);
  }

  void read_word_pieces() {
    if (!is_kind({"", "pretrained"}) && !is_bert_kind()) refuse_class();
    const std::string text = read_model_text(path_);
    blaming(path_, [&] { read_vocab_txt(text, spec_.vocabulary); });
    set_bert_steps();
    AddedTokenList tokens(spec_, spec_.vocabulary.id_limit());
    for (const auto& [key, token] :
         {std::pair("unk_token", "[UNK]"), std::pair("sep_token", "[SEP]"),
          std::pair("pad_token", "[PAD]"), std::pair("cls_token", "[CLS]"),
          std::pair("mask_token", "[MASK]")}) {
      if (!is_kind({"mpnet"})) settings_.suggest(key, token, tokens);
    }
    add_tokens(tokens);
    spec_.model.unknown = spec_.named.unk.value_or(kNoToken);
    set_layout(false, tokens);
  }

  // The file has no pattern. Without a class, transformers takes Llama 3's, which is GLM-4's too.
  void read_ranks(const std::string& text) {
    const FamilySettings family = settings_.family(name_, true);
    if (family.family == Family::other && settings_.has_own_class() && !is_kind({"llama"})) {
      refuse_class();
    }
    if (settings_.has("extra_vocab_file")) {
      fail(ErrorKind::unsupported, "{}: the tokenizer's \"extra_vocab_file\" is not supported",
           path_.string());
    }
    set_byte_level(family.family == Family::qwen1 ? "qwen2" : "llama-bpe", spec_);
    blaming(path_, [&] { read_tiktoken(text, spec_); });
    if (spec_.vocabulary.count() == 0) fail(ErrorKind::bad_file, "{} is empty", path_.string());
    AddedTokenList tokens(spec_, spec_.vocabulary.id_limit());
    append_family_tokens(family.family, spec_.vocabulary, tokens);
    add_tokens(tokens);
    set_layout(spec_.named.bos && spec_.named.bos == tokens.find("<|begin_of_text|>"), tokens);
    apply_family(family, tokens, spec_);
  }

  // Gives the pieces the ids that the model was trained with.
  void renumber(Family family, PieceModel& model) const {
    std::vector<Piece>& pieces = model.pieces;
    if (family == Family::chatglm1) {
      const auto images = static_cast<std::size_t>(settings_.count("num_image_tokens", 20000));
      pieces.insert(pieces.begin(), images, Piece());
    } else if (name_ == "sentencepiece.bpe.model") {
      if (!is_kind({"xlmroberta"}) || pieces.size() < 3) refuse_class();
      pieces[0] = {.spelling = "<s>", .type = PieceType::control};
      pieces[1] = {.spelling = "<pad>", .type = PieceType::control};
      pieces[2] = {.spelling = "</s>", .type = PieceType::control};
      pieces.insert(pieces.begin() + 3, {.spelling = "<unk>", .type = PieceType::unknown});
      pieces.push_back({.spelling = "<mask>", .type = PieceType::control});
    }
  }

  void read_pieces(PieceModel model) {
    const FamilySettings family = settings_.family(name_, false);
    renumber(family.family, model);
    if (family.family == Family::chatglm1) {
      if (settings_.flag("remove_space", false)) {
        spec_.normalizer.emplace_back(normalize::Strip{});
        spec_.normalizer.emplace_back(normalize::Replace{regex(R"(\s+)"), " "});
      }
      if (settings_.flag("do_lower_case", false)) {
        spec_.normalizer.emplace_back(normalize::Lowercase{});
      }
      spell_out_white_space(spec_);
    }
    model.add_dummy_prefix = model.add_dummy_prefix && settings_.flag("add_prefix_space", true);
    const bool legacy = settings_.flag("legacy", true);
    blaming(path_, [&] { set_piece_model(model, legacy, spec_); });
    if (family.family == Family::chatglm1) decode_spelled_white_space(spec_);

    AddedTokenList tokens(spec_, spec_.vocabulary.id_limit());
    for (const Piece& piece : model.pieces) {
      if (piece.type != PieceType::control && piece.type != PieceType::unknown) continue;
      tokens.put({.content = std::string(piece.spelling), .special = true});
    }
    append_family_tokens(family.family, spec_.vocabulary, tokens);
    settings_.suggest("bos_token", model.bos, tokens);
    settings_.suggest("eos_token", model.eos, tokens);
    settings_.suggest("unk_token", spec_.vocabulary.spelling(spec_.model.unknown), tokens);
    add_tokens(tokens);
    // The classes that read these files cut added tokens out first, wherever they stand.
    for (AddedToken& token : spec_.added_tokens) {
      token.normalized = false;
      token.single_word = token.single_word && !token.special;
    }
    set_layout(true, tokens);
    apply_family(family, tokens, spec_);
  }

  fs::path path_;
  std::string name_;
  FolderSettings settings_;
  TokenizerSpec spec_;
};

}  // namespace
}  // namespace huggingface

Tokenizer Tokenizer::load(const std::filesystem::path& folder) {
  for (const std::string_view name : kVocabularyFiles) {
    const std::filesystem::path path = folder / name;
    if (is_present(path)) return huggingface::FolderReader(path).read();
  }
  fail(ErrorKind::not_found,
       "{} is missing, and so is any other vocabulary, such as tokenizer.model; download the "
       "model's tokenizer files",
       (folder / "tokenizer.json").string());
}

}  // namespace nybble::text
