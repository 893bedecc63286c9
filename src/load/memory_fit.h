#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "devices/placed_backend.h"
#include "options/reporter.h"

// How long a context and how large a cache a model gets, given the memory that there is.
namespace nybble {

// What the user asked for. LoadOptions describes each; 0 or unset leaves it to the plan.
struct WantedCapacity {
  int context = 0;
  int cache_tokens = 0;
  bool fit_cache = false;
  std::optional<CacheType> cache;
  std::size_t max_memory = 0;
};

// That with one model's defaults filled in, and the ways in which memory may still change it.
struct Capacity {
  int context = 0;
  int cache_tokens = 0;  // 0 follows the context
  CacheType cache = CacheType::f16;
  std::size_t recurrent_bytes = 0;
  bool may_shrink = false;  // the context, since the user asked for none
  bool cache_may_shrink = false;
  bool whole_prompts = false;  // a step must be able to take the longest prompt at once
  int may_grow_to = 0;         // the context, if there is memory to spare

  CompileOptions compile_options() const;
};

// A context past the trained one throws if the positions are a table, and else warns.
void check_context(const Graph& graph, int trained_context, int context, const Reporter& reporter);

// The graph's encodings must have been chosen.
Capacity choose_capacity(const Graph& graph, int trained_context, const WantedCapacity& wanted);

struct MemoryBudget {
  // max_memory, or else what is free plus what the model's matrices hold already.
  static MemoryBudget of(const WantedCapacity& wanted, std::size_t resident_bytes = 0);

  std::size_t bytes = 0;
  bool given = false;  // by max_memory

  // Such as "only 900 MB are available".
  std::string describe() const;
};

// The bytes of what runs beside a decoder with these limits, such as a vision tower.
using CompanionBytes = std::function<std::size_t(const Limits&)>;

struct MemoryFit {
  Capacity capacity;            // grown or shrunk, if that was allowed
  std::string warning;          // set if the context was shrunk
  std::string refusal;          // set if the model does not fit: what it needs, and what would fit
  std::size_t spare_bytes = 0;  // what is left for other devices
};

MemoryFit fit_memory(const PlacedBackend& backend, const Graph& graph, Capacity wanted,
                     const MemoryBudget& memory, const CompanionBytes& companions = nullptr);

// The graph with matrices of its own in another low-bit type. The original's are untouched.
Graph copy_in_type(const Graph& graph, const std::string& low_bit);

}  // namespace nybble
