#include "prompt/tools/tool_prompt.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "prompt/conversation.h"

namespace nybble::text {
namespace {

using nlohmann::ordered_json;

bool is_tool_result(const ordered_json& message) { return message["role"] == "tool"; }

// With a space after each colon and comma, as templates and models write it.
std::string spaced_json(const ordered_json& value) {
  if (!value.is_structured()) return dump_json(value);
  std::string text;
  for (const auto& item : value.items()) {
    if (!text.empty()) text += ", ";
    if (value.is_object()) text += spaced_json(item.key()) + ": ";
    text += spaced_json(item.value());
  }
  return value.is_object() ? "{" + text + "}" : "[" + text + "]";
}

// Gives the call a "function", whose arguments are an object, as many templates need. Any others,
// such as JSON that was cut off, become that object's one member.
void normalize_call(ordered_json& call) {
  if (!call.contains("function")) call["function"] = ordered_json(call);
  call.emplace("type", "function");
  ordered_json& function = call["function"];
  if (!function.contains("name") || !function["name"].is_string()) {
    fail(ErrorKind::invalid_argument, "one of a message's tool_calls has no function name");
  }
  ordered_json arguments = std::move(function["arguments"]);
  if (arguments.is_null() || arguments == "") arguments = ordered_json::object();
  if (arguments.is_string()) {
    try {
      arguments = parse_exact_json(arguments.get_ref<const std::string&>(), "arguments");
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it stays the text that it was
    }
  }
  if (!arguments.is_object()) arguments = {{"arguments", std::move(arguments)}};
  function = {{"name", function["name"]}, {"arguments", std::move(arguments)}};
}

// Templates want a string from a tool, and from a turn that has only calls.
void normalize_content(ordered_json& message) {
  ordered_json& content = message["content"];
  if (content.is_null()) content = "";
  if (is_tool_result(message) && !content.empty()) join_text_parts(content);
}

// Rewrites one conversation's messages.
class HistoryWriter {
 public:
  explicit HistoryWriter(const ToolHabits& habits) : habits_(habits) {}

  ordered_json rewrite(ordered_json messages) {
    for (std::size_t index = 0; index < messages.size();) {
      ordered_json message = std::move(messages[index++]);
      if (!has_items(message, "tool_calls")) {
        message.erase("tool_calls");
        add(std::move(message));
        continue;
      }
      std::vector<ordered_json> results;
      while (index < messages.size() && is_tool_result(messages[index])) {
        results.push_back(std::move(messages[index++]));
      }
      add_turn(std::move(message), std::move(results));
    }
    return std::move(written_);
  }

  // Turns the stand-ins into the markers, as the template's own text.
  void restore_markers(MarkedText& prompt) const {
    for (const auto& [marker, stand_in] : stand_ins_) {
      std::vector<ByteRange> quoted;
      for (ByteRange range : prompt.quoted) {
        const std::string_view text = std::string_view(prompt.text).substr(0, range.end);
        for (std::size_t at = 0; (at = text.find(stand_in, range.begin)) != std::string::npos;) {
          std::ranges::copy(marker, prompt.text.data() + at);
          quoted.push_back({range.begin, at});
          range.begin = at + marker.size();
        }
        quoted.push_back(range);
      }
      prompt.quoted = std::move(quoted);
    }
  }

 private:
  using Calls = ToolHabits::Calls;

  void add(ordered_json message) {
    if (is_tool_result(message) || message["role"] == "assistant") normalize_content(message);
    if (is_tool_result(message)) message["role"] = habits_.result_role;
    written_.push_back(std::move(message));
  }

  void add_turn(ordered_json message, std::vector<ordered_json> results) {
    ordered_json calls = std::move(message["tool_calls"]);
    message.erase("tool_calls");
    std::ranges::for_each(calls, normalize_call);
    // The call that each result answers: by its id, or else by its place.
    std::vector<std::size_t> owners;
    for (ordered_json& result : results) {
      const ordered_json id = result.value("tool_call_id", ordered_json());
      const auto named = std::find_if(calls.begin(), calls.end(), [&](const ordered_json& call) {
        return !id.is_null() && call.contains("id") && call["id"] == id;
      });
      owners.push_back(named != calls.end() ? named - calls.begin()
                                            : std::min(owners.size(), calls.size() - 1));
    }
    if (habits_.short_ids) {
      for (ordered_json& call : calls) shorten_id(call["id"]);
      for (std::size_t at = 0; at < results.size(); ++at)
        results[at]["tool_call_id"] = calls[owners[at]]["id"];
    }
    if (!habits_.one_call) {
      add_calls(std::move(message), std::move(calls));
      for (ordered_json& result : results) add(std::move(result));
      return;
    }
    for (std::size_t call = 0; call < calls.size(); ++call) {
      add_calls(std::exchange(message, {{"role", "assistant"}}),
                ordered_json::array({calls[call]}));
      for (std::size_t at = 0; at < results.size(); ++at) {
        if (owners[at] == call) add(std::move(results[at]));
      }
    }
  }

  void shorten_id(ordered_json& id) {
    ++ids_;
    if (!id.is_string() || id.get_ref<const std::string&>().size() != 9)
      id = fmt::format("c{:08}", ids_);
  }

  void add_calls(ordered_json message, ordered_json calls) {
    normalize_content(message);
    if (habits_.calls == Calls::metadata) {
      if (message["content"] != "") add(std::move(message));
      const ordered_json& function = calls[0]["function"];
      add({{"role", "assistant"},
           {"metadata", function["name"]},
           {"content", spaced_json(function["arguments"])}});
      return;
    }
    if (habits_.calls == Calls::content) {
      ordered_json& content = message["content"];
      if (content.is_string()) {
        content = content.get<std::string>() + (content == "" ? "" : "\n") + spell(calls);
      } else if (content.is_array()) {
        content.push_back(text_part(spell(calls)));
      } else {
        fail(ErrorKind::invalid_argument, "beside tool_calls, content must be a string or a list");
      }
    } else {
      for (ordered_json& call : calls) {
        ordered_json& arguments = call["function"]["arguments"];
        if (habits_.calls == Calls::strings) arguments = spaced_json(arguments);
      }
      message["tool_calls"] = std::move(calls);
    }
    add(std::move(message));
  }

  // The calls as the model writes them.
  std::string spell(const ordered_json& calls) {
    const std::optional<CallFormat>& format = habits_.format;
    if (!format || format->body > CallFormat::Body::list) {
      fail(ErrorKind::unsupported,
           "the chat template has no place for tool_calls; give one that has with --chat-template");
    }
    const std::string open = stand_in(format->open);
    const std::string close = stand_in(format->close);
    ordered_json functions = ordered_json::array();
    for (const ordered_json& call : calls) functions.push_back(call["function"]);
    if (format->body == CallFormat::Body::list) return open + spaced_json(functions) + close;
    std::string text;
    for (const ordered_json& function : functions) {
      text +=
          fmt::format("{}{}\n{}\n{}", text.empty() ? "" : "\n", open, spaced_json(function), close);
    }
    return text;
  }

  // A marker within a message would be quoted, and so be no special token. Nobody else can write
  // letters that are drawn now.
  std::string stand_in(std::string_view marker) {
    if (marker.empty()) return "";
    const auto [entry, fresh] = stand_ins_.try_emplace(marker, marker.size(), ' ');
    if (fresh) {
      std::random_device random;
      for (char& letter : entry->second)
        letter = static_cast<char>((random() % 2 == 0 ? 'a' : 'A') + random() % 26);
    }
    return entry->second;
  }

  const ToolHabits& habits_;
  ordered_json written_ = ordered_json::array();
  std::map<std::string_view, std::string> stand_ins_;
  int ids_ = 0;
};

}  // namespace

ToolPrompt::ToolPrompt(const ChatTemplate& chat_template, const ordered_json& conversation)
    : template_(chat_template) {
  ordered_json adapts = conversation.value("adapt_tools", ordered_json());
  if (adapts.is_null()) adapts = conversation.value("adapt_messages", ordered_json());
  if (adapts != true || template_name(conversation)) return;
  const auto lists_calls = [](const ordered_json& message) {
    return message.contains("tool_calls");
  };
  const ordered_json& messages = conversation["messages"];
  if (has_items(conversation, "tools") ||
      std::any_of(messages.begin(), messages.end(), lists_calls)) {
    habits_ = ToolHabits::of(chat_template);
    if (!habits_->format && habits_->calls == ToolHabits::Calls::content) habits_.reset();
  }
}

MarkedText ToolPrompt::render(ordered_json conversation) const {
  if (!habits_) return template_.render(conversation);
  HistoryWriter writer(*habits_);
  conversation["messages"] = writer.rewrite(std::move(conversation["messages"]));
  if (has_items(conversation, "tools")) habits_->put_tools(conversation);
  MarkedText prompt = template_.render(conversation);
  writer.restore_markers(prompt);
  return prompt;
}

}  // namespace nybble::text
