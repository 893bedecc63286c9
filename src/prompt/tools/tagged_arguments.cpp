#include "prompt/tools/tagged_arguments.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "prompt/tools/tool.h"

namespace nybble::text {
namespace {

void add_member(std::string& members, std::string_view key, std::string_view value) {
  members += fmt::format("{}{}: {}", members.empty() ? "" : ", ", dump_json(key), value);
}

// Takes the tags that open an argument, up to its value, and gives the key.
std::optional<std::string_view> take_key(CallCursor& cursor, const CallFormat& format) {
  if (!cursor.take(format.before_key)) return std::nullopt;
  const std::optional<std::string_view> key = cursor.until(format.after_key);
  if (!key || (!format.before_value.empty() && !cursor.skip_to(format.before_value))) {
    return std::nullopt;
  }
  return key;
}

// Tags do not count within the strings of a list or an object. False if none stands here.
bool skip_structured_value(CallCursor& cursor) {
  const std::size_t begin = cursor.at;
  if ((cursor.sees("[") || cursor.sees("{")) && cursor.take_value()) return true;
  cursor.at = begin;
  return false;
}

// Moves to where a value ends under a grammar. False if the text does not show that.
bool skip_to_value_end(CallCursor& cursor, const CallFormat& format) {
  const std::string_view rest = cursor.text.substr(cursor.at);
  std::size_t end = rest.size();
  for (const std::string& each : format.value_ends()) end = std::min(end, rest.find(each));
  if (rest.substr(end).starts_with(format.after_key)) {  // the next key stands before it
    end = std::min(end, rest.rfind(format.before_key, end));
  }
  cursor.at += end;
  return !cursor.at_end();
}

// A tag that opens an argument or closes a value, or that a value only quotes.
struct ArgumentTag {
  std::size_t begin = 0;
  std::size_t end = 0;
  std::optional<std::string_view> key;  // unset for a closing tag
};

struct TaggedBody {
  std::vector<ArgumentTag> tags;
  std::size_t end = 0;  // where the call's closing tags begin
};

// Finds where a free call ends, and the tags up to there.
class TagScanner {
 public:
  TagScanner(CallCursor& cursor, const CallFormat& format, std::span<const Tool> tools)
      : cursor_(cursor), format_(format), tools_(tools) {}

  std::optional<TaggedBody> scan() && {
    cursor_.skip_blanks();
    const std::size_t first = cursor_.at;
    if (take_call_end()) return TaggedBody{.end = first};
    if (!take_opening_tag()) return std::nullopt;
    for (bool settled = false; !settled;) {
      cursor_.at = std::min(cursor_.text.find('<', cursor_.at), cursor_.text.size());
      settled = cursor_.at_end() || step();
    }
    if (!ending_) return std::nullopt;
    cursor_.at = ending_->end;
    tags_.resize(ending_->tags);
    return TaggedBody{std::move(tags_), ending_->begin};
  }

 private:
  struct Ending {
    std::size_t begin = 0;
    std::size_t end = 0;
    std::size_t tags = 0;  // that come before it
  };

  // Takes a tag or a '<'. True once the call's end is known.
  bool step() {
    const std::size_t begin = cursor_.at;
    if (take_opening_tag()) return false;
    if (cursor_.take(format_.after_value)) {
      tags_.push_back({.begin = begin, .end = cursor_.at});
    } else if (take_call_start()) {
      if (ending_ && quoted_calls_ == 0) return true;
      ++quoted_calls_;
    } else if (!take_call_end()) {
      ++cursor_.at;
    } else if (quoted_calls_ > 0) {
      --quoted_calls_;
    } else {
      return consider({begin, cursor_.at, tags_.size()});
    }
    return false;
  }

  // True if the call surely ends there.
  bool consider(const Ending& ending) {
    const ArgumentTag& last = tags_.back();
    if (last.key || !is_blank(cursor_.text.substr(last.end, ending.begin - last.end))) {
      // The last closing tag is missing only if nothing follows but another call.
      cursor_.skip_blanks();
      const bool is_last = !ending_ && (cursor_.at_end() || take_call_start());
      cursor_.at = ending.end;
      if (is_last) ending_ = ending;
      return is_last;
    }
    // An earlier end was only quoted if a value is closed after it that was not opened after it.
    const auto since = std::span(tags_).subspan(ending_ ? ending_->tags : 0);
    const auto closers = std::ranges::count_if(since, [](const auto& tag) { return !tag.key; });
    if (ending_ && 2 * closers <= std::ssize(since)) return false;
    ending_ = ending;
    const bool is_balanced = 2 * closers == std::ssize(since);
    return is_balanced && structured_end_ > 0 &&
           is_blank(cursor_.text.substr(structured_end_, last.begin - structured_end_));
  }

  bool take_opening_tag() {
    const std::size_t begin = cursor_.at;
    const std::optional<std::string_view> key = take_key(cursor_, format_);
    if (!key || key->find_first_of("<\n") != std::string_view::npos) {
      cursor_.at = begin;
      return false;
    }
    tags_.push_back({begin, cursor_.at, key});
    cursor_.take(format_.padding);
    structured_end_ = skip_structured_value(cursor_) ? cursor_.at : 0;
    return true;
  }

  // Up to the first argument of a call of a listed tool.
  bool take_call_start() {
    const std::size_t begin = cursor_.at;
    const bool opens = cursor_.take(format_.open) || !format_.before_name.empty();
    if (opens && cursor_.skip_to(format_.before_name) && cursor_.take_name(tools_) != nullptr &&
        cursor_.take(format_.after_name)) {
      cursor_.skip_blanks();
      if (cursor_.sees(format_.before_key) || cursor_.sees(format_.end)) return true;
    }
    cursor_.at = begin;
    return false;
  }

  // Either of the two tags may be missing.
  bool take_call_end() {
    const bool ends = cursor_.take(format_.end);
    if (format_.close.empty()) return ends;
    const std::size_t before_close = cursor_.at;
    if (ends) cursor_.skip_blanks();
    if (cursor_.take(format_.close)) return true;
    cursor_.at = before_close;
    return ends;
  }

  CallCursor& cursor_;
  const CallFormat& format_;
  std::span<const Tool> tools_;
  std::vector<ArgumentTag> tags_;
  std::optional<Ending> ending_;    // the best so far
  int quoted_calls_ = 0;            // that a value has begun and not ended
  std::size_t structured_end_ = 0;  // of the last value, if that is a list or an object
};

// Decides which tags part the arguments. It goes by their nesting, by the tool's keys, and by the
// line ends that the format puts around a value.
class ArgumentSplitter {
 public:
  ArgumentSplitter(std::string_view text, const TaggedBody& body, const CallFormat& format,
                   const Tool& tool)
      : text_(text.substr(0, body.end)), tags_(body.tags), format_(format), tool_(tool) {
    for (std::size_t index = 1; index < tags_.size(); ++index) {
      if (tags_[index].key && follows_closer(index)) last_use_[*tags_[index].key] = index;
    }
  }

  std::optional<std::string> split() && {
    std::string members;
    for (std::size_t index = 0; index < tags_.size();) {
      const std::string_view key = *tags_[index].key;
      used_.insert(key);
      is_padded_ = !format_.padding.empty() && text_after(index).starts_with(format_.padding);
      const std::size_t next = next_argument(index);
      const bool is_closed = follows_closer(next);
      const auto quoted = tags_.subspan(index + 1, next - index - (is_closed ? 2 : 1));
      const bool quotes_closer = std::ranges::any_of(quoted, [](auto& tag) { return !tag.key; });
      if (quotes_closer && !is_closed) return std::nullopt;

      const std::size_t begin = tags_[index].end;
      std::string_view value = text_.substr(begin, start_of(is_closed ? next - 1 : next) - begin);
      if (is_padded_) value.remove_prefix(format_.padding.size());
      const std::string_view gap = is_closed ? format_.padding : "\n";
      if (value.ends_with(gap)) value.remove_suffix(gap.size());
      const std::string json = bare_argument_json(tool_, key, value);
      if (!quoted.empty() && !takes_string(tool_, key)) return std::nullopt;
      add_member(members, key, json);
      index = next;
    }
    return "{" + members + "}";
  }

 private:
  // An `index` past the last tag stands for the call's end.
  std::size_t start_of(std::size_t index) const {
    return index < tags_.size() ? tags_[index].begin : text_.size();
  }
  // Up to the next tag.
  std::string_view text_after(std::size_t index) const {
    return text_.substr(tags_[index].end, start_of(index + 1) - tags_[index].end);
  }
  bool follows_closer(std::size_t index) const {
    return !tags_[index - 1].key && is_blank(text_after(index - 1));
  }
  bool starts_line(std::size_t index) const {
    return is_padded_ && text_after(index - 1).ends_with(format_.padding);
  }
  bool is_used_later(std::size_t index) const {
    const auto use = last_use_.find(*tags_[index].key);
    return use != last_use_.end() && use->second > index;
  }

  // False for an opening tag in the middle of a line, or at the very end of a value.
  bool is_laid_out_as_tag(std::size_t index) const {
    return !is_padded_ || starts_line(index) ||
           (text_after(index).starts_with(format_.padding) && !is_blank(text_after(index)));
  }

  // Of a tag, or the call's end, that follows a closing tag.
  bool starts_argument(std::size_t index) const {
    if (index == tags_.size()) return true;
    const std::optional<std::string_view>& key = tags_[index].key;
    if (!key || used_.contains(*key)) return false;
    if (starts_line(index - 1) && starts_line(index)) return true;
    return !is_used_later(index) &&
           (!is_padded_ || starts_line(index - 1) || expects_argument(tool_, *key));
  }

  std::size_t next_argument(std::size_t opening) const {
    int depth = 0;
    for (std::size_t index = opening + 1; index < tags_.size(); ++index) {
      if (tags_[index].key) {
        depth += is_laid_out_as_tag(index) ? 1 : 0;
      } else if (depth > 0) {
        --depth;
      } else if (follows_closer(index + 1) && starts_argument(index + 1)) {
        return index + 1;
      }
    }
    // A closing tag is missing, or the value quotes an opening tag alone.
    for (std::size_t index = opening + 1; index < tags_.size(); ++index) {
      const std::optional<std::string_view>& key = tags_[index].key;
      if (!key || used_.contains(*key)) continue;
      if (follows_closer(index) ? starts_argument(index)
                                : is_laid_out_as_tag(index) && !is_used_later(index) &&
                                      expects_argument(tool_, *key)) {
        return index;
      }
    }
    return tags_.size();
  }

  std::string_view text_;
  std::span<const ArgumentTag> tags_;
  const CallFormat& format_;
  const Tool& tool_;
  std::map<std::string_view, std::size_t> last_use_;  // of each key, right after a closing tag
  std::set<std::string_view> used_;                   // the keys of the arguments so far
  bool is_padded_ = false;                            // the current value starts on a new line
};

}  // namespace

std::optional<std::string> read_shaped_arguments(CallCursor& cursor, const CallFormat& format,
                                                 const Tool& tool) {
  std::string members;
  while (!cursor.skip_to(format.end)) {
    const std::optional<std::string_view> key = take_key(cursor, format);
    if (!key || !cursor.take(format.padding)) return std::nullopt;
    const std::size_t begin = cursor.at;
    skip_structured_value(cursor);
    if (!skip_to_value_end(cursor, format)) return std::nullopt;
    std::string_view value = cursor.text.substr(begin, cursor.at - begin);
    cursor.take(format.padding);
    // With no closing tag in its place, the grammar may have taken for text what ends the value:
    // that tag on the value's last line or, in a format without padding, a line end.
    const std::string_view ending = format.padding.empty() ? "\n" : format.after_value;
    if (!cursor.take(format.after_value) && value.ends_with(ending)) {
      const std::string_view meant = value.substr(0, value.size() - ending.size());
      if (argument_fits(tool, *key, bare_argument_json(tool, *key, meant))) value = meant;
    }
    add_member(members, *key, bare_argument_json(tool, *key, value));
  }
  if (const std::size_t end = cursor.at; !format.close.empty() && !cursor.skip_to(format.close)) {
    cursor.at = end;
  }
  return "{" + members + "}";
}

std::optional<std::string> read_free_arguments(CallCursor& cursor, const CallFormat& format,
                                               const Tool& tool, std::span<const Tool> tools) {
  const std::optional<TaggedBody> body = TagScanner(cursor, format, tools).scan();
  if (!body || cursor.waits()) return std::nullopt;
  return ArgumentSplitter(cursor.text, *body, format, tool).split();
}

}  // namespace nybble::text
