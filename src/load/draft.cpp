#include "load/draft.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "devices/placed_backend.h"
#include "engine/speculation/guesser.h"
#include "load/memory_fit.h"
#include "rounding/calibration/balance.h"
#include "rounding/low_bit.h"

namespace nybble {
namespace {

// A draft model reads a prompt between the steps of running replies.
constexpr int kDraftStepRows = 64;

// Two models of one family may differ in their few added tokens, which costs a guess at most.
void check_same_tokens(const text::Tokenizer& ours, const text::Tokenizer& theirs) {
  const auto count = static_cast<TokenId>(ours.size());
  int different = 0;
  for (TokenId id = 0; id < count; ++id) {
    const bool same =
        ours.is_special(id) || ours.decode({&id, 1}, false) == theirs.decode({&id, 1}, false);
    different += same ? 0 : 1;
  }
  if (different > count / 50) {
    fail(ErrorKind::invalid_argument,
         "{} of the model's {} tokens are others in its vocabulary; choose a smaller model of the "
         "same family",
         different, count);
  }
}

// Empty if the draft can pay.
std::string why_useless(const Graph& draft, const Graph& model, const Device& decode) {
  if (decode.capabilities().row_cost == RowCost::padded) {
    return "an NPU takes as long to check one guess as to read 256 tokens";
  }
  const auto costs = speculation::Costs::of(model, &draft);
  if (speculation::Bet(costs, 1).drafting_pays(speculation::DraftRecord().odds())) return "";
  return fmt::format(
      "it reads {:.0f}% as many bytes for a token as the model in {}, so it could "
      "only slow that down",
      100 * costs.draft, encoding_name(main_encoding(model)));
}

}  // namespace

Draft draft_copy(const Graph& model, int trained_context) {
  Graph copy = copy_in_type(model, "sym_int4");
  for (const auto& group : calibration::find_input_groups(copy)) calibration::balance(group);
  return {.name = "a sym_int4 copy",
          .graph = std::move(copy),
          .is_copy = true,
          .longest_context = trained_context};
}

void check_draft(const Graph& model, const text::Tokenizer* model_tokens, const Graph& draft,
                 const text::Tokenizer* draft_tokens) {
  if (model_tokens != nullptr && draft_tokens != nullptr) {
    check_same_tokens(*model_tokens, *draft_tokens);
  } else if (draft.output_width() != model.output_width()) {
    fail(ErrorKind::invalid_argument,
         "it has {} tokens and the model has {}; choose a smaller model of the same family",
         draft.output_width(), model.output_width());
  }
  if (draft.blank_filling) {
    fail(ErrorKind::unsupported, "its family fills blanks, and cannot follow another's text");
  }
}

CompileOptions DraftPlan::options(const Limits& decoder) const {
  const Capacity capacity =
      choose_capacity(draft.graph, draft.longest_context,
                      {.context = std::min(decoder.context, draft.longest_context),
                       .cache_tokens = decoder.cache_tokens(),
                       .cache = cache});
  CompileOptions own = capacity.compile_options();
  if (!capacity.whole_prompts) own.limits.rows = kDraftStepRows;
  return own;
}

MemoryPlan DraftPlan::memory(const Limits& decoder) const {
  return backend->plan(draft.graph, options(decoder));
}

DraftModel DraftPlan::compile(const Limits& decoder) const {
  // The load's on_warning is gone by then, and the engine's thread runs no caller's code.
  const auto warn = [name = draft.name](std::string_view reason) {
    Reporter().warn(fmt::format("{} no longer guesses ahead, since it failed: {}", name, reason));
  };
  return {.executor = backend->compile(draft.graph, options(decoder)),
          .spec = engine_spec(draft.graph),
          .is_copy = draft.is_copy,
          .on_dropped = warn};
}

std::optional<DraftPlan> plan_draft(const Draft& draft, const Graph& model,
                                    const DeviceRequest& devices, std::optional<CacheType> cache,
                                    const Reporter& reporter) {
  if (const std::string why = why_useless(draft.graph, model, *devices.decode); !why.empty()) {
    reporter.warn(fmt::format("{} is not loaded to guess ahead: {}", draft.name, why));
    return std::nullopt;
  }
  // An exact cache would be wasted on guesses.
  return DraftPlan{.draft = draft,
                   .cache = cache && *cache != CacheType::f32 ? *cache : CacheType::f16,
                   .backend = std::make_shared<PlacedBackend>(DeviceRequest::on_cpu(devices.pool),
                                                              "", reporter)};
}

}  // namespace nybble
