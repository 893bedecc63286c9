#include "engine/reply_text.h"

#include <utility>

namespace nybble {

ReplyText::ReplyText(std::unique_ptr<text::Detokenizer> detokenizer,
                     std::unique_ptr<text::ReplySplitter> splitter, std::vector<std::string> stops)
    : detokenizer_(std::move(detokenizer)),
      splitter_(std::move(splitter)),
      stop_filter_(std::move(stops)) {
  constexpr std::size_t kPieceBytes = 1024;  // more than any vocabulary's longest token
  piece_.reserve(kPieceBytes);
  shown_.reserve(2 * kPieceBytes);
}

std::string_view ReplyText::push(Event& event) {
  piece_.clear();
  if (detokenizer_) detokenizer_->push(event.token, piece_);
  pass_piece(false, event);
  return shown_;
}

std::string_view ReplyText::finish(Event& event) {
  if (met_stop_string_) return {};
  piece_.clear();
  if (detokenizer_) detokenizer_->finish(piece_);
  pass_piece(true, event);
  stop_filter_.finish(shown_);
  return shown_;
}

void ReplyText::pass_piece(bool last, Event& event) {
  answer_.clear();
  shown_.clear();
  if (splitter_) splitter_->push(piece_, last, answer_, event);
  met_stop_string_ = stop_filter_.push(splitter_ ? answer_ : piece_, shown_);
}

}  // namespace nybble
