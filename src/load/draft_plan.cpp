#include "load/draft_plan.h"

#include <algorithm>
#include <chrono>
#include <unordered_map>
#include <utility>
#include <variant>

#include "base/error.h"
#include "engine/speculation/guesser.h"
#include "load/load_plan.h"
#include "load/memory_fit.h"
#include "options/callbacks.h"
#include "rounding/calibration/balance.h"
#include "rounding/low_bit.h"

namespace nybble {
namespace {

// A draft model reads a prompt between the steps of running replies.
constexpr int kDraftStepRows = 64;

// The same graph with handles of its own, so that they can take another encoding.
Graph with_fresh_weights(const Graph& original) {
  Graph graph = original;
  // Handles to one matrix share its name's address.
  std::unordered_map<const std::string*, Weight> fresh;
  const auto replace = [&](Weight& weight) {
    weight = fresh.try_emplace(&weight.name(), weight.name(), weight.source()).first->second;
  };
  for (Node& node : graph.nodes) {
    if (auto* embed = std::get_if<Embed>(&node.op)) replace(embed->table);
    if (auto* linear = std::get_if<Linear>(&node.op)) replace(linear->weight);
    if (auto* mixture = std::get_if<Experts>(&node.op)) {
      for (Expert& expert : mixture->experts) {
        for (Weight* weight : {&expert.gate, &expert.up, &expert.down}) replace(*weight);
      }
    }
  }
  return graph;
}

DraftPlan plan_copy(const LoadPlan& plan, const LoadOptions& options) {
  Graph copy = with_fresh_weights(plan.network.decoder);
  choose_encodings(copy, {.low_bit = "sym_int4", .disk_embedding = options.disk_embedding});
  for (const auto& group : calibration::find_input_groups(copy)) calibration::balance(group);
  return {.name = "a sym_int4 copy",
          .graph = std::move(copy),
          .is_copy = true,
          .longest_context = plan.network.trained_context};
}

// Two models of one family may differ in their few added tokens, which costs a guess at most.
void check_same_tokens(const LoadPlan& plan, const LoadPlan& draft) {
  const auto ours = OptionalTokenizer::load(plan.info.folder, {}).state;
  const auto theirs = OptionalTokenizer::load(draft.info.folder, {}).state;
  if (!ours || !theirs) {
    const int rows = plan.network.decoder.output_width();
    if (draft.info.vocabulary == rows) return;
    fail(ErrorKind::invalid_argument,
         "it has {} tokens and the model has {}; choose a smaller model of the same family",
         draft.info.vocabulary, rows);
  }
  const auto count = static_cast<TokenId>(ours->vocabulary.size());
  int different = 0;
  for (TokenId id = 0; id < count; ++id) {
    const bool same =
        ours->vocabulary.is_special(id) ||
        ours->vocabulary.decode({&id, 1}, false) == theirs->vocabulary.decode({&id, 1}, false);
    different += same ? 0 : 1;
  }
  if (different > count / 50) {
    fail(ErrorKind::invalid_argument,
         "{} of the model's {} tokens are others in its vocabulary; choose a smaller model of the "
         "same family",
         different, count);
  }
}

DraftPlan plan_other_model(LoadPlan& plan, const LoadOptions& options) {
  try {
    const auto before = std::chrono::steady_clock::now();
    const auto pass_on = [&](std::string_view message) {
      warn(options, fmt::format("for the draft model, {}", message));
    };
    LoadPlan draft = plan_load(
        options.draft,
        {.device = "cpu", .threads = 1, .on_progress = options.on_progress, .on_warning = pass_on},
        Use::generate);
    plan.started += draft.started - before;  // its download
    check_same_tokens(plan, draft);
    if (draft.network.decoder.blank_filling) {
      fail(ErrorKind::unsupported, "its family fills blanks, and cannot follow another's text");
    }
    return {.name = options.draft,
            .graph = std::move(draft.network.decoder),
            .longest_context = draft.network.trained_context};
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    fail(error.kind(), "the draft model {} cannot be used: {}", options.draft, error.what());
  }
}

// Empty if the draft can pay.
std::string why_useless(const LoadPlan& plan, const DraftPlan& draft) {
  if (plan.device.decode.starts_with("npu")) {
    return "an NPU takes as long to check one guess as to read 256 tokens";
  }
  const auto costs = speculation::Costs::of(plan.network.decoder, &draft.graph);
  if (speculation::Bet(costs, 1).drafting_pays(speculation::DraftRecord().odds())) return "";
  return fmt::format(
      "it reads {:.0f}% as many bytes for a token as the model in {}, so it could "
      "only slow that down",
      100 * costs.draft, encoding_name(main_encoding(plan.network.decoder)));
}

}  // namespace

CompileOptions DraftPlan::options(const Limits& decoder) const {
  const LoadOptions wanted{.kv_cache = kv_cache,
                           .context = std::min(decoder.context, longest_context),
                           .cache_tokens = decoder.pages * kPageTokens};
  const Capacity capacity = choose_capacity(graph, longest_context, wanted);
  CompileOptions own = capacity.compile_options();
  if (!capacity.whole_prompts) own.limits.rows = kDraftStepRows;
  return own;
}

DraftModel DraftPlan::compile(const Limits& decoder) const {
  return {
      .executor = backend->compile(graph, options(decoder)),
      .spec = engine_spec(graph),
      .is_copy = is_copy,
      // on_warning is only for the load, and the engine's thread runs no caller's code.
      .on_dropped = [name = name](std::string_view reason) {
        print_warning(fmt::format("{} no longer guesses ahead, since it failed: {}", name, reason));
      }};
}

std::optional<DraftPlan> plan_draft(LoadPlan& plan, const LoadOptions& options) {
  if (options.draft.empty() && !options.speculative) return std::nullopt;
  if (!options.draft.empty() && options.speculative) {
    fail(ErrorKind::invalid_argument,
         "draft and speculative each give a model to guess ahead; leave out one of the two");
  }
  DraftPlan draft =
      options.speculative ? plan_copy(plan, options) : plan_other_model(plan, options);
  if (const std::string reason = why_useless(plan, draft); !reason.empty()) {
    warn(options, fmt::format("{} is not loaded to guess ahead: {}", draft.name, reason));
    return std::nullopt;
  }
  // An exact cache would be wasted on guesses.
  draft.kv_cache =
      options.kv_cache == "f32" || options.kv_cache == "auto" ? "f16" : options.kv_cache;
  draft.backend = std::make_shared<PlacedBackend>(
      DeviceRequest{.prefill = "cpu", .decode = "cpu", .pool = plan.device.pool}, "", options);
  if (!plan.device.candidates.empty()) {
    plan.device.candidates.clear();
    plan.device.reason = "a draft model's gain is known only on the CPU";
  }
  return draft;
}

}  // namespace nybble
