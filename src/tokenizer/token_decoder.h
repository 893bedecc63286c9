#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer_spec.h"

namespace nybble::text {

// Each token's bytes, worked out once so that streaming only copies them.
class TokenBytes {
 public:
  // `spellings` is indexed by id, and empty where there is no token.
  TokenBytes(DecoderSpec spec, std::span<const std::string_view> spellings);

  const DecoderSpec& spec() const { return spec_; }
  bool has(std::int32_t id) const;

  // Of a token that it has. `first` says that no token came before.
  std::string_view bytes(std::int32_t id, bool first) const;

 private:
  struct Table {
    std::string bytes;
    std::vector<std::size_t> offsets;  // one more than there are ids
  };

  Table tabulate(std::span<const std::string_view> spellings, bool first) const;

  DecoderSpec spec_;
  std::vector<bool> present_;
  Table later_;
  Table first_;  // empty if it would equal later_
};

// Joins tokens' bytes into valid UTF-8, with no allocation of its own.
class TextAssembler {
 public:
  // `tokens` must outlive this. `continues` says that text came before.
  TextAssembler(const TokenBytes& tokens, bool continues);

  void push(std::int32_t id, std::string& out);
  void finish(std::string& out);

 private:
  bool extends_held(unsigned char byte) const;
  void push_byte(unsigned char byte, std::string& out);

  const TokenBytes* tokens_;
  bool before_first_token_;
  bool before_first_byte_;
  std::array<unsigned char, 4> held_{};  // an unfinished character
  std::size_t held_count_ = 0;
};

}  // namespace nybble::text
