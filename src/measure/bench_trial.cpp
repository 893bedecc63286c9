#include <algorithm>
#include <chrono>
#include <cstdint>
#include <limits>
#include <utility>

#include "base/error.h"
#include "engine/engine.h"
#include "load/model_state.h"
#include "measure/bench_phases.h"
#include "nybble/measure.h"
#include "nybble/placement.h"

namespace nybble {
namespace {

using TokenTimes = std::vector<std::vector<double>>;  // sequence by token, in seconds

// Keeps options_for() inside an int; no model's context comes near it.
constexpr std::int64_t kMaxWorkloadTokens = std::numeric_limits<int>::max();

// Greedy generation in phases. Each is a request that resumes from the cache, so the engine rests
// in between, and no sequence starts to decode before the last has read its prompt.
class PhasedRun {
 public:
  PhasedRun(const Model& model, const Workload& workload) : model_(model) {
    check_fits(workload, model.info().context);
    sequences_ = draw_prompts(workload, model.info().vocabulary);
    Model::State::of(model).engine->forget_cache();
  }

  const Prompts& sequences() const { return sequences_; }
  const TokenTimes& times() const { return times_; }  // of the latest phase, from its start

  PhaseWork advance(int tokens) {
    std::vector<Stream> streams;
    std::vector<double> submitted;
    const auto start = std::chrono::steady_clock::now();
    for (const std::vector<TokenId>& sequence : sequences_) {
      Request request{.prompt = sequence,
                      .max_tokens = tokens,
                      .sampling = {.temperature = 0, .repetition_penalty = 1},
                      .ignore_eos = true,
                      .lookahead = 0};  // a reply to random tokens soon repeats itself
      if (&sequence == &sequences_.back()) {
        request.logits_from = static_cast<int>(sequence.size()) + tokens - 2;  // the last only
      }
      submitted.push_back(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      streams.push_back(Model::State::of(model_).engine->resume(std::move(request), generated_));
    }

    PhaseWork work;
    times_.assign(streams.size(), {});
    for (std::size_t index = 0; index < streams.size(); ++index) {
      while (std::optional<Event> event = streams[index].next()) {
        if (event->kind == Event::Kind::token) {
          sequences_[index].push_back(event->token);
          times_[index].push_back(submitted[index] + event->seconds);
        } else if (event->kind == Event::Kind::logits) {
          work.logits = std::move(event->logits);
        } else {
          take_summary(event->summary, tokens, work);
        }
      }
      work.seconds = std::max(work.seconds, times_[index].back());
    }
    double previous = 0;
    for (const double time : times_.back()) {
      work.latencies.push_back(time - std::exchange(previous, time));
    }
    generated_ += tokens;
    return work;
  }

 private:
  void take_summary(const Summary& summary, int tokens, PhaseWork& work) const {
    if (summary.output_tokens != tokens) {
      fail(ErrorKind::internal, "the engine stopped after {} of {} tokens", summary.output_tokens,
           tokens);
    }
    if (generated_ == 0 && sequences_.size() == 1 && summary.cached_tokens > 0) {
      fail(ErrorKind::invalid_argument, "another request is using the model during the trial");
    }
    if (generated_ > 0 && summary.cached_tokens < summary.prompt_tokens - 1) {
      fail(ErrorKind::invalid_argument,
           "decoding cannot be timed apart from prefill at {} tokens: the cache is too small, or "
           "the model's rotary frequencies change there; choose another length",
           summary.prompt_tokens);
    }
    work.device = summary.decode_device.empty() ? summary.prefill_device : summary.decode_device;
    if (summary.handover_seconds > 0) {
      work.handover_seconds = work.handover_seconds.value_or(0) + summary.handover_seconds;
    }
  }

  const Model& model_;
  Prompts sequences_;
  TokenTimes times_;
  int generated_ = 0;
};

// The sum of each sequence's own rate over the time that all share. Counting tokens between two
// instants instead would split the step at either end.
std::optional<double> joint_rate(const TokenTimes& times) {
  double begin = 0;
  double end = std::numeric_limits<double>::infinity();
  for (const std::vector<double>& sequence : times) {
    begin = std::max(begin, sequence.front());
    end = std::min(end, sequence.back());
  }
  double rate = 0;
  for (const std::vector<double>& sequence : times) {
    const auto first = std::ranges::lower_bound(sequence, begin);
    const auto past = std::ranges::upper_bound(sequence, end);
    if (past - first < 2 || *(past - 1) <= *first) return std::nullopt;
    rate += static_cast<double>(past - first - 1) / (*(past - 1) - *first);
  }
  return rate;
}

std::vector<OpSeconds> take_profile(const Model& model, int steps) {
  std::vector<OpSeconds> ops;
  for (const OpTime& op : Model::State::of(model).engine->take_profile()) {
    if (op.seconds > 0) ops.push_back({.op = op.name, .seconds = op.seconds / steps});
  }
  std::ranges::sort(ops, std::greater(), &OpSeconds::seconds);
  return ops;
}

}  // namespace

LoadOptions options_for(const Workload& workload, LoadOptions options) {
  // Each sequence fills whole pages, and may copy its last one when it resumes.
  const std::int64_t length = std::max<std::int64_t>(length_of(workload), options.context);
  const std::int64_t slots = (length / kPageTokens + 2) * kPageTokens;
  if (const int most = engine_limits(1, 0).sequences; workload.sequences > most) {
    fail(ErrorKind::invalid_argument, "sequences is {}, but at most {} run together",
         workload.sequences, most);
  }
  if (slots > kMaxWorkloadTokens / workload.sequences) {
    fail(ErrorKind::invalid_argument, "{} sequences of {} tokens are more than a cache can hold",
         workload.sequences, length);
  }
  if (options.context == 0) options.context = static_cast<int>(length);
  if (options.cache_tokens == 0 && workload.sequences > 1) {
    options.cache_tokens = static_cast<int>(slots) * workload.sequences;
  }
  return options;
}

Trial run_trial(const Model& model, const Workload& workload) {
  PhasedRun run(model, workload);
  const Prompts prompts = run.sequences();
  const Placement placement = current_placement(model);
  Trial trial =
      run_phases(prompts, workload.output_tokens, placement.prefill_device, placement.decode_device,
                 [&](int tokens) { return run.advance(tokens); });
  if (workload.sequences > 1) trial.decode_tokens_per_second = joint_rate(run.times());
  return trial;
}

Profile profile_workload(const Model& model, const Workload& workload) {
  PhasedRun run(model, workload);
  Profile profile;
  take_profile(model, 1);  // drops what came before
  run.advance(1);
  profile.prefill = take_profile(model, 1);
  if (const int steps = workload.output_tokens - 1; steps > 0) {
    run.advance(steps);
    profile.decode = take_profile(model, steps);
  }
  return profile;
}

}  // namespace nybble
