#include "server/routes/chat_input.h"

#include <algorithm>
#include <optional>
#include <set>

#include "base/ascii.h"
#include "base/error.h"
#include "nybble/conversation.h"
#include "nybble/overflow.h"
#include "server/routes/refusal.h"
#include "server/routes/reply_options.h"

namespace nybble::server {
namespace {

constexpr std::size_t kMaxListed = 256;  // images or tool calls of one message

// A template makes its markers from the role, so that is no place for a client's own words.
std::string read_role(const Fields& message) {
  const std::string role = message.required_text("role");
  if (role == "developer") return "system";
  for (const char* known : {"system", "user", "assistant", "tool"}) {
    if (role == known) return known;
  }
  message.reject("role", "system, developer, user, assistant or tool");
}

Image read_image_url(const Fields& part, const Offer& offer) {
  // Some clients give the URL without the object around it.
  const Json* given = part.find("image_url");
  const bool bare = given != nullptr && given->is_string();
  const Fields owner = bare ? part : part.object("image_url");
  const std::string_view name = bare ? "image_url" : "url";
  const std::string url = owner.required_text(name);
  const std::size_t comma = url.find(',');
  const std::string header = lowercased(url.substr(0, std::min<std::size_t>(comma, 256)));
  if (comma == std::string::npos || !header.starts_with("data:") || !header.ends_with(";base64")) {
    owner.reject(name,
                 "a data URL, such as data:image/png;base64,...; the server opens no URL and no "
                 "file");
  }
  return read_image(std::string_view(url).substr(comma + 1), offer, owner, name);
}

Json text_as_part(std::string text) { return {{"type", "text"}, {"text", std::move(text)}}; }

// Many templates take only a string, so parts are kept only where there is an image among them.
Json simplest_content(Json parts) {
  if (parts.size() == 1 && parts[0].contains("text")) return std::move(parts[0]["text"]);
  std::string text;
  for (const Json& part : parts) {
    if (!part.contains("text")) return parts;
    text += (&part == &parts.front() ? "" : "\n") + part["text"].get<std::string>();
  }
  return text;
}

// Throws ContextOverflow at once for megabytes that would take a second to get through JSON and the
// template. It counts only what the prompt must hold: templates cut the assistant's turns.
void check_bulk(const Json& messages, bool drop_old_turns, const Model& model) {
  constexpr std::size_t kBulkBytes = 4 << 20;
  std::string bulk;
  for (auto message = messages.rbegin(); message != messages.rend(); ++message) {
    const auto* text = message->at("content").get_ptr<const std::string*>();
    if (text != nullptr && message->at("role") != "assistant") bulk += *text;
    if (drop_old_turns || bulk.size() > kBulkBytes) break;
  }
  if (bulk.size() > kBulkBytes) model.prompt_tokenizer().encode(bulk);
}

// An object or its text, which the tokenizer reads.
Json read_arguments(const Fields& function) {
  const Json* given = function.find("arguments");
  if (given == nullptr || !given->is_string()) return function.object("arguments").json();
  check_json_extent(given->get_ref<const std::string&>(), function.path_of("arguments"));
  return *given;
}

std::string function_name(const Fields& tool) {
  if (tool.text("type").value_or("function") != "function") tool.reject("type", "\"function\"");
  return tool.object("function").required_text("name");
}

std::string lacks_place(const Offer& offer) {
  return fmt::format(
      "the chat template of {} has no place for them; start the server with a --chat-template "
      "that has",
      offer.name);
}

struct ToolChoice {
  std::string mode = "auto";
  std::optional<std::set<std::string>> names;  // unset allows all
};

ToolChoice read_tool_choice(const Fields& body) {
  const Json* given = body.find("tool_choice");
  if (given == nullptr) return {};
  if (given->is_string()) {
    if (*given != "none" && *given != "auto" && *given != "required") {
      body.reject("tool_choice", "none, auto, required or a function");
    }
    return {.mode = given->get<std::string>()};
  }
  const Fields choice = body.object("tool_choice");
  if (choice.text("type") != "allowed_tools") {
    return {.mode = "required", .names = std::set{function_name(choice)}};
  }
  const Fields allowed = choice.object("allowed_tools");
  ToolChoice some{.mode = allowed.required_text("mode"), .names = std::set<std::string>()};
  if (some.mode != "auto" && some.mode != "required") allowed.reject("mode", "auto or required");
  for (const Fields& tool : allowed.objects("tools")) some.names->insert(function_name(tool));
  return some;
}

}  // namespace

std::vector<Image> read_image_list(const Fields& owner, const Offer& offer) {
  std::vector<Image> images;
  for (const std::string& base64 : owner.texts("images", kMaxListed)) {
    images.push_back(read_image(base64, offer, owner, "images"));
  }
  return images;
}

ChatInput::ChatInput(const Call& call, Request& request) : offer_(*call.offer), request_(request) {
  if (offer_.chats) return;
  throw Refusal(400,
                fmt::format("{} has no chat template; use /v1/completions or /api/generate, or "
                            "start the server with --chat-template",
                            offer_.name),
                "model", "invalid_value");
}

void ChatInput::read(const Fields& body, LastReply usual) {
  const std::vector<Fields> messages = body.objects("messages");
  if (messages.empty()) body.reject("messages", "a list of at least one message");
  read_system(body);
  for (const Fields& message : messages) read_message(message);
  read_tools(body);
  read_variables(body);
  read_thinking(body);
  read_continuation(messages, usual);
  body.refuse_unless("images", nullptr, "give them in a message");
  body.refuse_unless("echo", false, "the reply holds only new text");
  body.refuse_unless("add_special_tokens", false, "the chat template writes them");
}

void ChatInput::read_system(const Fields& body) {
  if (std::string system = body.text("system").value_or(""); !system.empty()) {
    add_message("system", std::move(system), {});
  }
}

void ChatInput::read_variables(const Fields& body) {
  const Fields variables = body.object("chat_template_kwargs");
  for (const char* taken : {"messages", "tools"}) {
    variables.refuse_unless(taken, nullptr, "give it in the body itself");
  }
  for (const auto& item : variables.json().items()) {
    if (!item.value().is_null()) variables_[item.key()] = item.value();
  }
  for (const char* name : {"documents", "add_generation_prompt", "continue_final_message"}) {
    if (const Json* value = body.find(name)) variables_[name] = *value;
  }
}

void ChatInput::read_continuation(const std::vector<Fields>& messages, LastReply usual) {
  const Json& last = messages_.back();
  const bool is_open = last["role"] == "assistant" && !last.contains("tool_calls");
  for (const Fields& message : messages) {
    // Mistral and DeepSeek have the first name, Moonshot and Qwen the second.
    for (const char* name : {"prefix", "partial"}) {
      if (message.flag(name) != true) continue;
      if (&message != &messages.back() || !is_open) {
        message.refuse(name, "only the assistant's text in the last message can be continued");
      }
      variables_["continue_final_message"] = true;
    }
  }
  if (usual == LastReply::continues && is_open && !variables_.contains("continue_final_message") &&
      !variables_.contains("add_generation_prompt")) {
    // To continue nothing is to begin a turn, which the template does in its own way.
    if (last["content"] == "" && last.value("reasoning_content", "").empty()) {
      if (messages_.size() > 1) messages_.erase(messages_.size() - 1);
    } else {
      variables_["continue_final_message"] = true;
    }
  }
  if (variables_.value("continue_final_message", Json()) == true) {
    variables_.emplace("add_generation_prompt", false);
  }
}

void ChatInput::add_message(std::string_view role, std::string text, std::vector<Image> images) {
  Json parts = Json::array();
  for (Image& image : images) {
    parts.push_back({{"type", "image"}});
    images_.push_back(std::move(image));
  }
  parts.push_back(text_as_part(std::move(text)));
  messages_.push_back({{"role", role}, {"content", simplest_content(std::move(parts))}});
}

void ChatInput::read_message(const Fields& message) {
  const std::string role = read_role(message);
  message.refuse_unless("audio", nullptr, "the models read text and images");
  message.refuse_unless("function_call", nullptr, "use tool_calls");
  if (const Json* content = message.find("content"); content != nullptr && content->is_array()) {
    message.refuse_unless("images", nullptr, "where content is a list, give images as its parts");
    messages_.push_back({{"role", role}, {"content", read_content(message)}});
  } else {
    add_message(role, message.text("content").value_or(""), read_image_list(message, offer_));
  }

  Json& added = messages_.back();
  if (const auto name = message.text("name")) added["name"] = *name;
  for (const char* name : {"reasoning", "thinking", "reasoning_content"}) {
    if (const auto reasoning = message.text(name)) added["reasoning_content"] = *reasoning;
  }
  if (Json calls = read_tool_calls(message); !calls.empty()) added["tool_calls"] = std::move(calls);
  if (role == "tool") match_tool_result(message, added);
}

Json ChatInput::read_content(const Fields& message) {
  Json parts = Json::array();
  for (const Fields& part : message.objects("content")) {
    const std::string type = part.required_text("type");
    if (type == "text" || type == "refusal") {
      parts.push_back(text_as_part(part.required_text(type)));
    } else if (type == "image_url") {
      images_.push_back(read_image_url(part, offer_));
      parts.push_back({{"type", "image"}});
    } else {
      part.reject("type", "text or image_url");
    }
  }
  return simplest_content(std::move(parts));
}

Json ChatInput::read_tool_calls(const Fields& message) {
  Json calls = Json::array();
  const std::vector<Fields> given = message.objects("tool_calls");
  if (given.size() > kMaxListed) {
    message.reject("tool_calls", fmt::format("a list of at most {}", kMaxListed));
  }
  for (const Fields& call : given) {
    if (!offer_.shows_calls) message.refuse("tool_calls", lacks_place(offer_));
    const std::string name = function_name(call);
    calls.push_back(
        {{"function", {{"name", name}, {"arguments", read_arguments(call.object("function"))}}}});
    if (const auto id = call.text("id")) {
      calls.back()["id"] = *id;
      called_[*id] = name;
    }
  }
  return calls;
}

// Some templates want the function's name, which OpenAI's clients leave out.
void ChatInput::match_tool_result(const Fields& message, Json& result) const {
  if (const auto id = message.text("tool_call_id")) {
    result["tool_call_id"] = *id;
    if (const auto call = called_.find(*id); call != called_.end()) result["name"] = call->second;
  }
  if (const auto name = message.text("tool_name")) result["name"] = *name;
}

void ChatInput::read_tools(const Fields& body) {
  ToolChoice choice = read_tool_choice(body);
  Json callable = Json::array();
  for (const Fields& tool : body.objects("tools")) {
    const std::string name = function_name(tool);
    if (!choice.names || choice.names->erase(name) > 0) callable.push_back(tool.json());
  }
  if (choice.names && !choice.names->empty()) {
    throw Refusal(400,
                  fmt::format("tool_choice names {}, which is not among the tools",
                              excerpt(*choice.names->begin())),
                  "tool_choice", "invalid_value");
  }
  request_.require_tool_call = choice.mode == "required";
  if (request_.require_tool_call && callable.empty()) {
    body.reject("tools", "a list of at least one, since tool_choice requires a call");
  }
  const bool parallel = body.flag("parallel_tool_calls").value_or(true);
  // A model that may call none is not told of any.
  if (choice.mode == "none" || callable.empty()) return;
  if (!offer_.takes_tools) body.refuse("tools", lacks_place(offer_));
  variables_["tools"] = *body.find("tools");
  request_.tools = dump_json(callable);
  // OpenAI's reply to a named function is one call.
  const bool named =
      body.find("tool_choice") != nullptr && body.find("tool_choice")->contains("function");
  request_.parallel_tool_calls = parallel && !named;
}

void ChatInput::read_thinking(const Fields& body) {
  for (const char* name : {"reasoning", "thinking"}) {
    if (const Json* given = body.find(name); given == nullptr || !given->is_object()) {
      switch_thinking(body, name);
      continue;
    }
    const Fields settings = body.object(name);
    for (const char* key : {"enabled", "type", "effort"}) switch_thinking(settings, key);
    for (const char* key : {"max_tokens", "budget_tokens"}) {
      settings.refuse_unless(key, nullptr, "thinking is either on or off");
    }
    settings.refuse_unless("exclude", false, "thinking comes apart from the content");
  }
  for (const char* name : {"enable_thinking", "think", "reasoning_effort"}) {
    switch_thinking(body, name);
  }
}

void ChatInput::switch_thinking(const Fields& owner, std::string_view name) {
  const Json* given = owner.find(name);
  if (given == nullptr) return;
  if (!given->is_boolean() && !given->is_string()) owner.reject(name, "true, false or a level");
  const bool wanted = *given != false && *given != "none" && *given != "disabled";
  if (wanted && !offer_.switches_thinking && !offer_.always_thinks) {
    owner.refuse(name, offer_.name + " does not think");
  }
  variables_["enable_thinking"] = wanted;
  if (wanted && given->is_string() && name != "type") variables_["reasoning_effort"] = *given;
}

// A template with no switch opens the thinking whatever it is told, so the prompt closes it again.
void ChatInput::skip_thinking(ChatPrompt& prompt) const {
  const std::string_view text = prompt.text;
  if (!offer_.always_thinks || variables_.value("enable_thinking", Json()) != false ||
      !text.substr(0, text.find_last_not_of(" \n") + 1).ends_with("<think>")) {
    return;
  }
  const std::vector<TokenId> ids =
      offer_.model().tokenizer().encode("\n</think>\n\n", /*add_special=*/false);
  prompt.ids.insert(prompt.ids.end(), ids.begin(), ids.end());
}

int ChatInput::render(bool drop_old_turns, const std::string& field) {
  FittedChat chat;
  try {
    check_bulk(messages_, drop_old_turns, offer_.model());
    variables_["adapt_tools"] = true;
    variables_["adapt_messages"] = true;
    variables_["messages"] = std::move(messages_);  // last, as a growing object copies its values
    Conversation conversation{.json = dump_json(variables_), .images = std::move(images_)};
    if (drop_old_turns) {
      chat = fit_chat(offer_.model(), conversation, request_.max_tokens);
    } else {
      chat.prompt = offer_.model().prompt_tokenizer().chat_json(conversation.json);
      chat.prompt.images = std::move(conversation.images);
    }
  } catch (const ContextOverflow& overflow) {
    throw too_long(overflow.what(), field);
  } catch (const Error& error) {
    throw Refusal(400, error.what(), field, "invalid_value");
  }
  skip_thinking(chat.prompt);
  request_.prompt = std::move(chat.prompt.ids);
  request_.images = std::move(chat.prompt.images);
  request_.split_reasoning = true;
  check_prompt(request_, offer_, field);
  return chat.dropped_messages;
}

}  // namespace nybble::server
