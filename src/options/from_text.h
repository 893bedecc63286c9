#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "options/option.h"

// Values as the command line and C's setter write them. Each function throws an Error that names
// `label`, such as "--top-k", if the text is not a value in the range.
namespace nybble {

// A list grows by what the text gives: one string, or numbers with commas between them.
void set_from_text(const Option& option, std::string_view label, std::string_view text);

// `Number` is int or double. Only decimal digits are taken, so 010 is ten.
template <typename Number>
Number parse_number(std::string_view label, std::string_view text, Bounds range);

std::vector<int> parse_numbers(std::string_view label, std::string_view text, Bounds range);

// Such as 900M, 3.5GB or 4GiB.
std::size_t parse_bytes(std::string_view label, std::string_view text);

}  // namespace nybble
