#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "graph/backend.h"
#include "nybble/model.h"

namespace nybble {

// How much a model is to hold, before the machine's memory has a say.
struct Capacity {
  int context = 0;
  int cache_tokens = 0;  // 0 follows the context
  CacheType cache = CacheType::f16;
  std::size_t recurrent_bytes = 0;
  bool may_shrink = false;     // the user asked for no context
  bool whole_prompts = false;  // a step must be able to take the longest prompt at once
  int may_grow_to = 0;         // the context, if there is memory to spare

  CompileOptions compile_options() const;
};

// What an accelerator beside the CPU is compiled for. It pays for its context up front, so it gets
// no more than the usual one, and as many of those as the CPU's cache has room for of its own.
CompileOptions for_accelerator(CompileOptions cpu);

// Throws if the options' context, cache_tokens or kv_cache cannot be right for any model.
void check_capacity_options(const LoadOptions& options);

// A context past the trained one throws if the positions are a table, and else warns.
void check_context(const Graph& graph, int trained_context, const LoadOptions& options);

// The graph's encodings must have been chosen.
Capacity choose_capacity(const Graph& graph, int trained_context, const LoadOptions& options);

struct MemoryBudget {
  // max_memory, or else what is free.
  static MemoryBudget of(const LoadOptions& options);

  std::size_t bytes = 0;
  bool given = false;  // by max_memory

  // Such as "only 900 MB are available".
  std::string describe() const;
};

// The bytes of what runs beside the decoder, such as a vision tower.
using CompanionBytes = std::function<std::size_t(const CompileOptions&)>;

struct MemoryFit {
  Capacity capacity;            // grown or shrunk, if that was allowed
  std::string warning;          // set if it was shrunk
  std::string refusal;          // set if the model does not fit: what it needs, and what would fit
  std::size_t spare_bytes = 0;  // what is left for other devices
};

MemoryFit fit_memory(const Backend& backend, const Graph& graph, const Capacity& wanted,
                     const MemoryBudget& memory, const CompanionBytes& companions = nullptr);

}  // namespace nybble
