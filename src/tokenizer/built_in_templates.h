#pragma once

#include <span>
#include <string>

#include "tokenizer/families.h"
#include "tokenizer/tokenizer.h"

// As Jinja, the chat formats that publishers have only in Python, or that a model's file may lack.
namespace nybble::text {

// Empty for a family that has none.
std::string built_in_template(Family family);

// The common format whose markers the vocabulary has, or else empty. Base models have them too, so
// the format's end of a turn must be one of the model's `end_tokens`, unless `is_chat_model`.
std::string template_for_markers(const Tokenizer& vocabulary, std::span<const int> end_tokens,
                                 bool is_chat_model);

std::string baichuan_template(const std::string& user_marker, const std::string& assistant_marker);

}  // namespace nybble::text
