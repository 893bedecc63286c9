#include "load/memory_fit.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "base/checked.h"
#include "base/machine.h"
#include "base/memory_margins.h"
#include "engine/engine.h"
#include "graph/cache_type.h"
#include "options/callbacks.h"
#include "rounding/low_bit.h"

namespace nybble {
namespace {

// A default context is at least this long, or there is a warning. It is longer only on the CPU,
// where a page costs nothing until it is used.
constexpr int kUsualContext = 8192;
constexpr int kMaxTokens = 1 << 24;
constexpr int kLeastUsefulContext = 512;

std::size_t megabytes(std::size_t bytes) { return divide_up<std::size_t>(bytes, 1'000'000); }

void check_tokens(std::string_view setting, int tokens) {
  if (tokens < 0 || tokens > kMaxTokens) {
    fail(ErrorKind::invalid_argument, "{} is {}, but must be from 1 to {}, or 0 for the default",
         setting, tokens, kMaxTokens);
  }
}

struct Budget {
  const Backend& backend;
  const Graph& graph;
  const CompanionBytes& companions;
  std::size_t available;

  std::size_t needed(const Capacity& capacity) const {
    const CompileOptions options = capacity.compile_options();
    return backend.plan(graph, options).total() + (companions ? companions(options) : 0) +
           kUnplannedBytes;
  }

  // The longest context up to wanted's that fits with a cache of its own size; 0 if no useful one.
  int longest_context(const Capacity& wanted) const {
    const auto fits = [&](int context) {
      Capacity shorter = wanted;
      shorter.context = context;
      shorter.cache_tokens = 0;
      return needed(shorter) <= available;
    };
    if (fits(wanted.context)) return wanted.context;
    int low = 0;  // in pages: `low` fit, and `high` do not
    int high = divide_up(wanted.context, kPageTokens);
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      (fits(middle * kPageTokens) ? low : high) = middle;
    }
    return low * kPageTokens >= kLeastUsefulContext ? low * kPageTokens : 0;
  }

  std::string smaller_type(Capacity wanted) const {
    const std::vector<Weight> weights = graph.weights();
    std::vector<Encoding> chosen;
    for (const Weight& weight : weights) chosen.push_back(weight.encoding());

    const bool halves = wanted.cache == CacheType::f32;
    if (halves) wanted.cache = CacheType::f16;
    std::string advice;
    for (const Encoding encoding : {Encoding::sym_int8, Encoding::sym_int4}) {
      choose_encodings(graph, {.low_bit = encoding_name(encoding)});
      const int context = longest_context(wanted);
      if (context == 0) continue;
      advice = fmt::format("the low-bit type {}{} and a context of {} would fit",
                           encoding_name(encoding), halves ? ", an f16 cache" : "", context);
      if (context == wanted.context) break;
    }
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i].set_encoding(chosen[i]);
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

CompileOptions for_accelerator(CompileOptions cpu) {
  Limits& limits = cpu.limits;
  const int contexts = divide_up(limits.pages, divide_up(limits.context, kPageTokens));
  limits.context = std::min(limits.context, kUsualContext);
  limits.pages = std::min(limits.pages, contexts * divide_up(limits.context, kPageTokens));
  return cpu;
}

void check_capacity_options(const LoadOptions& options) {
  check_tokens("context", options.context);
  check_tokens("cache_tokens", options.cache_tokens);
  if (options.cache_tokens > 0 && options.cache_tokens < options.context) {
    fail(ErrorKind::invalid_argument, "cache_tokens is {}, but must be at least the context, {}",
         options.cache_tokens, options.context);
  }
  if (options.kv_cache != "auto") parse_cache_type(options.kv_cache);
}

void check_context(const Graph& graph, int trained_context, const LoadOptions& options) {
  if (options.context > trained_context && position_table(graph) != nullptr) {
    fail(ErrorKind::invalid_argument,
         "a context of {} tokens is beyond the {} positions that this model has; ask for at most "
         "that many",
         options.context, trained_context);
  }
  if (options.context > trained_context) {
    warn(options, fmt::format("a context of {} tokens is beyond the {} that this model was trained "
                              "for; its output gets worse past those",
                              options.context, trained_context));
  }
}

Capacity choose_capacity(const Graph& graph, int trained_context, const LoadOptions& options) {
  check_context(graph, trained_context, options);
  const int longest =
      std::min(trained_context, options.cache_tokens > 0 ? options.cache_tokens : kMaxTokens);
  const CacheType usual = main_encoding(graph) == Encoding::f32 ? CacheType::f32 : CacheType::f16;
  return {.context = options.context > 0 ? options.context : std::min(longest, kUsualContext),
          .cache_tokens = options.cache_tokens,
          .cache = options.kv_cache == "auto" ? usual : parse_cache_type(options.kv_cache),
          .recurrent_bytes = graph.recurrent_bytes(),
          .may_shrink = options.context == 0 && options.cache_tokens == 0,
          .whole_prompts = graph.blank_filling.has_value(),
          .may_grow_to = options.context > 0 ? 0 : longest};
}

MemoryBudget MemoryBudget::of(const LoadOptions& options) {
  const bool given = options.max_memory > 0;
  return {.bytes = given ? options.max_memory : available_memory(), .given = given};
}

std::string MemoryBudget::describe() const {
  return given ? fmt::format("max_memory is {} MB", bytes / 1'000'000)
               : fmt::format("only {} MB are available", bytes / 1'000'000);
}

MemoryFit fit_memory(const Backend& backend, const Graph& graph, const Capacity& wanted,
                     const MemoryBudget& memory, const CompanionBytes& companions) {
  const Budget budget{backend, graph, companions, memory.bytes};
  const std::size_t needed = budget.needed(wanted);
  MemoryFit fit{.capacity = wanted};
  if (needed <= memory.bytes) {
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
    if (budget.needed(grown) <= memory.bytes) fit.capacity = grown;
    fit.spare_bytes = memory.bytes - budget.needed(fit.capacity);
    return fit;
  }

  if (const int context = budget.longest_context(wanted); wanted.may_shrink && context > 0) {
    fit.capacity.context = context;
    fit.warning = fmt::format("the context is {} tokens rather than {}, since {}", context,
                              std::max(wanted.context, wanted.may_grow_to), memory.describe());
    return fit;
  }
  const MemoryPlan plan = backend.plan(graph, wanted.compile_options());
  fit.refusal = fmt::format(
      "the model needs {} MB of memory ({} for weights, {} for a context of {} tokens and {} "
      "besides), but {}; {}",
      megabytes(needed), megabytes(plan.weights), megabytes(plan.cache), wanted.context,
      megabytes(needed) - megabytes(plan.weights) - megabytes(plan.cache), memory.describe(),
      budget.what_would_fit(wanted));
  return fit;
}

}  // namespace nybble
