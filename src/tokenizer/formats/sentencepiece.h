#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer_spec.h"

namespace nybble::text {

// Numbered as in SentencePiece's files and in GGUF.
enum class PieceType : std::int32_t { normal = 1, unknown, control, user_defined, unused, byte };

struct Piece {
  std::string_view spelling;  // valid UTF-8; empty for an id with no token
  float score = 0;
  PieceType type = PieceType::normal;
};

// A SentencePiece model, as views of the bytes that it came from.
struct PieceModel {
  std::vector<Piece> pieces;  // by id
  bool is_bpe = false;        // or Unigram
  bool byte_fallback = false;
  std::string_view charsmap;
  bool add_dummy_prefix = true;
  bool remove_extra_whitespaces = true;
  bool escape_whitespaces = true;
  std::string_view bos = "<s>";
  std::string_view eos = "</s>";
};

// Of a tokenizer.model, which is a ModelProto of Protocol Buffers.
PieceModel parse_piece_model(std::string_view bytes);

// Gives `spec` the model's vocabulary and steps, after any normalizers that it has. The dummy
// prefix starts the text after each added token too if `legacy`, and otherwise only the whole text.
void set_piece_model(const PieceModel& model, bool legacy, TokenizerSpec& spec);

}  // namespace nybble::text
