#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/channel.h"
#include "engine/engine.h"
#include "engine/placement/work_log.h"
#include "engine/reply_text.h"
#include "engine/sampler.h"
#include "engine/scheduler.h"
#include "engine/speculation/guesser.h"
#include "engine/token_picker.h"
#include "prompt/tools/reply_planner.h"

namespace nybble {

// The most tokens that a checked request may generate.
int reply_limit(const Request& request, int context);

// A running request: its sequence, and all that turns its logits into events. It allocates its
// buffers when it is constructed.
class Generation : public Sequence {
 public:
  Generation(Request request, Supplement supplement, const EngineSpec& spec, int context,
             std::shared_ptr<detail::Channel> channel);

  const Supplement& supplement() const { return supplement_; }
  placement::WorkLog& work_log() { return work_log_; }

  // What speculative decoding needs to predict its next tokens.
  speculation::Guesser& guesser() { return guesser_; }
  const SamplingRule& rule() const { return picker_.rule(); }
  const std::mt19937_64& random() const { return picker_.random(); }
  int tokens_left() const { return prompt_length + max_tokens_ - length(); }

  // Takes the logits of the row at `position`, and may overwrite them.
  void accept(int position, std::span<float> logits, Sampler& sampler);

  void fail(std::exception_ptr error);

  // It has ended, or its reader has left.
  bool over() const { return ended_ || channel_->closed(); }

  // Its reader is so far behind that it must make no more events for now.
  bool awaits_reader() const { return channel_->full() && !over(); }

 private:
  void splice_rows(std::vector<Splice> splices, int width);
  void emit_token(std::span<float> logits, Sampler& sampler);
  void finish(FinishReason reason);

  Supplement supplement_;  // with the request's own splices
  int max_tokens_;
  text::ReplyPlan plan_;  // the next two members take their parts from it
  TokenPicker picker_;
  ReplyText text_;
  std::vector<TokenId> stop_tokens_;
  std::shared_ptr<detail::Channel> channel_;
  placement::WorkLog work_log_;
  speculation::Guesser guesser_;

  bool ended_ = false;
  double first_token_seconds_ = 0;
};

}  // namespace nybble
