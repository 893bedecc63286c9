#include "prompt/tools/tool_habits.h"

#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "base/json.h"
#include "prompt/tools/known_formats.h"

namespace nybble::text {
namespace {

using nlohmann::ordered_json;

// A conversation with one tool, written as the habits found so far say.
class ToolTrial {
 public:
  explicit ToolTrial(const ChatTemplate& chat_template) : template_(chat_template) {}

  // Empty if the template refuses it.
  std::string render(const ToolHabits& habits, int calls, const char* id = "a1b2c3d4e") const {
    ordered_json conversation = with_tool(habits);
    if (calls == 0) return template_.try_render(conversation);

    ordered_json reply = {{"role", "assistant"}, {"content", ""}};
    for (int call = 0; call < calls && habits.calls <= ToolHabits::Calls::strings; ++call) {
      ordered_json arguments =
          call == 0 ? ordered_json::parse(kTrialArguments) : ordered_json{{"second_key", "text"}};
      if (habits.calls == ToolHabits::Calls::strings) arguments = arguments.dump();
      reply["tool_calls"].push_back(
          {{"id", id},
           {"type", "function"},
           {"function", {{"name", kTrialCall}, {"arguments", arguments}}}});
    }
    if (habits.calls == ToolHabits::Calls::metadata) reply["metadata"] = kTrialCall;
    conversation["messages"].push_back(std::move(reply));
    conversation["messages"].push_back({{"role", habits.result_role},
                                        {"tool_call_id", id},
                                        {"name", "trial_tool"},
                                        {"content", kTrialResult}});
    return template_.try_render(conversation);
  }

  // The same tool, and an answer in words where render() has the call.
  std::string render_answered(const ToolHabits& habits) const {
    ordered_json conversation = with_tool(habits);
    conversation["messages"].push_back({{"role", "assistant"}, {"content", kTrialAnswer}});
    return template_.try_render(conversation);
  }

  std::string render_without_tools() const { return template_.try_render(question()); }

 private:
  static ordered_json question() {
    return ordered_json::parse(R"({"messages": [{"role": "user", "content": "Hello"}]})");
  }

  static ordered_json with_tool(const ToolHabits& habits) {
    ordered_json conversation = question();
    conversation["tools"] = ordered_json::parse(R"([{"type": "function", "function": {
      "name": "trial_tool", "description": "Tries.", "parameters": {"type": "object",
      "properties": {"a": {"type": "string", "description": "Text."}}, "required": ["a"]}}}])");
    habits.put_tools(conversation);
    return conversation;
  }

  const ChatTemplate& template_;
};

// Sets `field` to the first of `values` for which `works()`, or else to `fallback`.
template <typename T, typename Test>
void find_first(T& field, std::initializer_list<T> values, const T& fallback, const Test& works) {
  for (const T& value : values) {
    field = value;
    if (works()) return;
  }
  field = fallback;
}

}  // namespace

ToolHabits ToolHabits::of(const ChatTemplate& chat_template) {
  const ToolTrial trial(chat_template);
  ToolHabits habits;
  const std::string offered = trial.render(habits, 0);
  const Place unshown = offered.empty()                           ? Place::fails
                        : offered == trial.render_without_tools() ? Place::ignored
                                                                  : Place::tools;
  find_first(habits.place, {Place::tools, Place::xml_tools, Place::system_list, Place::system_text},
             unshown, [&] { return mentions(trial.render(habits, 0), "trial_tool"); });
  find_first(habits.calls, {Calls::objects, Calls::strings, Calls::metadata}, Calls::content, [&] {
    const std::string prompt = trial.render(habits, 1);
    return mentions(prompt, kTrialCall) && !mentions(prompt, "{'trial_key'");
  });
  find_first<std::string>(habits.result_role, {"tool", "observation", "user"}, "tool",
                          [&] { return mentions(trial.render(habits, 1), kTrialResult); });
  if (habits.calls <= Calls::strings) {
    habits.short_ids = trial.render(habits, 1, "call_with_a_long_id").empty();
    habits.one_call = !mentions(trial.render(habits, 2), "second_key");
  }
  if (habits.calls == Calls::metadata) habits.one_call = true;
  if (habits.place < Place::ignored) {
    const std::string prompt = trial.render(habits, 1);
    habits.format = find_call_format(prompt, trial.render_answered(habits));
  }
  if (!habits.format && habits.place != Place::tools) habits.place = unshown;
  return habits;
}

void ToolHabits::put_tools(ordered_json& conversation) const {
  if (place == Place::tools || place >= Place::ignored) return;
  ordered_json tools = std::move(conversation["tools"]);
  conversation.erase("tools");
  if (place == Place::xml_tools) {
    conversation["xml_tools"] = std::move(tools);
    return;
  }
  ordered_json& messages = conversation["messages"];
  if (messages.front()["role"] != "system") {
    messages.insert(messages.begin(), ordered_json{{"role", "system"}, {"content", ""}});
  }
  if (place == Place::system_text) {
    for (ordered_json& tool : tools) {
      if (tool.contains("function")) tool = ordered_json(tool["function"]);
    }
    tools = dump_json(tools);
  }
  messages.front()["tools"] = std::move(tools);
}

}  // namespace nybble::text
