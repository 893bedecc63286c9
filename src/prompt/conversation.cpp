#include "prompt/conversation.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

#include "base/error.h"
#include "base/json.h"
#include "base/unicode.h"

namespace nybble::text {
namespace {

using jinja::Entries;
using jinja::Value;
using Json = nlohmann::ordered_json;

// Null if absent or null.
const Json* field(const Json& object, const char* name) {
  const auto found = object.find(name);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

[[noreturn]] void reject_field(std::string_view name, std::string_view wanted, const Json* got) {
  fail(ErrorKind::invalid_argument, "{} must be {}, but is {}", name, wanted,
       got == nullptr ? "missing" : fmt::format("a JSON {}", got->type_name()));
}

void check_list_of_objects(const Json* list, std::string_view name) {
  if (list == nullptr) return;
  if (!list->is_array()) reject_field(name, "a list", list);
  for (std::size_t i = 0; i < list->size(); ++i) {
    const Json& item = (*list)[i];
    if (!item.is_object()) reject_field(fmt::format("{}[{}]", name, i), "an object", &item);
  }
}

Value quoted(const std::string& text, std::string_view where) {
  if (find_invalid_utf8(text) != std::string_view::npos) {
    fail(ErrorKind::invalid_argument, "{} holds text that is not valid UTF-8", where);
  }
  return Value::string(jinja::Text(text, true));
}

Value to_value(const Json& given, std::string_view where, int depth = 0) {
  if (depth > kMaxJsonDepth) {
    fail(ErrorKind::invalid_argument, "{} nests deeper than the limit of {} levels", where,
         kMaxJsonDepth);
  }
  if (given.is_string()) return quoted(given.get_ref<const std::string&>(), where);
  if (given.is_boolean()) return Value::boolean(given.get<bool>());
  if (const auto digits = long_integer_digits(given)) return Value::wide_integer(*digits);
  if (given.is_number_unsigned()) return Value::count(given.get<std::uint64_t>());
  if (given.is_number_integer()) return Value::integer(given.get<std::int64_t>());
  if (given.is_number()) return Value::real(given.get<double>());
  if (given.is_null()) return Value::none();
  if (given.is_array()) {
    jinja::Items items;
    for (const Json& item : given) items.push_back(to_value(item, where, depth + 1));
    return Value::list(std::move(items));
  }
  if (!given.is_object()) reject_field(where, "plain JSON", &given);
  Entries entries;
  for (const auto& [key, item] : given.get_ref<const Json::object_t&>()) {
    entries.emplace_back(quoted(key, where), to_value(item, where, depth + 1));
  }
  return Value::dict(std::move(entries));
}

bool is_plain_word(std::string_view text) {
  return std::ranges::all_of(
      text, [](char c) { return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); });
}

// As transformers does, drops null fields and offers reasoning under both names that templates use.
Value to_message(const Json& message, std::string_view where) {
  Entries entries = to_value(message, where).entries();
  std::erase_if(entries, [](const auto& entry) { return entry.second.is(jinja::Type::none); });
  const auto& role = message.at("role").get_ref<const std::string&>();
  if (is_plain_word(role)) jinja::set_entry(entries, Value::string("role"), Value::string(role));
  for (const std::string_view name : {"reasoning_content", "thinking", "reasoning"}) {
    const Value* reasoning = jinja::find_entry(entries, name);
    if (reasoning == nullptr) continue;
    Entries aliased = {{Value::string("thinking"), *reasoning}};
    for (const auto& [key, value] : entries) jinja::set_entry(aliased, key, value);
    jinja::set_entry(aliased, Value::string("reasoning_content"), *reasoning);
    return Value::dict(std::move(aliased));
  }
  return Value::dict(std::move(entries));
}

}  // namespace

void check_conversation(const Json& conversation) {
  if (!conversation.is_object()) {
    reject_field("a conversation", "an object with \"messages\"", &conversation);
  }
  const Json* messages = field(conversation, "messages");
  if (messages == nullptr) reject_field("messages", "a list", nullptr);
  check_list_of_objects(messages, "messages");
  if (messages->empty()) fail(ErrorKind::invalid_argument, "messages is empty; give at least one");
  for (std::size_t i = 0; i < messages->size(); ++i) {
    const Json& message = (*messages)[i];
    if (const Json* role = field(message, "role"); role == nullptr || !role->is_string()) {
      reject_field(fmt::format("messages[{}].role", i), "a string", role);
    }
    // Some templates take a tool's result as any JSON value.
    if (const Json* content = field(message, "content");
        content != nullptr && content->is_primitive() && !content->is_string() &&
        jinja::is_one_of(message.at("role").get_ref<const std::string&>(),
                         "system user assistant")) {
      reject_field(fmt::format("messages[{}].content", i), "a string or a list of parts", content);
    }
    check_list_of_objects(field(message, "tool_calls"), fmt::format("messages[{}].tool_calls", i));
  }
  check_list_of_objects(field(conversation, "tools"), "tools");
  check_list_of_objects(field(conversation, "documents"), "documents");
  for (const char* name : {"add_generation_prompt", "adapt_messages", "adapt_tools"}) {
    if (const Json* flag = field(conversation, name); flag != nullptr && !flag->is_boolean()) {
      reject_field(name, "true or false", flag);
    }
  }
  if (const Json* flag = field(conversation, "continue_final_message");
      flag != nullptr && !flag->is_boolean() && !flag->is_string()) {
    reject_field("continue_final_message", "true, false or the name of a message's field", flag);
  }
}

bool is_text_part(const Json& part) {
  return part.contains("text") && part["text"].is_string() && part.value("type", Json()) == "text";
}

Json text_part(const Json& text) { return {{"type", "text"}, {"text", text}}; }

void join_text_parts(Json& content) {
  if (!content.is_array() || !std::all_of(content.begin(), content.end(), is_text_part)) return;
  std::string text;
  for (const Json& part : content) {
    text += (text.empty() ? "" : "\n") + part["text"].get<std::string>();
  }
  content = std::move(text);
}

bool has_items(const Json& object, const char* key) {
  return object.contains(key) && !object[key].empty();
}

bool has_tools(const Json& conversation) { return field(conversation, "tools") != nullptr; }

std::optional<std::string> template_name(const Json& conversation) {
  const Json* name = field(conversation, "chat_template");
  if (name == nullptr) return std::nullopt;
  if (!name->is_string()) reject_field("chat_template", "a template's name", name);
  return name->get<std::string>();
}

Entries conversation_variables(const Json& conversation) {
  jinja::Items messages;
  for (const Json& message : conversation.at("messages")) {
    messages.push_back(to_message(message, fmt::format("messages[{}]", messages.size())));
  }
  Entries variables = {{Value::string("messages"), Value::list(std::move(messages))},
                       {Value::string("tools"), Value::none()},
                       {Value::string("documents"), Value::none()},
                       {Value::string("add_generation_prompt"), Value::boolean(true)}};
  for (const auto& [name, value] : conversation.get_ref<const Json::object_t&>()) {
    if (name == "messages" || (name == "add_generation_prompt" && value.is_null())) continue;
    const Value key = quoted(name, "the name of a variable");
    jinja::set_entry(variables, key, to_value(value, name));
  }
  return variables;
}

}  // namespace nybble::text
