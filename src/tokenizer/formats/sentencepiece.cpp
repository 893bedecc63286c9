#include "tokenizer/formats/sentencepiece.h"

#include <cmath>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/unaligned.h"
#include "base/unicode.h"
#include "tokenizer/characters.h"
#include "tokenizer/formats/recipes.h"

namespace nybble::text {
namespace {

[[noreturn]] void reject(std::string_view what) {
  fail(ErrorKind::bad_file, "it is no SentencePiece model, or is cut short: {}", what);
}

struct Field {
  std::uint64_t number = 0;
  std::uint64_t integer = 0;
  std::string_view bytes;  // of a string, a message or a float
};

// Walks the wire format of Protocol Buffers. With a dozen fields to read, that is less code than
// their generated classes, and spares a library.
class Message {
 public:
  explicit Message(std::string_view bytes) : rest_(bytes) {}

  bool next(Field& field) {
    if (rest_.empty()) return false;
    const std::uint64_t key = varint();
    field = {.number = key >> 3};
    const std::uint64_t type = key & 7;  // 0 is a varint, 2 has a length, 1 and 5 have fixed sizes
    if (type > 2 && type != 5) reject("a field has no known type");
    if (type == 0) {
      field.integer = varint();
    } else {
      field.bytes = take(type == 2 ? varint() : type == 1 ? 8 : 4);
    }
    return true;
  }

 private:
  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) reject("a field runs past the end");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<unsigned char>(take(1)[0]);
      value |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    reject("a number has no end");
  }

  std::string_view rest_;
};

std::string_view text_of(const Field& field) {
  if (find_invalid_utf8(field.bytes) != std::string_view::npos) reject("a piece is not UTF-8");
  return field.bytes;
}

// The field numbers below are those of sentencepiece_model.proto.
Piece parse_piece(Message message) {
  Piece piece;
  for (Field field; message.next(field);) {
    if (field.number == 1) {
      piece.spelling = text_of(field);
    } else if (field.number == 2) {
      if (field.bytes.size() != sizeof(float)) reject("a score is no float");
      piece.score = load_unaligned<float>(field.bytes.data());
    } else if (field.number == 3) {
      if (field.integer < 1 || field.integer > 6) reject("a piece has no known type");
      piece.type = static_cast<PieceType>(field.integer);
    }
  }
  if (piece.spelling.empty()) reject("a piece is empty");
  return piece;
}

void parse_trainer_spec(Message message, PieceModel& model) {
  for (Field field; message.next(field);) {
    if (field.number == 3) {
      if (field.integer != 1 && field.integer != 2) {
        fail(ErrorKind::unsupported, "SentencePiece's word and char models are not supported");
      }
      model.is_bpe = field.integer == 2;
    }
    if (field.number == 24 && field.integer != 0) {
      fail(ErrorKind::unsupported, "treat_whitespace_as_suffix is not supported");
    }
    if (field.number == 35) model.byte_fallback = field.integer != 0;
    if (field.number == 46) model.bos = text_of(field);
    if (field.number == 47) model.eos = text_of(field);
  }
}

void parse_normalizer_spec(Message message, PieceModel& model) {
  for (Field field; message.next(field);) {
    if (field.number == 2) model.charsmap = field.bytes;
    if (field.number == 3) model.add_dummy_prefix = field.integer != 0;
    if (field.number == 4) model.remove_extra_whitespaces = field.integer != 0;
    if (field.number == 5) model.escape_whitespaces = field.integer != 0;
  }
}

void add_pieces(const PieceModel& model, TokenizerSpec& spec) {
  for (const Piece& piece : model.pieces) {
    const auto id = static_cast<std::int32_t>(spec.model.scores.size());
    if (std::isnan(piece.score)) fail(ErrorKind::bad_file, "token {} has the score NaN", id);
    const bool is_text = piece.type == PieceType::normal && !piece.spelling.empty();
    spec.model.scores.push_back(is_text ? piece.score : kUnreachable);
    if (piece.spelling.empty()) continue;
    spec.vocabulary.add(piece.spelling, id);
    if (piece.type == PieceType::unknown && spec.model.unknown == kNoToken) spec.model.unknown = id;
    if (piece.type == PieceType::user_defined) spec.whole_pieces.push_back(id);
  }
}

void add_normalizer(const PieceModel& model, bool legacy, TokenizerSpec& spec) {
  std::vector<normalize::Step>& steps = spec.normalizer;
  // First, so that it absorbs any spaces after it when runs of them are shortened.
  if (model.add_dummy_prefix && legacy) steps.emplace_back(normalize::Prepend{" "});
  if (model.add_dummy_prefix && !legacy) steps.emplace_back(normalize::SpaceAtStart{});
  if (!model.charsmap.empty()) {
    normalize::MapCharacters map{.rules = std::string(model.charsmap)};
    for (const std::int32_t id : spec.whole_pieces) {
      map.kept.emplace_back(spec.vocabulary.spelling(id));
    }
    steps.emplace_back(std::move(map));
  }
  if (model.remove_extra_whitespaces) {
    steps.emplace_back(normalize::Replace{regex(" {2,}"), " "});
    if (!model.add_dummy_prefix) steps.emplace_back(normalize::Replace{regex(R"(\A )"), ""});
  }
  const std::string space(model.escape_whitespaces ? kSpaceMark : " ");
  steps.emplace_back(normalize::Replace{{" "}, space});
  if (model.remove_extra_whitespaces) {
    // The look behind keeps a long run in mid-text from being scanned once for each of its marks.
    steps.emplace_back(normalize::Replace{regex(fmt::format(R"((?<!{0}){0}+\z)", space)), ""});
  }
}

}  // namespace

PieceModel parse_piece_model(std::string_view bytes) {
  PieceModel model;
  PieceModel denormalizer;
  bool has_normalizer = false;
  Message message(bytes);
  for (Field field; message.next(field);) {
    if (field.number == 1) model.pieces.push_back(parse_piece(Message(field.bytes)));
    if (field.number == 2) parse_trainer_spec(Message(field.bytes), model);
    if (field.number == 3) parse_normalizer_spec(Message(field.bytes), model);
    if (field.number == 5) parse_normalizer_spec(Message(field.bytes), denormalizer);
    has_normalizer = has_normalizer || field.number == 3;
  }
  // The settings come last, so a file that ends between two pieces lacks them.
  if (model.pieces.empty() || !has_normalizer) reject("it lacks the pieces or the settings");
  if (!denormalizer.charsmap.empty()) {
    fail(ErrorKind::unsupported, "SentencePiece's denormalizer is not supported");
  }
  return model;
}

void set_piece_model(const PieceModel& model, bool legacy, TokenizerSpec& spec) {
  add_pieces(model, spec);
  add_normalizer(model, legacy, spec);
  spec.model.kind = model.is_bpe ? ModelKind::scored_bpe : ModelKind::unigram;
  spec.model.byte_fallback = model.byte_fallback;
  spec.model.refuse_unknown = true;
  spec.model.float_sums = true;
  spec.decoder.replacements.push_back({std::string(kSpaceMark), " "});
  spec.decoder.byte_fallback = model.byte_fallback;
  spec.decoder.strip_leading_space = model.add_dummy_prefix;
}

}  // namespace nybble::text
