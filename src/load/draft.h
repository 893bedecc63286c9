#pragma once

#include <memory>
#include <optional>
#include <string>

#include "devices/devices.h"
#include "engine/engine.h"
#include "options/reporter.h"
#include "tokenizer/tokenizer.h"

// A draft model proposes tokens for speculative decoding. It runs on the CPU, between the main
// model's steps and on the same threads.
namespace nybble {

struct Draft {
  std::string name;  // for ModelInfo
  Graph graph;       // with its encodings chosen
  bool is_copy = false;
  int longest_context = 0;
};

// A 4-bit copy of the model, as its draft.
Draft draft_copy(const Graph& model, int trained_context);

// Throws unless `draft` can propose the model's tokens. A tokenizer is null if there is none.
void check_draft(const Graph& model, const text::Tokenizer* model_tokens, const Graph& draft,
                 const text::Tokenizer* draft_tokens);

// Each function sizes the draft's cache for a main model with the limits `decoder`.
struct DraftPlan {
  CompileOptions options(const Limits& decoder) const;
  MemoryPlan memory(const Limits& decoder) const;
  DraftModel compile(const Limits& decoder) const;  // its matrices must have been packed

  Draft draft;
  CacheType cache = CacheType::f16;
  std::shared_ptr<Backend> backend;
};

// Empty, with a warning, if the draft could only slow the model down on these devices.
std::optional<DraftPlan> plan_draft(const Draft& draft, const Graph& model,
                                    const DeviceRequest& devices, std::optional<CacheType> cache,
                                    const Reporter& reporter);

}  // namespace nybble
