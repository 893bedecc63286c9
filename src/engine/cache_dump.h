#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "engine/scheduler.h"
#include "graph/backend.h"

// Saves and restores a sequence's cache as pieces of bytes, for another process that runs the same
// model with the same cache type. docs/reference/saved-format.md lists the pieces. Both functions
// run on the engine's thread, between steps.
namespace nybble {

using PieceSink = std::function<void(std::string_view)>;
using PieceSource = std::function<std::string_view()>;

struct CacheOwners {
  Scheduler& scheduler;
  Executor& executor;
  std::span<const StateSpec> states;
};

// All the rows of `sequence` must be computed, and none compacted.
void dump_cache(const CacheOwners& owners, const Sequence& sequence, const PieceSink& sink);

// Puts the saved tokens in the prefix cache of `scope`, and returns their count. Returns 0 if they
// were saved in another layout, or do not fit the context or the unused pages. `name` is for
// errors.
int restore_cache(const CacheOwners& owners, const PieceSource& source, const std::string& name,
                  std::int64_t scope);

}  // namespace nybble
