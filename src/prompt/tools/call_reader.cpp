#include "prompt/tools/call_reader.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "prompt/tools/call_cursor.h"
#include "prompt/tools/python_literal.h"
#include "prompt/tools/tagged_arguments.h"
#include "prompt/tools/tool.h"

namespace nybble::text {
namespace {

class CallReader {
 public:
  CallReader(std::string_view text, const CallContext& context, const CallFormat& format,
             std::span<const Tool> tools)
      : cursor_{.text = text, .ended = context.ended},
        context_(context),
        format_(format),
        tools_(tools),
        opened_(cursor_.take(format.open)),
        shaped_(
            context.shaped == Shaped::whole_answer ||
            (context.shaped == Shaped::begun_calls && (opened_ || !format.before_name.empty()))) {}

  ReadCalls read() {
    // Beside a schema, JSON that looks like a call is the answer.
    const bool may_lack_opening =
        format_.bare ? context_.at_boundary : context_.shaped != Shaped::whole_answer;
    const bool matched = (opened_ || may_lack_opening) && body();
    if (cursor_.waits()) return {.undecided = true};
    return matched ? ReadCalls{.calls = std::move(calls_), .length = cursor_.at} : ReadCalls{};
  }

 private:
  bool body() {
    if (format_.body == CallFormat::Body::named) return named_call();
    if (format_.body == CallFormat::Body::tagged) return tagged_call();
    if (!(cursor_.skip_to("[") ? list_of_calls() : object_call())) return false;
    const std::size_t end = cursor_.at;
    if (!format_.close.empty() && cursor_.skip_to(format_.close)) return true;
    cursor_.skip_blanks();
    const bool counts = opened_ || format_.bare ||
                        (context_.at_boundary &&
                         (cursor_.at_end() || cursor_.sees(format_.open) || cursor_.sees("{")));
    cursor_.at = end;
    return counts;
  }

  bool add_call(const Tool& tool, const std::optional<std::string>& arguments) {
    if (!arguments || (tool.strict && !shaped_ && !arguments_fit(tool, *arguments))) return false;
    calls_.push_back({.name = tool.name, .arguments = *arguments});
    return true;
  }

  bool sees_string() {
    cursor_.skip_blanks();
    return cursor_.sees("\"") || cursor_.sees("'");
  }

  std::optional<std::string> string() {
    const std::optional<std::string> json = sees_string() ? cursor_.take_value() : std::nullopt;
    return json ? std::optional(nlohmann::json::parse(*json).get<std::string>()) : std::nullopt;
  }

  // An object, or a string that holds one.
  std::optional<std::string> arguments() {
    const std::optional<std::string> json =
        sees_string() ? literal_as_json(without_blanks(string().value_or("")))
                      : cursor_.take_value();
    return json && json->starts_with('{') ? json : std::nullopt;
  }

  bool list_of_calls() {
    do {
      if (!object_call()) return false;
    } while (cursor_.skip_to(","));
    return cursor_.take("]");
  }

  bool object_call() {
    if (!cursor_.skip_to("{")) return false;
    auto tool = tools_.end();
    std::optional<std::string> given;
    do {
      const std::optional<std::string> key = string();
      if (!key || !cursor_.skip_to(":")) return false;
      if (key == "name" && tool == tools_.end()) {
        tool = std::ranges::find(tools_, string().value_or(""), &Tool::name);
        if (tool == tools_.end()) return false;
      } else if ((key == "arguments" || key == "parameters") && !given) {
        given = arguments();
        if (!given) return false;
      } else if ((key != "id" && key != "type") || !cursor_.take_value()) {
        return false;
      }
    } while (cursor_.skip_to(","));
    return cursor_.take("}") && tool != tools_.end() && (given || opened_) &&
           add_call(*tool, given.value_or("{}"));
  }

  bool named_call() {
    cursor_.skip_blanks();
    const Tool* tool = cursor_.take_name(tools_);
    if (tool == nullptr) return false;
    if (!format_.before_id.empty() && cursor_.take(format_.before_id)) {
      if (!cursor_.until(format_.after_name)) return false;
    } else {
      cursor_.take(" ");
      if (!cursor_.take(format_.after_name)) return false;
    }
    return add_call(*tool, arguments());
  }

  bool tagged_call() {
    const Tool* tool = cursor_.skip_to(format_.before_name) ? cursor_.take_name(tools_) : nullptr;
    if (tool == nullptr || !cursor_.take(format_.after_name)) return false;
    return add_call(*tool, shaped_ ? read_shaped_arguments(cursor_, format_, *tool)
                                   : read_free_arguments(cursor_, format_, *tool, tools_));
  }

  CallCursor cursor_;
  const CallContext& context_;
  const CallFormat& format_;
  std::span<const Tool> tools_;
  bool opened_;
  bool shaped_;  // the grammar wrote this call
  std::vector<ToolCallPiece> calls_;
};

}  // namespace

ReadCalls read_calls(std::string_view text, const CallContext& context, const CallFormat& format,
                     std::span<const Tool> tools) {
  return CallReader(text, context, format, tools).read();
}

}  // namespace nybble::text
