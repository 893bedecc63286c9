#pragma once

#include <cstddef>
#include <string_view>

#include "tokenizer/tokenizer_spec.h"
#include "tokenizer/traced_text.h"

namespace nybble::text {

// NFC, NFD, NFKC or NFKD. utf8proc's own routine would lose the origins, and takes quadratic time
// over a run of combining marks.
TracedText to_normal_form(TracedView text, normalize::Unicode form);

// Character by character, so with no final sigma.
TracedText to_lowercase(TracedView text);

// General category M, or only Mn.
bool is_mark(char32_t code, bool nonspacing_only);

// General category Cc, Cf or Co.
bool is_control(char32_t code);

// Of the extended grapheme cluster that starts `text`, which is not empty.
std::size_t grapheme_size(std::string_view text);

}  // namespace nybble::text
