#pragma once

#include <filesystem>
#include <functional>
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

struct ChatFileOptions {
  // Called on the calling thread, at the start and then many times a second. It may throw to
  // abandon the call, which leaves the file as it was.
  std::function<void()> on_wait;
  std::string cache_scope;     // that of the chat's requests
  bool without_cache = false;  // only the messages and images, which takes no work from the model
};

// Writes the conversation with the cache that its next turn needs, whole or not at all. `file` must
// be new or a saved chat. A caller of fit_chat() passes the same `reply_tokens`.
void save_chat(const Model& model, const std::filesystem::path& file,
               const Conversation& conversation, std::optional<int> reply_tokens = 0,
               const ChatFileOptions& options = {});

struct ResumedChat : Conversation {
  int cached_tokens = 0;
  // If there are none: why, as a clause about the file. The next turn then reads every message.
  std::string why_uncached;
};

// Reads every message and image, whichever model saved them. Puts the cache back if it suits this
// one.
ResumedChat resume_chat(const Model& model, const std::filesystem::path& file,
                        const ChatFileOptions& options = {});

// The messages and images alone.
Conversation read_chat(const std::filesystem::path& file);

// Whether saving there would lose something: `file` is a saved chat, and `conversation` does not
// start with its messages and images. Throws for a file that save_chat() would refuse.
bool holds_another_chat(const std::filesystem::path& file, const Conversation& conversation);

}  // namespace nybble
