#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "nybble/request.h"

namespace nybble {

struct Message {
  std::string role;
  std::string content;
  std::vector<Image> images;  // they come before the text
};

struct ChatPrompt {
  std::string text;
  std::vector<TokenId> ids;
  std::vector<Image> images;  // those of the messages, for Request::images
};

struct LoadOptions;

// A model's tokenizer and chat template. Copies share them; safe from several threads.
class Tokenizer {
 public:
  // Reads, and downloads, no weights. Of `options` it uses chat_template and on_progress.
  static Tokenizer load(const std::string& model, const LoadOptions& options);

  // As Hugging Face's tokenizer(text, add_special_tokens=...).
  std::vector<TokenId> encode(std::string_view text, bool add_special = true) const;
  std::string decode(std::span<const TokenId> ids, bool skip_special = true) const;
  // The bytes that a token adds within a text. They may be a part of a character.
  std::string token_bytes(TokenId id) const;

  bool has_chat_template() const;

  // Renders the conversation with the generation prompt. A special token that a message quotes
  // stays plain text. Each image leaves one kImageToken among the ids. Messages that the template
  // would refuse or drop are merged or folded into others.
  ChatPrompt chat(std::span<const Message> messages) const;

  // The same for {"messages": [...], "tools": [...]}, but it merges and folds only with
  // "adapt_messages": true. What the template would drop is refused, unless that key is false.
  // "add_generation_prompt" may be false, "continue_final_message" leaves the last message open,
  // and any other key becomes a variable of the template. A part of type "image" or "image_url"
  // only marks a place: the caller gives the request its images.
  ChatPrompt chat_json(std::string_view conversation) const;

  struct State;
  explicit Tokenizer(std::shared_ptr<const State> state);

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace nybble
