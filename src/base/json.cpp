#include "base/json.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text_file.h"

namespace nybble {
namespace {

// Of the string that opens at `at`; the text's size if it has none.
std::size_t closing_quote(std::string_view text, std::size_t at) {
  while ((at = text.find('"', at + 1)) != std::string_view::npos) {
    const std::size_t backslashes = at - 1 - text.find_last_not_of('\\', at - 1);
    if (backslashes % 2 == 0) return at;
  }
  return text.size();
}

// Holds the text to the limits, and quotes the constants that only Python writes. Unset if it has
// none, which spares a copy.
std::optional<std::string> screen(std::string_view text, std::string_view source,
                                  const JsonLimits& limits) {
  const auto check = [&](std::size_t count, std::size_t limit, std::string_view what) {
    if (count <= limit) return;
    fail(ErrorKind::bad_file, "{} is over the limit of {} {}", source, limit, what);
  };
  std::string screened;
  std::size_t copied = 0;
  std::vector<std::size_t> keys;  // of each list or object that is open
  std::size_t values = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      at = closing_quote(text, at);
    } else if (c == '[' || c == '{') {
      keys.push_back(0);
      check(keys.size(), limits.depth, "levels of nesting");
      check(++values, limits.values, "values");
    } else if (c == ',') {
      check(++values, limits.values, "values");
    } else if (c == ':' && !keys.empty()) {
      check(++keys.back(), limits.keys, "keys in one object");
    } else if ((c == ']' || c == '}') && !keys.empty()) {
      keys.pop_back();
    } else if (c == 'N' || c == 'I' || c == '-') {
      for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
        if (!text.substr(at).starts_with(word)) continue;
        screened.append(text.substr(copied, at - copied)).append(fmt::format("\"{}\"", word));
        copied = at + word.size();
        at = copied - 1;
        break;
      }
    }
  }
  if (copied == 0) return std::nullopt;
  return std::move(screened.append(text.substr(copied)));
}

// The UTF-16 unit that a text starts with, in the form \uD83D; 0 if it starts with none.
unsigned escaped_unit(std::string_view text) {
  unsigned unit = 0;
  if (text.size() < 6 || !text.starts_with("\\u")) return 0;
  const char* end = text.data() + 6;
  return std::from_chars(text.data() + 2, end, unit, 16).ptr == end ? unit : 0;
}

struct CharacterSpan {
  std::size_t size = 1;
  bool is_half = false;
};

// The escape or the UTF-8 character that a text starts with. A stray byte is no half of a
// character: it more likely belongs to a text in another encoding, which must be refused.
CharacterSpan first_character(std::string_view text) {
  if (text.front() == '\\') {
    const unsigned unit = escaped_unit(text);
    if (is_character(unit)) return {2};
    const bool paired = surrogate_pair(unit, escaped_unit(text.substr(6))).has_value();
    return paired ? CharacterSpan{12} : CharacterSpan{6, true};
  }
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0xE0 || lead > 0xF4) return {};
  const std::size_t whole = lead < 0xF0 ? 3 : 4;
  std::size_t size = 1;
  while (size < std::min(whole, text.size()) && is_continuation(text[size])) ++size;
  return {size, size > 1 && size < whole};
}

// Puts U+FFFD for each half of a character. Unset if the text has none, which spares a copy.
std::optional<std::string> mend_characters(std::string_view text) {
  std::string mended;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size();) {
    const CharacterSpan next = first_character(text.substr(at));
    if (next.is_half) {
      append_utf8(mended.append(text.substr(copied, at - copied)), 0xFFFD);
      copied = at + next.size;
    }
    at += next.size;
  }
  if (copied == 0) return std::nullopt;
  return std::move(mended.append(text.substr(copied)));
}

// Builds a value as the library's parser does, but for the integers that it would round.
class ExactJsonBuilder {
 public:
  using Json = nlohmann::ordered_json;

  static Json parse(std::string_view text) {
    Json root;
    ExactJsonBuilder builder(root);
    Json::sax_parse(text, &builder);
    return root;
  }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(Json::number_integer_t value) { return add(value); }
  bool number_unsigned(Json::number_unsigned_t value) { return add(value); }
  bool number_float(double value, const std::string& spelling) {
    if (spelling.find_first_not_of("-0123456789") != std::string::npos) return add(value);
    return add(Json::binary(Json::binary_t::container_type(spelling.begin(), spelling.end())));
  }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t& value) { return add(std::move(value)); }
  bool start_object(std::size_t /*size*/) { return open(Json::object()); }
  bool start_array(std::size_t /*size*/) { return open(Json::array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(const std::string& name) {
    place_ = &(*open_.back())[name];
    return true;
  }
  template <typename Exception>
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Exception& error) {
    throw error;
  }

 private:
  explicit ExactJsonBuilder(Json& root) : place_(&root) {}

  bool add(Json value) {
    if (!open_.empty() && open_.back()->is_array()) place_ = &open_.back()->emplace_back();
    *place_ = std::move(value);
    return true;
  }
  bool open(Json empty) {
    add(std::move(empty));
    open_.push_back(place_);
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  Json* place_;              // of the value that is being read
  std::vector<Json*> open_;  // the lists and objects around it
};

// `build` makes a value of the screened text.
template <typename Build>
auto parse(std::string_view text, std::string_view source, const JsonLimits& limits,
           const Build& build) {
  if (text.starts_with("version https://git-lfs")) {
    fail(ErrorKind::bad_file,
         "{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder", source);
  }
  const std::optional<std::string> screened = screen(text, source, limits);
  try {
    return build(screened ? std::string_view(*screened) : text);
  } catch (const nlohmann::json::exception& error) {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    cause = cause.substr(0, cause.find("; last read"));
    fail(ErrorKind::bad_file, "{} is not valid JSON: {}", source, cause);
  }
}

template <typename Build>
auto parse_mended(std::string_view text, std::string_view source, const JsonLimits& limits,
                  const Build& build) {
  return parse(text, source, limits, [&](std::string_view screened) {
    const std::optional<std::string> mended = mend_characters(screened);
    return build(mended ? std::string_view(*mended) : screened);
  });
}

void append_json(const nlohmann::ordered_json& value, std::string& text) {
  if (!value.is_structured()) {
    const std::optional<std::string> digits = long_integer_digits(value);
    text += digits ? *digits
                   : value.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
    return;
  }
  text += value.is_object() ? '{' : '[';
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (item != value.begin()) text += ',';
    if (value.is_object()) {
      append_json(item.key(), text);
      text += ':';
    }
    append_json(*item, text);
  }
  text += value.is_object() ? '}' : ']';
}

}  // namespace

nlohmann::json parse_json(std::string_view text, std::string_view source) {
  return parse(text, source, {}, [](std::string_view json) { return nlohmann::json::parse(json); });
}

nlohmann::ordered_json parse_ordered_json(std::string_view text, std::string_view source,
                                          const JsonLimits& limits) {
  return parse_mended(text, source, limits,
                      [](std::string_view json) { return nlohmann::ordered_json::parse(json); });
}

nlohmann::ordered_json parse_exact_json(std::string_view text, std::string_view source,
                                        const JsonLimits& limits) {
  return parse_mended(text, source, limits, ExactJsonBuilder::parse);
}

std::optional<std::string> long_integer_digits(const nlohmann::ordered_json& value) {
  if (!value.is_binary()) return std::nullopt;
  return std::string(value.get_binary().begin(), value.get_binary().end());
}

std::string dump_json(const nlohmann::ordered_json& value) {
  std::string text;
  append_json(value, text);
  return text;
}

void check_json_limits(std::string_view text, std::string_view source, const JsonLimits& limits) {
  screen(text, source, limits);
}

void check_json_syntax(std::string_view text, std::string_view source) {
  parse(text, source, {.values = text.size()}, [](std::string_view json) {
    return nlohmann::json::parse(json, [](auto&&...) { return false; });
  });
}

nlohmann::json read_json_file(const std::filesystem::path& path) {
  return parse_json(read_text_file(path), path.string());
}

}  // namespace nybble
