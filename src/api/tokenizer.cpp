#include "nybble/tokenizer.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/text_file.h"
#include "load/locate.h"
#include "load/read_tokenizer.h"
#include "vision/vision_source.h"

namespace nybble {

using nlohmann::ordered_json;

Tokenizer Tokenizer::load(const std::string& model, const LoadOptions& options) {
  const std::filesystem::path place = locate_model(model, Needs::settings, Reporter::of(options));
  const auto state = read_tokenizer(place, options.chat_template);
  return Tokenizer(!state->chat_template && is_original_llava(place) ? with_llava_format(state)
                                                                     : state);
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special) const {
  return state_->vocabulary.encode(text, add_special);
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special) const {
  return state_->vocabulary.decode(ids, skip_special);
}

std::string Tokenizer::token_bytes(TokenId id) const { return state_->vocabulary.token_bytes(id); }

bool Tokenizer::has_chat_template() const { return state_->chat_template.has_value(); }

ChatPrompt Tokenizer::chat(std::span<const Message> messages) const {
  std::vector<Image> images;
  ordered_json conversation = {{"adapt_messages", true}};
  ordered_json& list = conversation["messages"] = ordered_json::array();
  for (const Message& message : messages) {
    for (const std::string* field : {&message.role, &message.content}) {
      if (const std::size_t at = find_invalid_utf8(*field); at != std::string_view::npos) {
        fail(ErrorKind::invalid_argument, "message {} is not valid UTF-8 at byte {}",
             list.size() + 1, at);
      }
    }
    ordered_json& item = list.emplace_back();
    item["role"] = message.role;
    if (message.images.empty()) {
      item["content"] = message.content;
      continue;
    }
    ordered_json& parts = item["content"];
    for (const Image& image : message.images) {
      parts.push_back({{"type", "image"}});
      images.push_back(image);
    }
    parts.push_back({{"type", "text"}, {"text", message.content}});
  }
  ChatPrompt prompt = state_->chat(std::move(conversation));
  prompt.images = std::move(images);
  return prompt;
}

ChatPrompt Tokenizer::chat_json(std::string_view conversation) const {
  return state_->chat(parse_conversation(conversation));
}

}  // namespace nybble
