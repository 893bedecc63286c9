#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "base/text_file.h"
#include "fuzz/target.h"
#include "nybble/error.h"
#include "prompt/chat_template.h"
#include "tokenizer/tokenizer.h"

namespace nybble::fuzz {

// Encodes and decodes in every way, and checks what holds for any tokenizer.
inline void use_tokenizer(const text::Tokenizer& tokenizer) {
  const std::string sample =
      "<s> aab  Ab's\t12 \xC3\xA9 e\xCC\x81\xEF\xAC\x81\xE4\xBD\xA0 [L]\n</s> ";
  std::vector<std::int32_t> ids = tokenizer.encode(sample, true);
  const auto add = [&](const std::vector<std::int32_t>& more) {
    ids.insert(ids.end(), more.begin(), more.end());
  };
  add(tokenizer.encode({sample, {{1, 9}}}));
  if (const auto chat = text::ChatTemplate::with_built_in(std::nullopt, tokenizer)) {
    add(tokenizer.encode(chat->render({{"messages", {{{"role", "user"}, {"content", sample}}}}})));
  }
  for (const std::int32_t id : ids) {
    require(id >= 0 && std::cmp_less(id, tokenizer.size()), "ids lie within the vocabulary");
  }

  for (std::int32_t id = -1; id < 40; ++id) ids.push_back(id);
  const auto stream = tokenizer.detokenizer({});
  std::string streamed;
  for (const std::int32_t id : ids) stream->push(id, streamed);
  stream->finish(streamed);
  require(streamed == tokenizer.decode(ids, true), "streamed text joins to the whole");
  require(find_invalid_utf8(streamed + tokenizer.decode(ids, false)) == std::string::npos,
          "decoded text is UTF-8");

  const std::vector<std::int32_t> quoted = tokenizer.encode_quoted(sample);
  const text::EncoderInput input = tokenizer.make_input(quoted, std::nullopt, 12);
  require(input.ids.size() <= 12 && input.type_ids.size() == input.ids.size(), "an input fits");
  try {
    require(tokenizer.make_input(quoted, tokenizer.encode_quoted("a b"), 12).ids.size() <= 12,
            "a pair fits");
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;  // not every tokenizer joins pairs
  }
}

}  // namespace nybble::fuzz
