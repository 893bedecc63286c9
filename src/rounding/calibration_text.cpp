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
#include "rounding/calibration/calibrate.h"
#include "rounding/calibration/input_groups.h"

namespace nybble {
namespace {

constexpr int kCalibrationTokens = 8192;
constexpr int kWindowTokens = 512;
constexpr int kFewestTokens = 64;
constexpr int kSampleTokens = 256;
constexpr int kSampledTogether = 8;  // more would be no faster, and need a larger cache

// Where the model's own texts start, so that they cover what it is asked to write.
constexpr auto kOpenings = std::to_array<std::string_view>(
    {"The", "def ", "It was", "Question:", "#include <", "In this paper, we", "\"Why", "# ",
     "According to", "function ", "Chapter 1\n\n", "Let x", "I", "/*\n *", "How to", "今天"});

// Up to kCalibrationTokens tokens, in windows that are spread evenly over the text.
calibration::Sequences windows_of_text(const CalibrationSubject& model, std::string_view text) {
  const std::vector<TokenId> tokens = model.tokenizer->encode(text, /*add_special=*/false);
  if (tokens.size() < kFewestTokens) {
    fail(ErrorKind::invalid_argument,
         "the calibration text has {} tokens, and needs at least {}; {} are best, or give none and "
         "the model writes its own",
         tokens.size(), kFewestTokens, kCalibrationTokens);
  }
  if (const TokenId largest = std::ranges::max(tokens);
      largest >= model.graph.token_table().rows()) {
    fail(ErrorKind::invalid_argument, "the calibration text has token {}, which the model lacks",
         largest);
  }
  const std::vector<TokenId> start = model.tokenizer->encode("", /*add_special=*/true);
  const auto room = std::min(kWindowTokens, model.trained_context) - std::ssize(start);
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

std::vector<TokenId> opening(const text::Tokenizer* tokenizer, int index, int vocabulary,
                             int longest) {
  std::vector<TokenId> tokens;
  if (tokenizer != nullptr) {
    tokens = tokenizer->encode(kOpenings[index % kOpenings.size()], /*add_special=*/true);
  }
  std::erase_if(tokens, [&](TokenId token) { return token >= vocabulary; });
  if (std::ssize(tokens) > longest) tokens.resize(longest);
  if (tokens.empty()) tokens.push_back((index + 1) * 97 % vocabulary);
  return tokens;
}

calibration::Sequences sample(const CalibrationSubject& model, const Reporter& reporter) {
  const Graph& graph = model.graph;
  const int length = std::min(kSampleTokens, model.trained_context);
  const Limits limits = engine_limits(length, kSampledTogether * round_up(length, kPageTokens),
                                      graph.recurrent_bytes());
  Progress progress{.stage = Progress::Stage::sample, .total = kCalibrationTokens};
  reporter.report(progress);
  EngineSpec spec = engine_spec(graph);
  spec.emitted_tokens = std::min(spec.emitted_tokens, spec.embedding_rows);
  if (model.tokenizer != nullptr) {
    spec.emitted_tokens =
        static_cast<int>(std::min<std::size_t>(spec.emitted_tokens, model.tokenizer->size()));
  }
  Engine engine(make_cpu_backend(model.pool, preferred_isa())->compile(graph, {limits}), spec);

  calibration::Sequences sequences;
  while (progress.done + std::uint64_t{kSampledTogether} * length <= progress.total) {
    std::vector<Stream> streams;
    for (int i = 0; i < kSampledTogether; ++i) {
      const int index = static_cast<int>(sequences.size());
      const auto& prompt = sequences.emplace_back(
          opening(model.tokenizer, index, spec.embedding_rows, std::max(1, length / 2)));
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
      reporter.report(progress);
    }
  }
  return sequences;
}

calibration::Sequences own_text(const CalibrationSubject& model, const Reporter& reporter) {
  // Plainly rounded to under 4 bits, a model writes little that is like its own text.
  std::vector<std::pair<Weight, Encoding>> planned;
  for (const Weight& weight : model.graph.weights()) {
    planned.emplace_back(weight, weight.encoding());
    if (calibration::will_be_rounded(weight) && code_bits(weight.encoding().codes) < 4) {
      weight.set_encoding(Encoding::sym_int4);
    }
  }
  calibration::Sequences sequences = sample(model, reporter);
  for (const auto& [weight, encoding] : planned) {
    weight.unpack();
    weight.set_encoding(encoding);
  }
  return sequences;
}

}  // namespace

std::size_t calibration_bytes(const Graph& graph) {
  return graph.weight_bytes() + calibration::working_bytes(graph, kCalibrationTokens);
}

void calibrate(const CalibrationSubject& model, std::string_view text, const Reporter& reporter) {
  calibration::calibrate(
      model.graph, text.empty() ? own_text(model, reporter) : windows_of_text(model, text),
      model.pool, [&](std::size_t done, std::size_t total) {
        reporter.report({.stage = Progress::Stage::calibrate, .done = done, .total = total});
      });
}

}  // namespace nybble
