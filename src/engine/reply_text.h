#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/stop_filter.h"
#include "nybble/request.h"
#include "prompt/tools/reply_splitter.h"
#include "tokenizer/detokenizer.h"

namespace nybble {

// Turns one reply's tokens into text, reasoning and tool calls. Stop strings see only the text.
// Without a splitter it allocates only when it is made.
class ReplyText {
 public:
  // Either may be null.
  ReplyText(std::unique_ptr<text::Detokenizer> detokenizer,
            std::unique_ptr<text::ReplySplitter> splitter, std::vector<std::string> stops);

  // Each fills in the event's reasoning and calls, and gives its text, valid until the next call.
  std::string_view push(Event& event);
  std::string_view finish(Event& event);

  // Whether the reply met a stop string, or has finished the only tool call that it may make.
  bool stopped() const { return met_stop_string_ || (splitter_ && splitter_->done()); }
  bool has_calls() const { return splitter_ && splitter_->has_calls(); }

 private:
  void pass_piece(bool last, Event& event);

  std::unique_ptr<text::Detokenizer> detokenizer_;
  std::unique_ptr<text::ReplySplitter> splitter_;
  StopFilter stop_filter_;
  std::string piece_;
  std::string answer_;
  std::string shown_;
  bool met_stop_string_ = false;
};

}  // namespace nybble
