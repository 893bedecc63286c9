#include "tokenizer/token_decoder.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "tokenizer/characters.h"
#include "tokenizer/traced_text.h"

namespace nybble::text {
namespace {

constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (std::size_t at = text.find(from); at != std::string::npos;
       at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
}

std::optional<unsigned char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return byte;
}

// A token with any character outside the alphabet, as an added one may have, stands for itself.
void append_spelled_bytes(std::string_view token, std::string& out) {
  const std::size_t start = out.size();
  for (std::size_t at = 0; at < token.size();) {
    const std::optional<unsigned char> byte = spelled_byte(next_character(token, at));
    if (!byte) {
      out.resize(start);
      out += token;
      return;
    }
    out += static_cast<char>(*byte);
  }
}

}  // namespace

TokenBytes::TokenBytes(DecoderSpec spec, std::span<const std::string_view> spellings)
    : spec_(std::move(spec)), later_(tabulate(spellings, false)) {
  for (const std::string_view spelling : spellings) present_.push_back(!spelling.empty());
  if (spec_.continuation ||
      std::ranges::any_of(spec_.replacements, &DecoderSpec::Replacement::dropped_in_first_token)) {
    first_ = tabulate(spellings, true);
  }
}

TokenBytes::Table TokenBytes::tabulate(std::span<const std::string_view> spellings,
                                       bool first) const {
  Table table;
  table.offsets.reserve(spellings.size() + 1);
  table.offsets.push_back(0);
  std::string token;
  for (const std::string_view spelling : spellings) {
    const auto text = spec_.texts.find(static_cast<std::int32_t>(table.offsets.size() - 1));
    token = text == spec_.texts.end() ? spelling : text->second;
    if (const auto& continuation = spec_.continuation; continuation && !first) {
      token = token.starts_with(*continuation) ? token.substr(continuation->size()) : " " + token;
    }
    for (const auto& [from, to, dropped_in_first_token] : spec_.replacements) {
      replace_all(token, from, first && dropped_in_first_token ? std::string_view() : to);
      check_growth(spelling.size(), token.size());
    }
    if (const auto byte = spec_.byte_fallback ? fallback_byte(token) : std::nullopt) {
      table.bytes += static_cast<char>(*byte);
    } else if (spec_.byte_level) {
      append_spelled_bytes(token, table.bytes);
    } else {
      table.bytes += token;
    }
    table.offsets.push_back(table.bytes.size());
  }
  return table;
}

bool TokenBytes::has(std::int32_t id) const {
  const auto index = static_cast<std::size_t>(id);
  return index < present_.size() && present_[index];
}

std::string_view TokenBytes::bytes(std::int32_t id, bool first) const {
  const Table& table = first && !first_.offsets.empty() ? first_ : later_;
  const auto index = static_cast<std::size_t>(id);
  return {&table.bytes[table.offsets[index]], table.offsets[index + 1] - table.offsets[index]};
}

TextAssembler::TextAssembler(const TokenBytes& tokens, bool continues)
    : tokens_(&tokens), before_first_token_(!continues), before_first_byte_(!continues) {}

void TextAssembler::push(std::int32_t id, std::string& out) {
  if (!tokens_->has(id)) return;
  const bool first = std::exchange(before_first_token_, false);
  if (!first && tokens_->spec().join_with_spaces) push_byte(' ', out);
  for (const unsigned char byte : tokens_->bytes(id, first)) push_byte(byte, out);
}

void TextAssembler::finish(std::string& out) {
  // SentencePiece marks each stray byte, and a byte-level decoder each broken character.
  const std::size_t held = std::exchange(held_count_, 0);
  const std::size_t marks = tokens_->spec().byte_fallback ? held : std::min<std::size_t>(held, 1);
  for (std::size_t i = 0; i < marks; ++i) out += kReplacementCharacter;
}

// The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
bool TextAssembler::extends_held(unsigned char byte) const {
  const unsigned char lead = held_count_ == 1 ? held_[0] : 0;
  const int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  return byte >= lowest && byte <= highest;
}

void TextAssembler::push_byte(unsigned char byte, std::string& out) {
  const bool first = std::exchange(before_first_byte_, false);
  if (first && byte == ' ' && tokens_->spec().strip_leading_space) return;
  if (held_count_ > 0 && extends_held(byte)) {
    held_[held_count_++] = byte;
    const std::size_t length = held_[0] >= 0xF0 ? 4 : held_[0] >= 0xE0 ? 3 : 2;
    if (held_count_ < length) return;
    for (std::size_t i = 0; i < length; ++i) out += static_cast<char>(held_[i]);
    held_count_ = 0;
    return;
  }
  finish(out);
  if (byte < 0x80) {
    out += static_cast<char>(byte);
  } else if (byte >= 0xC2 && byte <= 0xF4) {
    held_[held_count_++] = byte;
  } else {
    out += kReplacementCharacter;
  }
}

}  // namespace nybble::text
