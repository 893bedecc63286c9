#include "engine/engine.h"

#include <algorithm>
#include <future>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "base/buffer.h"
#include "base/checked.h"
#include "engine/cache_dump.h"
#include "engine/generation.h"
#include "engine/placement/staged_executor.h"
#include "engine/request_check.h"
#include "engine/speculation/speculator.h"
#include "graph/row_error.h"

namespace nybble {

class Engine::Loop {
 public:
  Loop(std::unique_ptr<placement::StagedExecutor> executor, EngineSpec spec, DraftModel draft)
      : executor_(std::move(executor)),
        spec_(std::move(spec)),
        limits_(executor_->limits()),
        compression_obstacle_(compression_obstacle(spec_, *executor_)),
        scheduler_(limits_, spec_.rotaries),
        sampler_(spec_.logits_width),
        speculator_(scheduler_, sampler_, spec_, std::move(draft)),
        logits_(sizeof(float) * limits_.picked_rows * spec_.logits_width),
        thread_([this] { run(); }) {}
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  ~Loop() {
    post([&] { stopping_ = true; });
    thread_.join();
  }

  std::shared_ptr<detail::Channel> open(const Request& request, std::shared_ptr<void> keep_alive) {
    check_request(request, spec_, limits_.context);
    spec_.files.check();
    if (request.compress_cache > 0 && !compression_obstacle_.empty()) {
      fail(ErrorKind::unsupported, "compress_cache cannot be used: {}", compression_obstacle_);
    }
    return std::make_shared<detail::Channel>(reply_limit(request, limits_.context),
                                             std::move(keep_alive), wakeup_);
  }

  void start(Request request, std::shared_ptr<detail::Channel> channel, Supplement supplement,
             int resumed = 0) {
    std::list<Generation> made;
    made.emplace_back(std::move(request), std::move(supplement), spec_, limits_.context,
                      std::move(channel));
    made.front().resumed = resumed;
    post([&] { arrived_.splice(arrived_.end(), made); });
  }

  Stream submit(Request request, std::shared_ptr<void> keep_alive, Supplement supplement,
                int resumed = 0) {
    const std::shared_ptr<detail::Channel> channel = open(request, std::move(keep_alive));
    Stream stream(channel);
    start(std::move(request), channel, std::move(supplement), resumed);
    return stream;
  }

 private:
  friend class Engine;

  template <typename Change>
  void post(const Change& change) {
    {
      const std::scoped_lock lock(wakeup_->mutex);
      change();
    }
    wakeup_->posted.notify_one();
  }

  // Gives what `chore` returns or throws on the engine's thread.
  template <typename Chore>
  std::invoke_result_t<Chore> between_steps(const Chore& chore) {
    const auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Chore>()>>(chore);
    auto result = task->get_future();
    post([&] { chores_.emplace_back([task] { (*task)(); }); });
    return result.get();
  }

  CacheOwners cache_owners() { return {scheduler_, *executor_, spec_.states}; }

  void run() {
    while (true) {
      try {
        if (!collect()) break;
        drop_ended();
        for (Generation& generation : active_) generation.paused = generation.awaits_reader();
        if (!scheduler_.idle()) step();
        drop_ended();
      } catch (const std::exception&) {
        fail_all(current_error());
      }
    }
    fail_all(std::make_exception_ptr(Error(ErrorKind::cancelled, "the engine was shut down")));
  }

  // Sleeps until there is work, and takes in what was posted. False when it is time to stop.
  bool collect() {
    std::unique_lock lock(wakeup_->mutex);
    note_activity();
    wakeup_->posted.wait(lock, [&] {
      return stopping_ || !arrived_.empty() || !chores_.empty() ||
             !std::ranges::all_of(active_, &Generation::awaits_reader);
    });
    if (std::exchange(forgetting_, false) && active_.empty()) start_afresh();
    while (!arrived_.empty()) {
      active_.splice(active_.end(), arrived_, arrived_.begin());
      scheduler_.add(active_.back());
    }
    note_activity();
    const bool goes_on = !stopping_;
    const auto chores = std::exchange(chores_, {});
    lock.unlock();  // a chore may take seconds
    for (const auto& chore : chores) chore();
    return goes_on;
  }

  void note_activity() {
    activity_ = {
        .running_requests = scheduler_.running(),
        .waiting_requests = static_cast<int>(active_.size()) - scheduler_.running(),
        .used_cache_tokens = limits_.cache_tokens() - scheduler_.unused_pages() * kPageTokens};
  }

  void step() {
    // Draft tokens and short steps pay only where the cost of a further row is known.
    speculator_.guess(active_, executor_->decode_row_cost() == RowCost::known);
    const Scheduler::Step step = scheduler_.plan(executor_->prefill_row_cost() == RowCost::known);
    const auto width = static_cast<std::size_t>(spec_.logits_width);
    const std::span logits(logits_.as<float>(), step.owners.size() * width);
    // Looking at the files costs system calls, so it is done once, before any result is used.
    try {
      step.run(*executor_, logits);
    } catch (const RowError& error) {
      spec_.files.check();
      return fail_alone(step, error.row());
    }
    spec_.files.check();
    scheduler_.commit();
    for (std::size_t index = 0; index < step.sequences.size(); ++index) {
      static_cast<Generation&>(*step.sequences[index])
          .work_log()
          .add(step.batch.sequences[index], executor_->last_step()[index]);
    }
    for (std::size_t index = 0; index < step.owners.size(); ++index) {
      auto& generation = static_cast<Generation&>(*step.owners[index]);
      const int row = step.batch.picked[index];
      const int position = step.batch.positions[row];
      // A guessed row counts only if the row before it has just given that very token.
      if (generation.over() || position >= generation.length() ||
          generation.tokens[position] != step.batch.tokens[row]) {
        continue;
      }
      try {
        if (const PieceSink& sink = generation.supplement().dump_to;
            sink && position == generation.prompt_length - 1) {
          dump_cache(cache_owners(), generation, sink);
        }
        generation.accept(position, logits.subspan(index * width, width), sampler_);
      } catch (const Error&) {
        generation.fail(std::current_exception());
      }
    }
    for (Generation& generation : active_) scheduler_.settle(generation);
  }

  // Only inside the catch block. The step broke off halfway, so the others are computed again.
  void fail_alone(const Scheduler::Step& step, int row) {
    const auto& parts = step.batch.sequences;
    const auto after = std::ranges::upper_bound(parts, row, {}, &BatchSequence::first_row);
    auto& culprit = static_cast<Generation&>(*step.sequences[after - parts.begin() - 1]);
    if (step.batch.positions[row] < culprit.length()) {
      culprit.fail(std::current_exception());
    } else {
      culprit.guesser().lookahead = 0;  // the row was only a guess
    }
    start_afresh();
    for (Generation& generation : active_) scheduler_.add(generation);
  }

  // Takes every sequence out of the schedule, and forgets all that is cached.
  void start_afresh() {
    for (Generation& generation : active_) speculator_.leave(generation);
    speculator_.reset();
    scheduler_.reset();
  }

  void drop_ended() {
    active_.remove_if([&](Generation& generation) {
      if (!generation.over()) return false;
      speculator_.leave(generation);
      scheduler_.remove(generation);
      return true;
    });
  }

  // After a failed step nothing is known about the cache, so the engine starts afresh.
  void fail_all(const std::exception_ptr& error) {
    start_afresh();
    for (Generation& generation : active_) generation.fail(error);
    active_.clear();
  }

  std::unique_ptr<placement::StagedExecutor> executor_;
  const EngineSpec spec_;
  const Limits limits_;
  const std::string compression_obstacle_;
  Scheduler scheduler_;
  Sampler sampler_;
  speculation::Speculator speculator_;
  Buffer logits_;  // picked rows x logits_width
  std::list<Generation> active_;

  // Its mutex guards all below but the thread.
  const std::shared_ptr<detail::Wakeup> wakeup_ = std::make_shared<detail::Wakeup>();
  Activity activity_;
  std::list<Generation> arrived_;
  std::vector<std::function<void()>> chores_;
  bool forgetting_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

Engine::Engine(std::unique_ptr<Executor> executor, EngineSpec spec, DraftModel draft)
    : Engine(placement::single_stage(std::move(executor)), std::move(spec), std::move(draft)) {}

Engine::Engine(std::unique_ptr<placement::StagedExecutor> executor, EngineSpec spec,
               DraftModel draft)
    : loop_(std::make_unique<Loop>(std::move(executor), std::move(spec), std::move(draft))) {}

Engine::~Engine() = default;

Stream Engine::submit(Request request, std::shared_ptr<void> keep_alive, Supplement supplement) {
  return loop_->submit(std::move(request), std::move(keep_alive), std::move(supplement));
}

std::shared_ptr<detail::Channel> Engine::open(const Request& request,
                                              std::shared_ptr<void> keep_alive) {
  auto channel = loop_->open(request, std::move(keep_alive));
  // A bad schema is refused now, though start() compiles it anew.
  plan_reply(request, loop_->spec_);
  return channel;
}

void Engine::start(Request request, std::shared_ptr<detail::Channel> channel,
                   Supplement supplement) {
  loop_->start(std::move(request), std::move(channel), std::move(supplement));
}

Stream Engine::resume(Request request, int generated) {
  return loop_->submit(std::move(request), nullptr, {}, generated);
}

std::vector<OpTime> Engine::take_profile() {
  return loop_->between_steps([&] { return loop_->executor_->take_profile(); });
}

int Engine::restore(const std::function<std::string_view()>& source, const std::string& name,
                    std::string_view cache_scope) {
  return loop_->between_steps(
      [&] { return restore_cache(loop_->cache_owners(), source, name, scope_of(cache_scope)); });
}

Activity Engine::activity() const {
  const std::scoped_lock lock(loop_->wakeup_->mutex);
  Activity now = loop_->activity_;
  now.waiting_requests += static_cast<int>(loop_->arrived_.size());
  return now;
}

void Engine::forget_cache() {
  loop_->post([&] { loop_->forgetting_ = true; });
}

}  // namespace nybble
