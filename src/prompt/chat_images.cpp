#include "prompt/chat_images.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "prompt/chat_prompt.h"
#include "prompt/conversation.h"

namespace nybble {
namespace {

using Json = nlohmann::ordered_json;
using text::text_part;

// The opening words are those that the model was trained with.
constexpr const char* kLlavaFormat = R"jinja(
{%- if tools -%}{{ raise_exception("LLaVA's chat format has no place for tools") }}{%- endif -%}
{%- if messages[0].role != 'system' -%}
  {{- "A chat between a curious human and an artificial intelligence assistant. The assistant " -}}
  {{- "gives helpful, detailed, and polite answers to the human's questions. " -}}
{%- endif -%}
{%- for message in messages -%}
  {%- set text = message.content if message.content is string
                 else message.content | map(attribute='text') | join('\n') -%}
  {%- if message.role == 'system' -%}{{ text ~ ' ' }}
  {%- elif message.role == 'user' -%}{{ 'USER: ' ~ text ~ ' ' }}
  {%- elif message.role == 'assistant' -%}{{ 'ASSISTANT: ' ~ text | trim ~ '</s>' }}
  {%- else -%}{{ raise_exception("LLaVA's chat format has no role " ~ message.role) }}
  {%- endif -%}
{%- endfor -%}
{{- 'ASSISTANT:' if add_generation_prompt -}})jinja";

bool has_text(const Json& object, const char* key, std::string_view text) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() &&
         found->get_ref<const std::string&>() == text;
}

bool is_image_part(const Json& part) {
  return has_text(part, "type", "image") || has_text(part, "type", "image_url");
}

// Whatever is malformed is left for the template's own check.
std::vector<Json*> contents_of(Json& conversation, std::string_view role = {}) {
  std::vector<Json*> contents;
  const auto messages = conversation.find("messages");
  if (messages == conversation.end() || !messages->is_array()) return contents;
  for (Json& message : *messages) {
    if (message.contains("content") && (role.empty() || has_text(message, "role", role)))
      contents.push_back(&message["content"]);
  }
  return contents;
}

// Of the user and the assistant in turn. Empty if the template refuses them.
std::string try_contents(const text::ChatTemplate& chat_template,
                         const std::vector<Json>& contents) {
  Json messages = Json::array();
  for (const Json& content : contents) {
    messages.push_back({{"role", messages.empty() ? "user" : "assistant"}, {"content", content}});
  }
  return chat_template.try_render({{"messages", messages}});
}

void drop_first_space(Json& content) {
  const bool in_part = content.is_array() && !content.empty() && content.front().contains("text");
  auto* text = (in_part ? content.front()["text"] : content).get_ptr<std::string*>();
  if (text != nullptr && text->starts_with(' ')) text->erase(0, 1);
}

std::string join_parts(const Json& parts, const std::string& mark) {
  std::string text;
  for (const Json& part : parts) {
    if (&part != &parts.front()) text += '\n';
    if (is_image_part(part)) {
      text += mark;
    } else if (text::is_text_part(part)) {
      text += part["text"].get_ref<const std::string&>();
    } else {
      fail(ErrorKind::invalid_argument, "a message has a part that is neither text nor an image");
    }
  }
  return text;
}

// Tokenizes the text between the marks piece by piece, as the publishers do.
ChatPrompt split_at_marks(const text::MarkedText& whole, const std::string& mark,
                          const text::Tokenizer& vocabulary) {
  ChatPrompt prompt;
  for (std::size_t begin = 0;;) {
    const std::size_t end = std::min(whole.text.find(mark, begin), whole.text.size());
    const text::MarkedText piece = whole.slice(begin, end);
    const std::vector<TokenId> ids = vocabulary.encode(piece);
    prompt.ids.insert(prompt.ids.end(), ids.begin(), ids.end());
    prompt.text += piece.text;
    if (end == whole.text.size()) return prompt;
    prompt.ids.push_back(kImageToken);
    prompt.text += "<image>";
    begin = end + mark.size();
  }
}

// Unless the template wrote it after all, or the tokenizer adds none.
void add_first_token(std::vector<TokenId>& ids, const text::Tokenizer& vocabulary) {
  const std::optional<TokenId> first = vocabulary.named_tokens().bos;
  const std::vector<TokenId> added = vocabulary.encode("", /*add_special=*/true);
  if (!added.empty() && added.front() == first && (ids.empty() || ids.front() != first)) {
    ids.insert(ids.begin(), added.front());
  }
}

}  // namespace

TemplateHabits TemplateHabits::of(const text::ChatTemplate& chat_template,
                                  const text::Tokenizer& vocabulary) {
  const std::string words = "What is this?";
  for (const char* placeholder : {"<|image_pad|>", "<image>"}) {
    const std::optional<TokenId> id = vocabulary.find(placeholder);
    if (!id) continue;
    const Json parts = Json::array({{{"type", "image"}}, text_part(words)});
    const std::string asked = try_contents(chat_template, std::vector<Json>(1, parts));
    if (asked.find(placeholder) == std::string::npos) continue;
    const std::string plain = try_contents(chat_template, std::vector<Json>(1, words));
    const std::string answered =
        try_contents(chat_template, {parts, Json::array({text_part("So")})});
    return {.placeholder = id,
            .needs_parts = plain.find(words) == std::string::npos,
            .leaves_first_token = true,
            .spaces_replies = answered.starts_with(asked + " So")};
  }
  return {};
}

text::ChatTemplate llava_template() {
  return text::ChatTemplate::from(
             {.origin = "Nybble's LLaVA format", .sources = {{"default", kLlavaFormat}}})
      .value();
}

int count_image_parts(const Json& message) {
  const auto content = message.find("content");
  if (content == message.end() || !content->is_array()) return 0;
  return static_cast<int>(std::count_if(content->begin(), content->end(), is_image_part));
}

ChatPrompt render_chat(const text::ChatTemplate& chat_template, const TemplateHabits& habits,
                       const text::Tokenizer& vocabulary, Json conversation) {
  const std::vector<Json*> contents = contents_of(conversation);
  if (habits.spaces_replies) {
    for (Json* reply : contents_of(conversation, "assistant")) drop_first_space(*reply);
  }
  std::ptrdiff_t images = 0;
  for (Json* content : contents) {
    if (habits.needs_parts && content->is_string()) *content = Json::array({text_part(*content)});
    if (!content->is_array()) continue;
    for (Json& part : *content) {
      if (!is_image_part(part)) continue;
      part = {{"type", "image"}};
      ++images;
    }
  }

  ChatPrompt prompt;
  if (images > 0 && !habits.placeholder) {
    // Nobody can quote a mark that is drawn now.
    std::random_device random;
    const std::string mark = fmt::format("[image-{}-{}-{}]", random(), random(), random());
    for (Json* content : contents) {
      if (content->is_array()) *content = join_parts(*content, mark);
    }
    prompt = split_at_marks(text::render_prompt(chat_template, std::move(conversation)), mark,
                            vocabulary);
  } else {
    text::MarkedText rendered = text::render_prompt(chat_template, std::move(conversation));
    prompt.ids = vocabulary.encode(rendered);
    prompt.text = std::move(rendered.text);
  }
  if (images > 0 && habits.placeholder)
    std::ranges::replace(prompt.ids, *habits.placeholder, kImageToken);
  if (habits.leaves_first_token || vocabulary.chat_needs_bos()) {
    add_first_token(prompt.ids, vocabulary);
  }
  if (const std::ptrdiff_t marks = std::ranges::count(prompt.ids, kImageToken); marks != images) {
    fail(ErrorKind::invalid_argument,
         "the conversation has {} images, but the chat template gives places to {}; put images in "
         "the user's messages",
         images, marks);
  }
  return prompt;
}

}  // namespace nybble
