#include "prompt/continuation.h"

#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <string_view>

#include "base/error.h"
#include "prompt/conversation.h"
#include "tokenizer/characters.h"

namespace nybble::text {
namespace {

using nlohmann::ordered_json;

// The field itself if it is a string, or else its last part that has text. Null if there is none.
std::string* last_text(ordered_json& message, const std::string& field) {
  const auto found = message.find(field);
  if (found == message.end()) return nullptr;
  if (!found->is_array()) return found->get_ptr<std::string*>();
  for (auto part = found->rbegin(); part != found->rend(); ++part) {
    if (part->contains("text")) return (*part)["text"].get_ptr<std::string*>();
  }
  return nullptr;
}

}  // namespace

bool continues_final_message(const ordered_json& conversation) {
  const auto flag = conversation.find("continue_final_message");
  return flag != conversation.end() && !flag->is_null() && *flag != false;
}

MarkedText render_continued(ordered_json conversation,
                            const std::function<MarkedText(const ordered_json&)>& render) {
  if (conversation["add_generation_prompt"] == true) {
    fail(ErrorKind::invalid_argument,
         "continue_final_message continues the last turn and add_generation_prompt starts a new "
         "one; give only one of them");
  }
  conversation["add_generation_prompt"] = false;
  const ordered_json& named = conversation["continue_final_message"];
  const std::string field = named.is_string() ? named.get<std::string>() : "content";
  ordered_json& message = conversation["messages"].back();
  if (has_items(message, "tool_calls")) {
    fail(ErrorKind::invalid_argument,
         "continue_final_message would cut off the last message's tool_calls; send their results");
  }
  std::string* text = last_text(message, field);
  if (text == nullptr) {
    fail(ErrorKind::invalid_argument,
         "continue_final_message is set, but the last message has no text in its {}", field);
  }

  // The mark shows where the text ends, and the space after it whether the template trims the text.
  std::random_device random;
  const std::string mark = fmt::format("[{}-{}]", random(), random());
  *text += mark + ' ';
  const MarkedText prompt = render(conversation);
  const std::size_t end = prompt.text.find(mark);
  if (end == std::string::npos) {
    fail(ErrorKind::unsupported,
         "continue_final_message is set, but the chat template leaves out the last message's {}",
         field);
  }
  const std::string_view whole = prompt.text;
  const bool trims = !whole.substr(end + mark.size()).starts_with(' ');
  return prompt.slice(0, trims ? trim_right(whole.substr(0, end)).size() : end);
}

}  // namespace nybble::text
