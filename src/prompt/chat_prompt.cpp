#include "prompt/chat_prompt.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "prompt/conversation.h"
#include "prompt/message_rewrites.h"
#include "prompt/tools/tool_prompt.h"

namespace nybble::text {
namespace {

using nlohmann::ordered_json;

// Templates drop what they do not know without a word, so only their text can tell what they show.
// A Tracer is a conversation with a numbered mark in place of each text that must reach the model.
class Tracer {
 public:
  explicit Tracer(ordered_json conversation) : traced_(std::move(conversation)) {
    for (ordered_json& tool : traced_["tools"]) mark_function(tool, "tools");
    ordered_json& documents = traced_["documents"];
    for (std::size_t i = 0; i < documents.size(); ++i) mark_document(documents[i], i);
    ordered_json& turns = traced_["messages"];
    for (std::size_t i = 0; i < turns.size(); ++i) mark_message(turns[i], i);
  }

  struct Outcome {
    bool shows_all() const { return !refused && !drops_turns && dropped.empty(); }

    bool refused = false;      // the template raised an error
    bool drops_turns = false;  // of the user or the assistant, which a template may mean to do
    std::string dropped;       // the first of the other things that it leaves out
  };

  ordered_json messages(const Rewrites& rewrites) const {
    return rewrite_messages(traced_.at("messages"), rewrites);
  }

  Outcome render(const ToolPrompt& writer, const Rewrites& rewrites) const try {
    ordered_json conversation = traced_;
    conversation["messages"] = messages(rewrites);
    const std::string prompt = writer.render(std::move(conversation)).text;
    std::vector<bool> shown(places_.size());
    for (std::size_t at = 0; (at = prompt.find(kMark, at)) != std::string::npos; ++at) {
      std::size_t number = shown.size();
      std::from_chars(prompt.data() + at + kMark.size(), prompt.data() + prompt.size(), number);
      if (number < shown.size()) shown[number] = true;
    }
    // A template that wants a string may print a list of parts as Python does.
    Outcome outcome{.drops_turns = prompt.find(fmt::format("'text': '{}", kMark)) != prompt.npos};
    for (std::size_t number = 0; number < places_.size(); ++number) {
      if (shown[number]) continue;
      if (places_[number].empty()) outcome.drops_turns = true;
      if (outcome.dropped.empty()) outcome.dropped = places_[number];
    }
    return outcome;
  } catch (const Error&) {
    return {.refused = true};
  }

 private:
  static constexpr std::string_view kMark = "~^";  // no filter changes it

  // `place` names it in an error, and is empty for a turn of the user or the assistant.
  std::string mark(std::string place) {
    places_.push_back(std::move(place));
    return fmt::format("{}{}~", kMark, places_.size() - 1);
  }

  void mark_function(ordered_json& owner, const char* place) {
    ordered_json& function = owner.contains("function") ? owner["function"] : owner;
    if (function.contains("name")) function["name"] = mark(place);
  }

  // Templates differ in the keys that they read. The text is "text", or else the longest string.
  void mark_document(ordered_json& document, std::size_t index) {
    const auto length = [](const ordered_json& value) {
      return value.is_string() ? value.get_ref<const std::string&>().size() : 0;
    };
    auto text = document.find("text");
    if (text == document.end() || length(*text) == 0) {
      text = std::max_element(document.begin(), document.end(),
                              [&](const auto& a, const auto& b) { return length(a) < length(b); });
    }
    if (text == document.end() || length(*text) == 0) return;
    *text = mark(fmt::format("documents: it leaves out documents[{}].{}", index, text.key()));
  }

  void mark_message(ordered_json& message, std::size_t index) {
    if (has_items(message, "tool_calls")) {
      // The words beside a call are not traced: several formats have none.
      for (ordered_json& call : message["tool_calls"]) mark_function(call, "tool_calls");
      return;
    }
    const auto content = message.find("content");
    if (content == message.end() || content->empty() || *content == "") return;
    const auto& role = message["role"].get_ref<const std::string&>();
    const bool is_turn = role == "user" || role == "assistant";
    const std::string place =
        is_turn ? "" : fmt::format("messages[{}], whose role is {:.40}", index, role);
    if (!content->is_array()) {
      *content = mark(place);
      return;
    }
    for (ordered_json& part : *content) {
      if (is_text_part(part) && part["text"] != "") part["text"] = mark(place);
    }
  }

  ordered_json traced_;
  std::vector<std::string> places_;  // by the number of the mark
};

// Every template takes the user's and the assistant's plain words in turn.
bool is_plain_dialogue(const ordered_json& conversation) {
  if (has_items(conversation, "tools") || has_items(conversation, "documents")) return false;
  bool users_turn = true;
  for (const ordered_json& message : conversation["messages"]) {
    if (message["role"] != (users_turn ? "user" : "assistant") || message.contains("tool_calls") ||
        !message.contains("content") || !message["content"].is_string()) {
      return false;
    }
    users_turn = !users_turn;
  }
  return true;
}

[[noreturn]] void refuse_dropped(std::string_view place, std::string_view remedy) {
  fail(ErrorKind::unsupported, "the chat template has no place for {}; {}", place, remedy);
}

// Adds rewrites, the mildest first, until the template shows everything. Then it takes back those
// that were not needed. If the template refuses every form, the result is empty.
Rewrites needed_rewrites(const Tracer& tracer, const ToolPrompt& writer) {
  Rewrites rewrites;
  std::optional<Rewrites> second_best;  // it drops only turns
  std::string dropped;
  const auto works = [&] {
    const Tracer::Outcome outcome = tracer.render(writer, rewrites);
    if (!outcome.refused && outcome.dropped.empty() && !second_best) second_best = rewrites;
    if (!outcome.dropped.empty()) dropped = outcome.dropped;
    return outcome.shows_all();
  };
  if (works()) return {};
  ordered_json tried = tracer.messages(rewrites);
  for (const Rewrite added : kRewrites) {
    rewrites.insert(added);
    ordered_json messages = tracer.messages(rewrites);
    if (messages == tried) continue;
    tried = std::move(messages);
    if (!works()) continue;
    for (const Rewrite earlier : kRewrites) {
      if (earlier == added) return rewrites;
      rewrites.erase(earlier);
      if (tracer.messages(rewrites) != tried && !works()) rewrites.insert(earlier);
    }
  }
  if (second_best) return *second_best;
  if (!dropped.empty()) refuse_dropped(dropped, "give one that has with --chat-template");
  return {};
}

}  // namespace

MarkedText render_prompt(const ChatTemplate& chat_template, ordered_json conversation) {
  check_conversation(conversation);
  const ordered_json adapts = conversation.value("adapt_messages", ordered_json());
  const ToolPrompt writer(chat_template, conversation);
  if (adapts == false || is_plain_dialogue(conversation)) {
    return writer.render(std::move(conversation));
  }
  const Tracer tracer(conversation);
  if (adapts == true) {
    const Rewrites rewrites = needed_rewrites(tracer, writer);
    conversation["messages"] = rewrite_messages(std::move(conversation["messages"]), rewrites);
  } else if (const std::string place = tracer.render(writer, {}).dropped; !place.empty()) {
    refuse_dropped(place,
                   "set adapt_messages to true to fold messages into others, or to false to let "
                   "the template drop what it does not know");
  }
  return writer.render(std::move(conversation));
}

}  // namespace nybble::text
