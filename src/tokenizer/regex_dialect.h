#pragma once

#include <string>
#include <string_view>

namespace nybble::text {

// Rewrites a pattern in Oniguruma's Ruby syntax, which tokenizer.json uses, to mean the same to
// PCRE2 in multi-line mode. What has no counterpart is refused by name.
std::string pcre2_from_oniguruma(std::string_view pattern);

}  // namespace nybble::text
