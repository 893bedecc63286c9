#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "engine/engine.h"
#include "support/random_graph.h"

namespace nybble::testing {

// Token t is letter t % 26.
class Letters final : public text::Detokenizer {
 public:
  void push(std::int32_t token, std::string& out) override {
    out += static_cast<char>('a' + token % 26);
  }
  void finish(std::string& /*out*/) override {}
};

// Passes steps on, after showing each to a hook.
class Watched final : public Executor {
 public:
  Watched(std::unique_ptr<Executor> inner, std::function<void(const Batch&)> hook)
      : inner_(std::move(inner)), hook_(std::move(hook)) {}

  Limits limits() const override { return inner_->limits(); }
  void run(const Batch& batch, std::span<float> logits) override {
    hook_(batch);
    inner_->run(batch, logits);
    if (after) after(logits);
  }
  void copy_page(CachePool pool, PageId from, PageId to, int count) override {
    inner_->copy_page(pool, from, to, count);
  }
  bool compacts() const override { return inner_->compacts(); }
  void read_state(int state, const Slice& slice, StateRows out) const override {
    inner_->read_state(state, slice, out);
  }
  void write_state(int state, const Slice& slice, ConstStateRows in) override {
    inner_->write_state(state, slice, in);
  }

  std::function<void(std::span<float>)> after;  // may change a step's logits

 private:
  std::unique_ptr<Executor> inner_;
  std::function<void(const Batch&)> hook_;
};

inline std::unique_ptr<Executor> compile_on_cpu(const Graph& graph, const Limits& limits) {
  return make_cpu_backend(std::make_shared<ThreadPool>(2), preferred_isa())
      ->compile(graph, {limits});
}

inline EngineSpec spec_with_letters(const Graph& graph) {
  EngineSpec spec = engine_spec(graph);
  spec.detokenizer = [](std::span<const TokenId>) { return std::make_unique<Letters>(); };
  return spec;
}

struct Reply {
  std::vector<TokenId> tokens;
  std::vector<float> logprobs;
  std::vector<int> positions;  // of the logits
  std::vector<std::vector<float>> logits;
  std::string text;
  Summary summary;
};

inline Reply read_reply(Stream stream) {
  Reply reply;
  while (auto event = stream.next()) {
    reply.text += event->text;
    if (event->kind == Event::Kind::token) {
      reply.tokens.push_back(event->token);
      reply.logprobs.push_back(event->logprob);
    } else if (event->kind == Event::Kind::logits) {
      reply.positions.push_back(event->position);
      reply.logits.push_back(std::move(event->logits));
    } else {
      reply.summary = event->summary;
    }
  }
  return reply;
}

}  // namespace nybble::testing
