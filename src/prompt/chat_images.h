#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "nybble/tokenizer.h"
#include "prompt/chat_template.h"
#include "tokenizer/tokenizer.h"

namespace nybble {

// How a chat template treats the parts of a message, found by trying it.
struct TemplateHabits {
  static TemplateHabits of(const text::ChatTemplate& chat_template,
                           const text::Tokenizer& vocabulary);

  // The token that the template writes for an image part. A template without one is given only
  // text, in which each image takes a line.
  std::optional<TokenId> placeholder;
  bool needs_parts = false;         // it would drop a content that is a plain string
  bool leaves_first_token = false;  // to the tokenizer, as a processor's template may
  // The template puts a space before an earlier reply, and a new reply starts with a space of its
  // own. A reply that is sent back would so have two, and no longer match the cache.
  bool spaces_replies = false;
};

// The original LLaVA has its chat format only in Python.
text::ChatTemplate llava_template();

int count_image_parts(const nlohmann::ordered_json& message);

// The prompt, with one kImageToken for each image part. A placeholder that a message quotes is
// text.
ChatPrompt render_chat(const text::ChatTemplate& chat_template, const TemplateHabits& habits,
                       const text::Tokenizer& vocabulary, nlohmann::ordered_json conversation);

}  // namespace nybble
