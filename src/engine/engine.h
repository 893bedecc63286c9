#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_watch.h"
#include "engine/speculation/bet.h"
#include "engine/spliced_rows.h"
#include "graph/backend.h"
#include "nybble/model.h"
#include "tokenizer/detokenizer.h"

namespace nybble {

namespace placement {
class StagedExecutor;
}

namespace text {
class ReplyPlanner;
}

// What the engine must know of a model besides its executor.
struct EngineSpec {
  int logits_width = 0;     // rows of the output head
  int embedding_rows = 0;   // a prompt's tokens are below this
  int embedding_width = 0;  // of a spliced row
  int emitted_tokens = 0;   // only tokens below this are ever sampled
  std::vector<Rotary> rotaries;
  std::optional<BlankFilling> blank_filling;
  std::optional<TokenId> document_end;    // see Graph
  Sampling sampling;                      // defaults; an unset one is greedy, with no adjustment
  std::optional<Sampling> chat_sampling;  // defaults for a chat; see sampling_rule()
  std::vector<TokenId> stop_tokens;
  // Makes the detokenizer of a reply that follows `prompt`. Unset, replies have no text.
  std::function<std::unique_ptr<text::Detokenizer>(std::span<const TokenId> prompt)> detokenizer;
  std::shared_ptr<const text::ReplyPlanner> planner;  // null if replies have no text
  speculation::Costs costs;
  std::vector<StateSpec> states;
  bool has_slopes = false;  // ALiBi
  FileWatch files;          // the mapped weight files; if one changes, every request fails
};

// The draft model of speculative decoding. Its executor runs on the engine's thread.
struct DraftModel {
  std::unique_ptr<Executor> executor;  // null if there is none
  EngineSpec spec;
  bool is_copy = false;  // a low-bit copy of the model, so it takes the same image rows
  // Called on the engine's thread with the error, if the draft model fails and is dropped.
  std::function<void(std::string_view)> on_dropped;
};

// The fields that follow from the graph. Every token of the output head may be sampled.
EngineSpec engine_spec(const Graph& graph);

// The limits to compile an executor with. `recurrent_bytes` is Graph::recurrent_bytes().
Limits engine_limits(int context, int cache_tokens, std::size_t recurrent_bytes = 0);

// The smallest cache, in tokens, that has enough cells for `sequences` sequences which their
// callers extend a step at a time.
int stepping_cache_tokens(int sequences, int context, std::size_t recurrent_bytes);

// The one generation loop, on a thread of its own. Safe from several threads.
class Engine {
 public:
  Engine(std::unique_ptr<placement::StagedExecutor> executor, EngineSpec spec,
         DraftModel draft = {});
  // For a model on one device. Summaries then name no device.
  Engine(std::unique_ptr<Executor> executor, EngineSpec spec, DraftModel draft = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  // Requests still running fail as cancelled.
  ~Engine();

  // Throws if the request cannot be right. The stream holds `keep_alive` until it is dropped.
  Stream submit(Request request, std::shared_ptr<void> keep_alive = nullptr,
                Supplement supplement = {});

  // submit() in two halves, for a request whose images are still being encoded. open() checks it
  // and starts its clock. The caller may then fail the channel instead of calling start().
  std::shared_ptr<detail::Channel> open(const Request& request, std::shared_ptr<void> keep_alive);
  void start(Request request, std::shared_ptr<detail::Channel> channel, Supplement supplement);

  // submit() for a prompt whose last `generated` tokens came from an earlier request. Executors
  // treat those as decode steps, not as prefill.
  Stream resume(Request request, int generated);

  // restore_cache(), between two steps.
  int restore(const std::function<std::string_view()>& source, const std::string& name,
              std::string_view cache_scope = {});

  Activity activity() const;

  // Executor::take_profile(), between two steps.
  std::vector<OpTime> take_profile();

  // Requests submitted afterwards reuse nothing from before. No effect while a request runs.
  void forget_cache();

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace nybble
