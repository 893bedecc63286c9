#include "text/tools/reply_splitter.h"

#include <algorithm>
#include <utility>

#include "text/tools/call_reader.h"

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
  pass(start_of(layout_.think_close, held_, last), splits ? reasoning_ : text_,
       splits ? event.reasoning : text);
  if (!held_.starts_with(layout_.think_close)) return;
  if (!splits) text_.write(layout_.think_close, text);
  held_.erase(0, layout_.think_close.size());
  text_.skips_blanks = splits;
  layout_.thinking = Thinking::over;
}

void ReplySplitter::read_answer(bool last, std::string& text, Event& event) {
  const CallFormat& format = layout_.format;
  while (!held_.empty() && !done()) {
    if (!layout_.tools || (layout_.calls_come_first && !at_boundary_)) {
      pass(held_.size(), text_, text);
    } else {
      pass(at_boundary_ ? count_blanks(held_) : start_of(format.open, held_, last), text_, text);
    }
    if (held_.empty() || !(at_boundary_ || held_.starts_with(format.open))) return;
    ReadCalls read = read_calls(held_, last, format, *layout_.tools);
    if (read.undecided) return;
    at_boundary_ = !read.calls.empty();
    if (!at_boundary_) {
      if (held_.starts_with(format.open)) pass(format.open.size(), text_, text);
      continue;
    }
    held_.erase(0, read.length);
    text_.blanks.clear();
    text_.skips_blanks = !text_.wrote;
    for (ToolCallPiece& call : read.calls) {
      if (done()) break;
      call.index = calls_++;
      event.tool_calls.push_back(std::move(call));
    }
  }
}

}  // namespace nybble::text
