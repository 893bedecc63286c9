#include "text/tools/call_reader.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "text/schema/validation.h"

namespace nybble::text {
namespace {

using schema::Json;

std::string_view without_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

// The parser would skip a byte order mark, and stop at a NUL.
bool is_json_text(std::string_view text) {
  return !text.starts_with('\xEF') && text.find('\0') == std::string_view::npos &&
         Json::accept(text);
}

// Whether a bare argument that reads as `value` is meant so, and not as a string.
bool means_value(const Tool& tool, const std::string& key, std::string_view value) {
  try {
    const Json parsed = schema::parse_request_json(value, key);
    schema::Budget budget(tool.name);
    schema::Document document(tool.parameters, tool.name, budget, /*lenient=*/true);
    bool may_be_string = false;
    for (const schema::Shape& whole : shapes_of({&tool.parameters}, document)) {
      const schema::Schemas schemas = whole.property(key, document);
      const auto takes_strings = [](const schema::Shape& shape) {
        if (!shape.values) return (shape.written_types() & schema::kString) != 0;
        return std::ranges::any_of(*shape.values, &Json::is_string);
      };
      if (std::ranges::none_of(shapes_of(schemas, document), takes_strings)) continue;
      may_be_string = true;
      if (!parsed.is_string() && admits(schemas, parsed, document)) return true;
    }
    return !may_be_string;
  } catch (const Error&) {
    return !value.starts_with('"');  // a malformed schema says nothing
  }
}

// A bare argument as JSON. Templates print true, false and null as Python does.
std::string argument_json(const Tool& tool, const std::string& key, std::string_view text) {
  std::string_view value = without_blanks(text);
  if (value == "True" || value == "False" || value == "None") {
    value = value == "True" ? "true" : value == "False" ? "false" : "null";
  }
  return is_json_text(value) && means_value(tool, key, value) ? std::string(value)
                                                              : Json(text).dump();
}

// Each step says whether it matched, and notes if it looked past the end of the text.
class CallReader {
 public:
  CallReader(std::string_view text, bool ended, const CallFormat& format,
             std::span<const Tool> tools)
      : text_(text), ended_(ended), format_(format), tools_(tools) {}

  ReadCalls read() {
    opened_ = take(format_.open);
    const bool matched = (opened_ || format_.bare) && body();
    if (const std::size_t end = at_; matched && !format_.close.empty() && !skip_to(format_.close)) {
      at_ = end;
    }
    if (starved_ && !ended_) return {.undecided = true};
    return matched ? ReadCalls{.calls = std::move(calls_), .length = at_} : ReadCalls{};
  }

 private:
  bool sees(std::string_view word) {
    const std::string_view rest = text_.substr(at_);
    starved_ = starved_ || (rest.size() < word.size() && word.starts_with(rest));
    return rest.starts_with(word);
  }
  bool take(std::string_view word) {
    if (!sees(word)) return false;
    at_ += word.size();
    return true;
  }
  void skip_blanks() { at_ = std::min(text_.find_first_not_of(kBlanks, at_), text_.size()); }
  bool skip_to(std::string_view word) {
    skip_blanks();
    return take(word);
  }
  std::optional<std::string_view> until(std::string_view end) {
    const std::size_t found = text_.find(end, at_);
    if (found == std::string_view::npos) {
      starved_ = true;
      return std::nullopt;
    }
    const std::size_t begin = std::exchange(at_, found + end.size());
    return text_.substr(begin, found - begin);
  }

  // One JSON value, as it is written. Empty if there is none.
  std::string_view json_value() {
    skip_blanks();
    const std::size_t begin = at_;
    constexpr std::string_view kInScalars = "0123456789+-.Eaeflnrstu";
    for (int depth = 0; at_ < text_.size();) {
      const char c = text_[at_];
      const bool in_scalar = kInScalars.find(c) != std::string_view::npos;
      if (depth == 0 && at_ > begin && !in_scalar) return checked_json(begin);
      if (c == '"') {
        if (!skip_string()) return {};
      } else if (in_scalar || std::string_view("{}[]:, \t\r\n").find(c) != std::string_view::npos) {
        depth += c == '{' || c == '[' ? 1 : c == '}' || c == ']' ? -1 : 0;
        ++at_;
      } else {
        return {};
      }
      if (depth <= 0 && !in_scalar) return checked_json(begin);
    }
    starved_ = true;
    return {};
  }
  bool skip_string() {
    for (++at_; at_ < text_.size() && text_[at_] != '"'; at_ += text_[at_] == '\\' ? 2 : 1) {
      if (static_cast<unsigned char>(text_[at_]) < 0x20) return false;
    }
    at_ = std::min(at_, text_.size());
    return take("\"");
  }
  std::string_view checked_json(std::size_t begin) const {
    const std::string_view value = text_.substr(begin, at_ - begin);
    return is_json_text(value) ? value : std::string_view();
  }
  std::optional<std::string> json_string() {
    skip_blanks();
    const std::string_view value = sees("\"") ? json_value() : std::string_view();
    return value.empty() ? std::nullopt : std::optional(Json::parse(value).get<std::string>());
  }

  // An object, or a string that holds one.
  std::optional<std::string> arguments() {
    skip_blanks();
    const std::string text = sees("\"") ? json_string().value_or("") : std::string(json_value());
    const std::string_view object = without_blanks(text);
    if (!object.starts_with('{') || !is_json_text(object)) return std::nullopt;
    return std::string(object);
  }

  // The longest name that stands here.
  const Tool* bare_name() {
    const Tool* found = nullptr;
    for (const Tool& tool : tools_) {
      if (sees(tool.name) && (found == nullptr || tool.name.size() > found->name.size()))
        found = &tool;
    }
    if (found != nullptr) at_ += found->name.size();
    return found;
  }

  bool body() {
    if (format_.body == CallFormat::Body::named) return named_call();
    if (format_.body == CallFormat::Body::tagged) return tagged_call();
    if (!skip_to("[")) return object_call();
    do {
      if (!object_call()) return false;
    } while (skip_to(","));
    return take("]");
  }

  bool object_call() {
    if (!skip_to("{")) return false;
    std::optional<std::string> name;
    std::optional<std::string> given;
    do {
      const std::optional<std::string> key = json_string();
      if (!key || !skip_to(":")) return false;
      if (key == "name" && !name) {
        name = json_string();
        if (!name || std::ranges::count(tools_, *name, &Tool::name) == 0) return false;
      } else if ((key == "arguments" || key == "parameters") && !given) {
        given = arguments();
        if (!given) return false;
      } else if ((key != "id" && key != "type") || json_value().empty()) {
        return false;
      }
    } while (skip_to(","));
    if (!take("}") || !name || !(given || opened_)) return false;
    calls_.push_back({.name = *name, .arguments = given.value_or("{}")});
    return true;
  }

  bool named_call() {
    skip_blanks();
    const Tool* tool = bare_name();
    if (tool == nullptr) return false;
    if (!format_.before_id.empty() && take(format_.before_id)) {
      if (!until(format_.after_name)) return false;
    } else {
      take(" ");
      if (!take(format_.after_name)) return false;
    }
    const std::optional<std::string> given = arguments();
    if (given) calls_.push_back({.name = tool->name, .arguments = *given});
    return given.has_value();
  }

  bool tagged_call() {
    const Tool* tool = skip_to(format_.before_name) ? bare_name() : nullptr;
    if (tool == nullptr || !take(format_.after_name)) return false;
    std::vector<std::pair<std::string_view, std::string_view>> pairs;
    while (skip_to(format_.before_key)) {
      const std::optional<std::string_view> key = until(format_.after_key);
      if (!key || !(format_.before_value.empty() || skip_to(format_.before_value))) return false;
      const std::optional<std::string_view> value = tagged_value();
      if (!value) return false;
      pairs.emplace_back(*key, *value);
    }
    if (!take(format_.end)) return false;
    std::string object = "{";
    for (const auto& [key, value] : pairs) {
      object += fmt::format("{}{}: {}", object.size() > 1 ? ", " : "", Json(key).dump(),
                            argument_json(*tool, std::string(key), value));
    }
    calls_.push_back({.name = tool->name, .arguments = object + "}"});
    return true;
  }

  std::optional<std::string_view> tagged_value() {
    take(format_.padding);
    const std::size_t begin = at_;
    // The closing tag does not count within the strings of a list or an object.
    if (!(sees("[") || sees("{")) || json_value().empty()) at_ = begin;
    if (!until(format_.after_value)) return std::nullopt;
    std::string_view value = text_.substr(begin, at_ - format_.after_value.size() - begin);
    if (value.ends_with(format_.padding)) value.remove_suffix(format_.padding.size());
    return value;
  }

  std::string_view text_;
  bool ended_;
  const CallFormat& format_;
  std::span<const Tool> tools_;
  std::size_t at_ = 0;
  bool opened_ = false;
  bool starved_ = false;
  std::vector<ToolCallPiece> calls_;
};

}  // namespace

ReadCalls read_calls(std::string_view text, bool ended, const CallFormat& format,
                     std::span<const Tool> tools) {
  return CallReader(text, ended, format, tools).read();
}

}  // namespace nybble::text
