#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace nybble::text {

inline constexpr std::string_view kBlanks = " \t\r\n";

inline std::string_view without_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

inline bool is_blank(std::string_view text) { return without_blanks(text).empty(); }

// How a family of models writes a tool call: `open`, the body, then `close`.
struct CallFormat {
  enum class Body : std::uint8_t {
    object,  // {"name": NAME, "arguments": {...}}
    list,    // a JSON list of those
    named,   // NAME, perhaps `before_id` and an id, `after_name`, then the arguments as JSON
    tagged,  // `before_name` NAME `after_name`, each argument between the tags below, then `end`
  };

  // The format's fixed texts. The vocabulary may have a single token for any of them.
  std::vector<std::string_view> markers() const {
    return {open,      close,        before_id,   after_name, before_key,
            after_key, before_value, after_value, end};
  }

  // The texts that end an unquoted value, and that a grammar therefore forbids inside one. They are
  // a closing tag followed by another tag and, in case the model omits the closing tag, whatever
  // would continue the call. Without padding, that is the two tags between the next key and its
  // value.
  std::vector<std::string> value_ends() const {
    const std::string line(padding);
    const std::string closer = line + std::string(after_value);
    std::vector<std::string> ends{closer + "<", closer + "\n<"};
    if (!padding.empty()) {
      ends.insert(ends.end(), {line + std::string(before_key), line + std::string(end)});
    } else if (!before_value.empty()) {
      for (const char* gap : {"", "\n"}) {
        ends.push_back(std::string(after_key) + gap + std::string(before_value));
      }
    }
    return ends;
  }

  Body body = Body::object;
  std::string_view open;
  std::string_view close;  // models leave it out at times
  bool bare = false;       // a call that starts the reply has neither
  std::string_view arguments_key = "arguments";

  std::string_view before_name;
  std::string_view before_id;
  std::string_view after_name;

  std::string_view before_key;
  std::string_view after_key;
  std::string_view before_value;
  std::string_view after_value;
  std::string_view padding;  // within the tags of a value, on both sides
  std::string_view end;
};

}  // namespace nybble::text
