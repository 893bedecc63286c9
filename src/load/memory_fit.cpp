#include "load/memory_fit.h"

#include <algorithm>
#include <unordered_map>

#include "base/checked.h"
#include "base/machine.h"
#include "devices/auto_placement.h"
#include "engine/engine.h"
#include "options/memory_margins.h"
#include "rounding/low_bit.h"

namespace nybble {
namespace {

constexpr int kMaxTokens = 1 << 24;
constexpr int kLeastUsefulContext = 512;

std::size_t megabytes(std::size_t bytes) { return divide_up<std::size_t>(bytes, 1'000'000); }

// `limit` if that fits, or else the most tokens in whole pages that do, which may be 0.
int most_tokens_that_fit(int limit, const std::function<bool(int)>& fits) {
  if (fits(limit)) return limit;
  int low = 0;  // in pages: `low` fit, and `high` do not
  int high = divide_up(limit, kPageTokens);
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    (fits(middle * kPageTokens) ? low : high) = middle;
  }
  return low * kPageTokens;
}

struct Budget {
  const PlacedBackend& backend;
  const Graph& graph;
  const CompanionBytes& companions;
  std::size_t available;

  // Of the host's memory.
  std::size_t needed(const Capacity& capacity) const {
    const CompileOptions options = capacity.compile_options();
    return backend.plan(graph, options).total() + (companions ? companions(options.limits) : 0) +
           kUnplannedBytes;
  }

  bool fits(const Capacity& capacity) const {
    return needed(capacity) <= available &&
           backend.shortage(graph, capacity.compile_options()).empty();
  }

  // The longest context up to wanted's that fits with a cache of its own size; 0 if no useful one.
  int longest_context(Capacity wanted) const {
    const int limit = wanted.context;
    wanted.cache_tokens = 0;
    const int context = most_tokens_that_fit(limit, [&](int tokens) {
      wanted.context = tokens;
      return fits(wanted);
    });
    return context >= std::min(limit, kLeastUsefulContext) ? context : 0;
  }

  int largest_cache(Capacity wanted) const {
    return most_tokens_that_fit(wanted.cache_tokens, [&](int tokens) {
      wanted.cache_tokens = tokens;
      return fits(wanted);
    });
  }

  std::string smaller_type(Capacity wanted) const {
    const bool halves = wanted.cache == CacheType::f32;
    if (halves) wanted.cache = CacheType::f16;
    std::string advice;
    for (const char* low_bit : {"sym_int8", "sym_int4"}) {
      const Graph smaller = copy_in_type(graph, low_bit);
      const int context = Budget{backend, smaller, companions, available}.longest_context(wanted);
      if (context == 0) continue;
      advice = fmt::format("the low-bit type {}{} and a context of {} would fit", low_bit,
                           halves ? ", an f16 cache" : "", context);
      if (context == wanted.context) break;
    }
    return advice;
  }

  std::string what_would_fit(const Capacity& wanted) const {
    if (const int context = longest_context(wanted); context > 0) {
      return fmt::format("a context{} of {} tokens would fit",
                         wanted.cache_tokens > 0 ? " and a cache" : "", context);
    }
    if (std::string advice = smaller_type(wanted); !advice.empty()) return advice;
    Capacity least = wanted;
    least.context = std::min(wanted.context, kLeastUsefulContext);
    least.cache_tokens = 0;
    return fmt::format(
        "even a context of {} needs {} MB, so give it more memory or use a smaller model",
        least.context, megabytes(needed(least)));
  }
};

}  // namespace

CompileOptions Capacity::compile_options() const {
  Limits limits =
      engine_limits(context, cache_tokens > 0 ? cache_tokens : context, recurrent_bytes);
  // Beside a row for each sequence that is decoding.
  if (whole_prompts) limits.rows = context + limits.sequences;
  return {.limits = limits, .cache = cache};
}

void check_context(const Graph& graph, int trained_context, int context, const Reporter& reporter) {
  if (context <= trained_context) return;
  if (position_table(graph) != nullptr) {
    fail(ErrorKind::invalid_argument,
         "a context of {} tokens is beyond the {} positions that this model has; ask for at most "
         "that many",
         context, trained_context);
  }
  reporter.warn(
      fmt::format("a context of {} tokens is beyond the {} that this model was trained "
                  "for; its output gets worse past those",
                  context, trained_context));
}

Capacity choose_capacity(const Graph& graph, int trained_context, const WantedCapacity& wanted) {
  const int longest =
      std::min(trained_context, wanted.cache_tokens > 0 ? wanted.cache_tokens : kMaxTokens);
  const CacheType usual = main_encoding(graph) == Encoding::f32 ? CacheType::f32 : CacheType::f16;
  return {.context = wanted.context > 0 ? wanted.context : std::min(longest, kUsualContext),
          .cache_tokens = wanted.cache_tokens,
          .cache = wanted.cache.value_or(usual),
          .recurrent_bytes = graph.recurrent_bytes(),
          .may_shrink = wanted.context == 0 && wanted.cache_tokens == 0,
          .cache_may_shrink = wanted.fit_cache,
          .whole_prompts = graph.blank_filling.has_value(),
          .may_grow_to = wanted.context > 0 ? 0 : longest};
}

MemoryBudget MemoryBudget::of(const WantedCapacity& wanted, std::size_t resident_bytes) {
  const bool given = wanted.max_memory > 0;
  return {.bytes = given ? wanted.max_memory : available_memory() + resident_bytes, .given = given};
}

std::string MemoryBudget::describe() const {
  return given ? fmt::format("max_memory is {} MB", bytes / 1'000'000)
               : fmt::format("only {} MB are available", bytes / 1'000'000);
}

MemoryFit fit_memory(const PlacedBackend& backend, const Graph& graph, Capacity wanted,
                     const MemoryBudget& memory, const CompanionBytes& companions) {
  const Budget budget{backend, graph, companions, memory.bytes};
  if (wanted.cache_may_shrink) wanted.cache_tokens = budget.largest_cache(wanted);
  MemoryFit fit{.capacity = wanted};
  if (budget.fits(wanted)) {
    Budget roomy = budget;
    if (!memory.given && wanted.cache_tokens == 0) {
      roomy.available =
          static_cast<std::size_t>(kShareOfFreeMemory * static_cast<double>(memory.bytes));
    }
    Capacity grown = wanted;
    if (wanted.may_grow_to > wanted.context) {
      grown.context = wanted.may_grow_to;
      grown.context = std::max(wanted.context, roomy.longest_context(grown));
    }
    if (budget.fits(grown)) fit.capacity = grown;
    fit.spare_bytes = memory.bytes - budget.needed(fit.capacity);
    return fit;
  }

  // Either the host is short of memory, or a device that has its own.
  const std::size_t needed = budget.needed(wanted);
  const std::string shortage =
      needed > memory.bytes ? "" : backend.shortage(graph, wanted.compile_options());
  if (const int context = budget.longest_context(wanted); wanted.may_shrink && context > 0) {
    fit.capacity.context = context;
    fit.warning = fmt::format("the context is {} tokens rather than {}, since {}", context,
                              std::max(wanted.context, wanted.may_grow_to),
                              shortage.empty() ? memory.describe() : shortage);
    return fit;
  }
  if (!shortage.empty()) return {.capacity = wanted, .refusal = shortage};
  const MemoryPlan plan = backend.plan(graph, wanted.compile_options());
  fit.refusal = fmt::format(
      "the model needs {} MB of memory ({} for weights, {} for a context of {} tokens and {} "
      "besides), but {}; {}",
      megabytes(needed), megabytes(plan.weights), megabytes(plan.cache), wanted.context,
      megabytes(needed) - megabytes(plan.weights) - megabytes(plan.cache), memory.describe(),
      budget.what_would_fit(wanted));
  return fit;
}

Graph copy_in_type(const Graph& graph, const std::string& low_bit) {
  Graph copy = graph;
  // Handles to one matrix share its name's address.
  std::unordered_map<const std::string*, Weight> fresh;
  for (Node& node : copy.nodes) {
    for_each_weight(node.op, [&](Weight& weight, WeightUse /*use*/) {
      weight = fresh.try_emplace(&weight.name(), weight.name(), weight.source()).first->second;
    });
  }
  choose_encodings(
      copy, {.low_bit = parse_low_bit(low_bit), .disk_embedding = graph.token_table().on_disk()});
  return copy;
}

}  // namespace nybble
