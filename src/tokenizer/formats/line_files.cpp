#include "tokenizer/formats/line_files.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>

#include "base/base64.h"
#include "base/error.h"
#include "base/unicode.h"
#include "tokenizer/characters.h"
#include "tokenizer/huggingface/model_tables.h"

namespace nybble::text {
namespace {

// Calls `visit(line, index)` for the lines that are not empty, without their ends.
template <typename Visit>
void each_line(std::string_view text, const Visit& visit) {
  for (std::int32_t index = 0; !text.empty(); ++index) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (line.ends_with('\r')) line.remove_suffix(1);
    try {
      if (!line.empty()) visit(line, index);
    } catch (const Error& error) {
      fail(error.kind(), "line {}: {}", index + 1, error.what());
    }
  }
}

struct RankedToken {
  std::string bytes;
  std::int32_t rank = 0;
};

std::optional<RankedToken> parse_ranked_token(std::string_view line) {
  const std::size_t space = line.find(' ');
  if (space == std::string_view::npos) return std::nullopt;
  const std::optional<std::string> bytes = decode_base64(line.substr(0, space));
  std::int32_t rank = 0;
  const char* end = line.data() + line.size();
  const auto [stop, error] = std::from_chars(line.data() + space + 1, end, rank);
  if (!bytes || error != std::errc() || stop != end) return std::nullopt;
  return RankedToken{*bytes, rank};
}

}  // namespace

bool is_tiktoken(std::string_view bytes) {
  if (bytes.starts_with(kUtf8Mark)) bytes.remove_prefix(kUtf8Mark.size());
  return parse_ranked_token(bytes.substr(0, bytes.find_first_of("\r\n"))).has_value();
}

void read_tiktoken(std::string_view text, TokenizerSpec& spec) {
  std::vector<double>& scores = spec.model.scores;
  std::string spelling;
  each_line(text, [&](std::string_view line, std::int32_t /*index*/) {
    const std::optional<RankedToken> token = parse_ranked_token(line);
    if (!token) fail(ErrorKind::bad_file, "expected a token in base64, a space and its rank");
    if (!spec.vocabulary.spelling(token->rank).empty()) {
      fail(ErrorKind::bad_file, "the rank {} is there twice", token->rank);
    }
    spelling.clear();
    for (const unsigned char byte : token->bytes) append_utf8(spelling, spell_byte(byte));
    spec.vocabulary.add(spelling, token->rank);
    scores.resize(spec.vocabulary.id_limit(), kUnreachable);
    scores[static_cast<std::size_t>(token->rank)] = -token->rank;
  });
  spec.model.kind = ModelKind::scored_bpe;
  spec.model.ignore_merges = true;
  spec.model.refuse_unknown = true;
}

void read_merges_txt(std::string_view text, TokenizerSpec& spec) {
  each_line(text, [&](std::string_view line, std::int32_t /*index*/) {
    huggingface::add_merge_line(line, spec);
  });
}

void read_vocab_txt(std::string_view text, Vocabulary& vocabulary) {
  each_line(text, [&](std::string_view line, std::int32_t id) { vocabulary.add(line, id); });
}

}  // namespace nybble::text
