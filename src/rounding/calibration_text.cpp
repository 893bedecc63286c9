#include "rounding/calibration_text.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <iterator>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "base/checked.h"
#include "base/error.h"
#include "engine/engine.h"
#include "options/callbacks.h"
#include "rounding/calibration/input_groups.h"

namespace nybble {
namespace {

constexpr int kWindowTokens = 512;
constexpr int kFewestTokens = 64;
constexpr int kSampleTokens = 256;
constexpr int kSampledTogether = 8;  // more would be no faster, and need a larger cache

// Where the model's own texts start, so that they cover what it is asked to write.
constexpr auto kOpenings = std::to_array<std::string_view>(
    {"The", "def ", "It was", "Question:", "#include <", "In this paper, we", "\"Why", "# ",
     "According to", "function ", "Chapter 1\n\n", "Let x", "I", "/*\n *", "How to", "今天"});

calibration::Sequences windows_of_text(const LoadPlan& plan, const OptionalTokenizer& optional,
                                       const LoadOptions& options) {
  if (!optional.tokenizer) throw Error(optional.absence_kind, optional.absence);
  const std::vector<TokenId> tokens = optional.tokenizer->encode(options.calibration_text, false);
  if (tokens.size() < kFewestTokens) {
    fail(ErrorKind::invalid_argument,
         "the calibration text has {} tokens, and needs at least {}; {} are best, or give none and "
         "the model writes its own",
         tokens.size(), kFewestTokens, kCalibrationTokens);
  }
  if (const TokenId largest = std::ranges::max(tokens);
      largest >= plan.network.decoder.token_table().rows()) {
    fail(ErrorKind::invalid_argument, "the calibration text has token {}, which the model lacks",
         largest);
  }
  const std::vector<TokenId> start = optional.tokenizer->encode("");
  const auto room = std::min(kWindowTokens, plan.network.trained_context) - std::ssize(start);
  const std::size_t length = std::max<std::ptrdiff_t>(1, room);
  const std::size_t windows = divide_up(tokens.size(), length);
  const std::size_t taken = std::min(windows, kCalibrationTokens / (length + start.size()));
  calibration::Sequences sequences(taken, start);
  for (std::size_t i = 0; i < taken; ++i) {
    const auto rest = std::span(tokens).subspan(i * windows / taken * length);
    std::ranges::copy(rest.first(std::min(length, rest.size())), std::back_inserter(sequences[i]));
  }
  return sequences;
}

std::vector<TokenId> opening(const OptionalTokenizer& optional, int index, int vocabulary,
                             int longest) {
  std::vector<TokenId> tokens;
  if (optional.tokenizer) tokens = optional.tokenizer->encode(kOpenings[index % kOpenings.size()]);
  std::erase_if(tokens, [&](TokenId token) { return token >= vocabulary; });
  if (std::ssize(tokens) > longest) tokens.resize(longest);
  if (tokens.empty()) tokens.push_back((index + 1) * 97 % vocabulary);
  return tokens;
}

calibration::Sequences sample(const LoadPlan& plan, const OptionalTokenizer& tokenizer,
                              const LoadOptions& options) {
  const Graph& graph = plan.network.decoder;
  const int length = std::min(kSampleTokens, plan.network.trained_context);
  const Limits limits = engine_limits(length, kSampledTogether * round_up(length, kPageTokens),
                                      graph.recurrent_bytes());
  Progress progress{.stage = Progress::Stage::sample, .total = kCalibrationTokens};
  report(options, progress);
  EngineSpec spec = engine_spec(graph);
  spec.emitted_tokens = std::min(spec.emitted_tokens, spec.embedding_rows);
  if (tokenizer.state) {
    spec.emitted_tokens = static_cast<int>(
        std::min<std::size_t>(spec.emitted_tokens, tokenizer.state->vocabulary.size()));
  }
  Engine engine(make_cpu_backend(plan.device.pool, preferred_isa())->compile(graph, {limits}),
                spec);

  calibration::Sequences sequences;
  while (progress.done + std::uint64_t{kSampledTogether} * length <= progress.total) {
    std::vector<Stream> streams;
    for (int i = 0; i < kSampledTogether; ++i) {
      const int index = static_cast<int>(sequences.size());
      const auto& prompt = sequences.emplace_back(
          opening(tokenizer, index, spec.embedding_rows, std::max(1, length / 2)));
      progress.done += prompt.size();
      streams.push_back(engine.submit({.prompt = prompt,
                                       .max_tokens = length - static_cast<int>(prompt.size()),
                                       .sampling = {.temperature = 1, .seed = index + 1},
                                       .reuse_prefix = false}));
    }
    // In turns, so that the progress moves evenly.
    for (int turn = 0; turn < length; ++turn) {
      for (int i = 0; i < kSampledTogether; ++i) {
        const std::optional<Event> event = streams[i].next();
        if (!event || event->kind != Event::Kind::token) continue;
        sequences.end()[i - kSampledTogether].push_back(event->token);
        ++progress.done;
      }
      report(options, progress);
    }
  }
  return sequences;
}

}  // namespace

calibration::Sequences calibration_sequences(const LoadPlan& plan,
                                             const OptionalTokenizer& tokenizer,
                                             const LoadOptions& options) {
  if (!options.calibration_text.empty()) return windows_of_text(plan, tokenizer, options);

  // Plainly rounded to under 4 bits, a model writes little that is like its own text.
  std::vector<std::pair<Weight, Encoding>> planned;
  for (const Weight& weight : plan.network.decoder.weights()) {
    planned.emplace_back(weight, weight.encoding());
    if (calibration::will_be_rounded(weight) && code_bits(weight.encoding().codes) < 4) {
      weight.set_encoding(Encoding::sym_int4);
    }
  }
  calibration::Sequences sequences = sample(plan, tokenizer, options);
  for (const auto& [weight, encoding] : planned) {
    weight.unpack();
    weight.set_encoding(encoding);
  }
  return sequences;
}

}  // namespace nybble
