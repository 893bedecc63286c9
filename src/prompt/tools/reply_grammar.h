#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "grammar/matcher.h"
#include "prompt/tools/reply_splitter.h"
#include "tokenizer/tokenizer.h"

namespace nybble::text {

// The token that is this marker and nothing else, if there is one.
std::optional<std::int32_t> marker_token(const Tokenizer& tokenizer, std::string_view marker);

// The grammar of a whole reply: optional thinking, then calls of the layout's tools or JSON that
// fits `json_schema`. With no schema the reply must be calls, whose arguments fit the tools'
// schemas. With Shaped::begun_calls it may be any text, and only the calls in it are constrained. A
// strict tool's schema always holds. Throws if a schema cannot be enforced.
schema::Matcher reply_matcher(const ReplyLayout& layout, std::string_view json_schema,
                              const Tokenizer& tokenizer);

}  // namespace nybble::text
