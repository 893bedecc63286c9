#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "nybble/model.h"

namespace nybble {

struct Conversation {
  std::string json;           // as for Tokenizer::chat_json
  std::vector<Image> images;  // one for each image part, in order
};

struct FittedChat {
  ChatPrompt prompt;         // with the images of the messages that are left
  int first_dropped = 0;     // the index of a message
  int dropped_messages = 0;  // from there on
};

// Renders the conversation without as many of its oldest turns as must go to leave room for the
// reply: `reply_tokens`, or unset an eighth of the context, but at most half. The system messages
// at its start and the last turn stay; if they alone fill the context, this throws.
//
// Turns go half a context at a time, and at places that later turns do not move. So a caller that
// passes the whole conversation each time still finds most prompts in the cache.
FittedChat fit_chat(const Model& model, const Conversation& conversation,
                    std::optional<int> reply_tokens = {});

// Writes the conversation with the cache that its next turn needs, whole or not at all. `file` must
// be new or a saved chat. A caller of fit_chat() passes the same `reply_tokens`.
void save_chat(const Model& model, const std::filesystem::path& file,
               const Conversation& conversation, std::optional<int> reply_tokens = 0);

struct ResumedChat : Conversation {
  int cached_tokens = 0;  // 0 if this model's context is too short for them
};

// Reads it, and puts its cache back. A file of other weights, or another cache type, is refused.
ResumedChat resume_chat(const Model& model, const std::filesystem::path& file);

}  // namespace nybble
