#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "nybble/request.h"
#include "prompt/tools/call_reader.h"

namespace nybble::text {

// What a reply may hold besides its answer.
struct ReplyLayout {
  enum class Thinking : std::uint8_t { possible, begun, over };  // as the prompt leaves it

  std::string_view think_open = "<think>";
  std::string_view think_close = "</think>";
  Thinking thinking = Thinking::possible;
  bool mid_thought = false;       // the prompt has some of the thinking
  bool splits_reasoning = false;  // or else it stays in the text, with its markers

  std::shared_ptr<const std::vector<Tool>> tools;  // null if no call is looked for
  CallFormat format;
  bool one_call = false;
  Shaped shaped = Shaped::nothing;
};

// Splits a reply into text, reasoning and tool calls. It holds back whatever may yet turn out to be
// a call or a marker, so the result does not depend on how the reply is cut into pieces. White
// space around reasoning and calls is dropped, and nothing else.
class ReplySplitter {
 public:
  explicit ReplySplitter(ReplyLayout layout);

  // Appends to `text`, and to the event's reasoning and calls. `piece` is whole characters.
  void push(std::string_view piece, bool last, std::string& text, Event& event);

  bool has_calls() const { return calls_ > 0; }
  // Whether only one call was wanted and it is complete, so that no more text is taken.
  bool done() const { return layout_.one_call && has_calls(); }

 private:
  // Passes text on, but for the white space at its end.
  struct Outlet {
    void write(std::string_view text, std::string& out);

    std::string blanks;
    bool skips_blanks = false;  // until the next other text
    bool wrote = false;
  };

  void look_for_thinking(bool last, std::string& text);
  void read_thinking(bool last, std::string& text, Event& event);
  void read_answer(bool last, std::string& text, Event& event);
  void pass_thinking(bool last, Outlet& outlet, std::string& out, Event& event);
  std::size_t next_call_start(bool last) const;
  ReadCalls read_last_calls(bool last) const;
  void take_calls(ReadCalls read, Event& event);
  void pass(std::size_t bytes, Outlet& outlet, std::string& out);

  ReplyLayout layout_;
  std::string held_;
  Outlet text_;
  Outlet reasoning_{.skips_blanks = !layout_.mid_thought};
  bool at_boundary_ = true;  // of the answer, only calls and white space have come since its start
  bool at_line_start_ = true;  // only white space has come since a line end
  int calls_ = 0;
};

}  // namespace nybble::text
