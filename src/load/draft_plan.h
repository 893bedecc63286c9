#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/engine.h"
#include "nybble/model.h"

namespace nybble {

struct LoadPlan;

// All that can be decided about a draft model before its matrices are read. It runs on the CPU,
// between the model's own steps and on the same threads.
struct DraftPlan {
  std::string name;  // for ModelInfo
  Graph graph;       // with its encodings chosen
  bool is_copy = false;
  int longest_context = 0;
  std::string kv_cache;
  std::shared_ptr<Backend> backend;

  // Its cache is sized for a decoder with those limits.
  CompileOptions options(const Limits& decoder) const;
  MemoryPlan memory(const Limits& decoder) const { return backend->plan(graph, options(decoder)); }

  // Its matrices must have been packed.
  DraftModel compile(const Limits& decoder) const;
};

// `plan` has its device, and its network with the encodings chosen. Empty if the options ask for no
// draft, or, with a warning, for one that could only slow the model down.
std::optional<DraftPlan> plan_draft(LoadPlan& plan, const LoadOptions& options);

}  // namespace nybble
