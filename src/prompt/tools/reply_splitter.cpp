#include "prompt/tools/reply_splitter.h"

#include <algorithm>
#include <utility>

#include "prompt/tools/tool.h"

namespace nybble::text {
namespace {

using Thinking = ReplyLayout::Thinking;

// A call is read again from its start, so a long one only at a piece that could end it.
constexpr std::size_t kShortCallBytes = 256;

// Where `marker` starts, or else where its beginning ends the text, or else the text's size.
std::size_t start_of(std::string_view marker, std::string_view text, bool last) {
  if (const std::size_t at = text.find(marker); at != std::string_view::npos) return at;
  std::size_t at = last ? text.size() : text.size() - std::min(text.size(), marker.size());
  while (!marker.starts_with(text.substr(at))) ++at;
  return at;
}

std::size_t count_blanks(std::string_view text) {
  return std::min(text.find_first_not_of(kBlanks), text.size());
}

}  // namespace

void ReplySplitter::Outlet::write(std::string_view text, std::string& out) {
  if (skips_blanks) text.remove_prefix(count_blanks(text));
  const std::size_t end = text.find_last_not_of(kBlanks) + 1;
  if (end > 0) {
    out.append(blanks).append(text.substr(0, end));
    blanks.clear();
    skips_blanks = false;
    wrote = true;
  }
  blanks += text.substr(end);
}

ReplySplitter::ReplySplitter(ReplyLayout layout) : layout_(std::move(layout)) {}

void ReplySplitter::push(std::string_view piece, bool last, std::string& text, Event& event) {
  if (done()) return;
  const bool is_long = held_.size() > kShortCallBytes;
  held_ += piece;
  if (is_long && !last && piece.find_first_of("}]>") == std::string_view::npos) return;
  if (layout_.thinking == Thinking::possible) look_for_thinking(last, text);
  if (layout_.thinking == Thinking::begun) read_thinking(last, text, event);
  if (layout_.thinking == Thinking::over) read_answer(last, text, event);
  const bool follows_call = has_calls() && at_boundary_;
  if (!layout_.tools || (last && !follows_call)) text += std::exchange(text_.blanks, {});
}

void ReplySplitter::pass(std::size_t bytes, Outlet& outlet, std::string& out) {
  outlet.write(std::string_view(held_).substr(0, bytes), out);
  for (const char c : std::string_view(held_).substr(0, bytes)) {
    at_line_start_ = c == '\n' || (at_line_start_ && kBlanks.find(c) != std::string_view::npos);
  }
  held_.erase(0, bytes);
}

void ReplySplitter::look_for_thinking(bool last, std::string& text) {
  const std::size_t blanks = count_blanks(held_);
  const std::string_view rest = std::string_view(held_).substr(blanks);
  if (rest.starts_with(layout_.think_open)) {
    layout_.thinking = Thinking::begun;
    const std::size_t end = blanks + layout_.think_open.size();
    if (!layout_.splits_reasoning) text.append(held_, 0, end);
    held_.erase(0, end);
  } else if (last || !layout_.think_open.starts_with(rest)) {
    layout_.thinking = Thinking::over;
  }
}

void ReplySplitter::read_thinking(bool last, std::string& text, Event& event) {
  const bool splits = layout_.splits_reasoning;
  pass_thinking(last, splits ? reasoning_ : text_, splits ? event.reasoning : text, event);
  if (!held_.starts_with(layout_.think_close)) return;
  if (!splits) text_.write(layout_.think_close, text);
  held_.erase(0, layout_.think_close.size());
  text_.skips_blanks = splits;
  layout_.thinking = Thinking::over;
}

// Passes on what is surely thinking. Calls within it are only thought of, unless they end a reply
// whose thinking is never closed.
void ReplySplitter::pass_thinking(bool last, Outlet& outlet, std::string& out, Event& event) {
  const auto room = [&] { return start_of(layout_.think_close, held_, last); };
  // A grammar for the whole answer makes the model close its thinking first.
  const bool may_call = layout_.tools && layout_.shaped != Shaped::whole_answer;
  while (may_call && held_.find(layout_.think_close) == std::string::npos) {
    pass(std::min(next_call_start(last), room()), outlet, out);
    if (room() == 0) return;
    ReadCalls read = read_last_calls(last);
    if (read.undecided) return;
    if (!read.calls.empty()) return take_calls(std::move(read), event);
    pass(1, outlet, out);
  }
  pass(room(), outlet, out);
}

// The calls that the held text starts with, if nothing else follows them.
ReadCalls ReplySplitter::read_last_calls(bool last) const {
  ReadCalls all;
  while (all.length < held_.size()) {
    ReadCalls read =
        read_calls(std::string_view(held_).substr(all.length),
                   {.ended = last, .at_boundary = all.length > 0}, layout_.format, *layout_.tools);
    if (read.calls.empty()) return read;
    all.calls.insert(all.calls.end(), read.calls.begin(), read.calls.end());
    all.length += read.length;
    all.length += count_blanks(std::string_view(held_).substr(all.length));
  }
  return last ? all : ReadCalls{.undecided = true};
}

// The first place in the held text where a call may start: at a marker, or else, since the opening
// marker may be missing, on a new line.
std::size_t ReplySplitter::next_call_start(bool last) const {
  const CallFormat& format = layout_.format;
  const std::size_t opening = start_of(format.open, held_, last);
  if (format.bare) return opening;
  if (!format.before_name.empty()) {
    return std::min(opening, start_of(format.before_name, held_, last));
  }
  const std::size_t line = at_line_start_ ? 0 : std::min(held_.find('\n'), held_.size()) + 1;
  return std::min({opening, held_.find_first_not_of(kBlanks, line), held_.size()});
}

void ReplySplitter::read_answer(bool last, std::string& text, Event& event) {
  while (!held_.empty() && !done()) {
    if (!layout_.tools || (layout_.shaped == Shaped::whole_answer && !at_boundary_)) {
      return pass(held_.size(), text_, text);
    }
    pass(at_boundary_ ? count_blanks(held_) : next_call_start(last), text_, text);
    if (held_.empty()) return;
    ReadCalls read =
        read_calls(held_, {.ended = last, .at_boundary = at_boundary_, .shaped = layout_.shaped},
                   layout_.format, *layout_.tools);
    if (read.undecided) return;
    at_boundary_ = !read.calls.empty();
    if (at_boundary_) {
      take_calls(std::move(read), event);
    } else {
      pass(1, text_, text);
    }
  }
}

void ReplySplitter::take_calls(ReadCalls read, Event& event) {
  held_.erase(0, read.length);
  text_.blanks.clear();
  text_.skips_blanks = !text_.wrote;
  for (ToolCallPiece& call : read.calls) {
    if (done()) break;
    call.index = calls_++;
    event.tool_calls.push_back(std::move(call));
  }
}

}  // namespace nybble::text
