#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace nybble::text {

// How a family of models writes a tool call: `open`, the body, then `close`.
struct CallFormat {
  enum class Body : std::uint8_t {
    object,  // {"name": NAME, "arguments": {...}}
    list,    // a JSON list of those
    named,   // NAME, perhaps `before_id` and an id, `after_name`, then the arguments as JSON
    tagged,  // `before_name` NAME `after_name`, each argument between the tags below, then `end`
  };

  // Its fixed texts, any of which may be a token of its own.
  std::vector<std::string_view> markers() const {
    return {open,      close,        before_id,   after_name, before_key,
            after_key, before_value, after_value, end};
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
