#include "prompt/message_rewrites.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "base/json.h"
#include "prompt/conversation.h"

namespace nybble::text {
namespace {

using nlohmann::ordered_json;

// Stands between a tool's result and the user's next words. Some templates refuse an empty turn.
constexpr const char* kAssistantFiller = "OK.";

bool is_from(const ordered_json& message, const char* role) { return message["role"] == role; }

// A tool's result may be any JSON value.
std::string content_text(const ordered_json& content) {
  if (content.is_null()) return "";
  return content.is_string() ? content.get<std::string>() : dump_json(content);
}

bool is_list_of_parts(const ordered_json& content) {
  return content.is_array() && std::all_of(content.begin(), content.end(),
                                           [](const auto& part) { return part.contains("type"); });
}

ordered_json content_parts(ordered_json content) {
  if (is_list_of_parts(content)) return content;
  return ordered_json::array({text_part(content_text(content))});
}

// Adds `more` as a new paragraph.
void append_content(ordered_json& content, ordered_json more) {
  const auto is_empty = [](const ordered_json& each) { return each.is_null() || each == ""; };
  if (is_empty(more)) return;
  if (is_empty(content)) {
    content = std::move(more);
  } else if (is_list_of_parts(content) || is_list_of_parts(more)) {
    content = content_parts(std::move(content));
    if (!content.empty() && is_text_part(content.back())) {
      content.back()["text"].get_ref<std::string&>() += "\n\n";
    }
    for (ordered_json& part : content_parts(std::move(more))) content.push_back(std::move(part));
  } else {
    if (!content.is_string()) content = content_text(content);
    content.get_ref<std::string&>() += "\n\n" + content_text(more);
  }
}

// The result has the role of `later`, and the other fields of both.
void join_messages(ordered_json& earlier, ordered_json later) {
  append_content(earlier["content"], std::move(later["content"]));
  for (const auto& field : later.items()) {
    if (!field.value().is_null()) earlier[field.key()] = std::move(field.value());
  }
}

void write_calls_as_text(ordered_json& message) {
  ordered_json calls = std::move(message["tool_calls"]);
  message.erase("tool_calls");
  for (const ordered_json& call : calls) {
    append_content(message["content"], dump_json(call.value("function", call)));
  }
}

// Takes the messages one by one, and holds the rewritten ones.
class MessageRewriter {
 public:
  explicit MessageRewriter(const Rewrites& rewrites) : rewrites_(rewrites) {}

  void add(ordered_json message) {
    if (uses(Rewrite::join_text_parts) && message.contains("content")) {
      join_text_parts(message["content"]);
    }
    if (uses(Rewrite::calls_as_text)) write_calls_as_text(message);
    if (uses(Rewrite::results_from_the_user) && is_from(message, "tool")) {
      message = {{"role", "user"}, {"content", std::move(message["content"])}};
      if (!is_list_of_parts(message["content"]))
        message["content"] = content_text(message["content"]);
      if (last_is("user")) return join_messages(written_.back(), std::move(message));
    }
    if (uses(Rewrite::join_first_systems) && is_from(message, "developer")) {
      message["role"] = "system";
    }
    if (is_from(message, "system")) return add_system(std::move(message));
    has_turns_ = true;
    // Nothing may come between a call and its result, so the folded text joins a result too.
    if (!folded_.is_null() && (is_from(message, "user") || is_from(message, "tool"))) {
      join_messages(folded_, std::move(message));
      message = std::exchange(folded_, {});
    }
    write_folded();
    write(std::move(message));
  }

  ordered_json finish() && {
    write_folded();
    return std::move(written_);
  }

 private:
  bool uses(Rewrite rewrite) const { return rewrites_.contains(rewrite); }
  bool last_is(const char* role) const {
    return !written_.empty() && is_from(written_.back(), role);
  }

  void add_system(ordered_json message) {
    if (uses(has_turns_ ? Rewrite::fold_later_systems : Rewrite::fold_first_system)) {
      append_content(folded_["content"], std::move(message["content"]));
    } else if (!has_turns_ && last_is("system") && uses(Rewrite::join_first_systems)) {
      join_messages(written_.back(), std::move(message));
    } else {
      written_.push_back(std::move(message));
    }
  }

  // System text that no message of the user follows.
  void write_folded() {
    if (folded_.is_null()) return;
    ordered_json message = std::exchange(folded_, {});
    if (message["content"].is_null()) message["content"] = "";
    message["role"] = "user";
    if (last_is("user")) return join_messages(written_.back(), std::move(message));
    write(std::move(message));
  }

  void write(ordered_json message) {
    const bool is_user = is_from(message, "user");
    const bool is_assistant = is_from(message, "assistant");
    // GLM-4 writes a call as a message with `metadata`.
    const bool repeats =
        (is_user && last_is("user")) ||
        (is_assistant && last_is("assistant") && !has_items(written_.back(), "tool_calls") &&
         !written_.back().contains("metadata") && !message.contains("metadata"));
    if (repeats && uses(Rewrite::join_repeated_roles)) {
      return join_messages(written_.back(), std::move(message));
    }
    if (uses(Rewrite::alternate_roles)) {
      const bool follows_call = last_is("assistant") && has_items(written_.back(), "tool_calls");
      if (is_user && (last_is("tool") || follows_call)) {
        written_.push_back({{"role", "assistant"}, {"content", kAssistantFiller}});
      } else if (is_assistant && (written_.empty() || last_is("system"))) {
        written_.push_back({{"role", "user"}, {"content", ""}});
      }
    }
    written_.push_back(std::move(message));
  }

  const Rewrites& rewrites_;
  ordered_json written_ = ordered_json::array();
  ordered_json folded_;     // {"content": system text} that waits for the next message, or null
  bool has_turns_ = false;  // a message other than a system message has come
};

}  // namespace

ordered_json rewrite_messages(ordered_json messages, const Rewrites& rewrites) {
  MessageRewriter rewriter(rewrites);
  for (ordered_json& message : messages) rewriter.add(std::move(message));
  return std::move(rewriter).finish();
}

}  // namespace nybble::text
