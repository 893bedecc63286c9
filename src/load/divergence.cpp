#include "load/divergence.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "load/distribution.h"

namespace nybble {
namespace {

constexpr auto kTexts = std::to_array<std::string_view>(
    {"The ferry was late again, and Marta had read every notice in the waiting room twice. \"They "
     "say the wind will drop by evening,\" the old man beside her offered, though nobody had asked "
     "him. She thanked him and went outside, where the gulls stood in a row along the sea wall. "
     "Her sister would be at the other side by now, with the engine running and a list of "
     "complaints.",
     "A glacier forms where more snow falls in winter than melts in summer. Over many years the "
     "lower layers are pressed into ice, which begins to flow under its own weight. Rocks frozen "
     "into its base grind the valley floor, so a valley that once held a glacier is wide and flat "
     "at the bottom. If the ice moves 40 metres a year, it needs 250 years to travel 10 "
     "kilometres.",
     "def merge_intervals(intervals):\n"
     "    \"\"\"Return the sorted intervals, with overlapping ones joined.\"\"\"\n"
     "    merged = []\n"
     "    for start, end in sorted(intervals):\n"
     "        if merged and start <= merged[-1][1]:\n"
     "            merged[-1][1] = max(merged[-1][1], end)\n"
     "        else:\n"
     "            merged.append([start, end])\n"
     "    return merged\n"});

calibration::Sequences probe_sequences(const models::Network& network,
                                       const text::Tokenizer& tokenizer) {
  constexpr int kMostTokens = 128;
  const int longest = std::min(kMostTokens, network.trained_context);
  const int vocabulary = network.decoder.token_table().rows();
  calibration::Sequences sequences;
  for (const std::string_view text : kTexts) {
    std::vector<TokenId> tokens = tokenizer.encode(text, /*add_special=*/true);
    std::erase_if(tokens, [&](TokenId token) { return token >= vocabulary; });
    if (std::ssize(tokens) > longest) tokens.resize(longest);
    if (!tokens.empty()) sequences.push_back(std::move(tokens));
  }
  return sequences;
}

}  // namespace

DivergenceProbe::DivergenceProbe(const models::Network& network, const text::Tokenizer& tokenizer,
                                 std::shared_ptr<ThreadPool> pool, const Reporter& reporter)
    : graph_(network.decoder),
      pool_(std::move(pool)),
      reporter_(reporter),
      sequences_(probe_sequences(network, tokenizer)) {
  if (sequences_.empty()) return;

  std::vector<std::pair<Weight, Encoding>> changed;
  for (const Weight& weight : network.decoder.weights()) {
    const Encoding exact = weight.source()->encoding();
    if (weight.encoding() == exact || weight.encoding() == Encoding::f32) continue;
    changed.emplace_back(weight, weight.encoding());
    weight.set_encoding(exact);
  }
  if (!changed.empty()) original_ = logits(0);
  for (const auto& [weight, encoding] : changed) weight.set_encoding(encoding);
}

std::optional<double> DivergenceProbe::measure() const {
  if (sequences_.empty()) return std::nullopt;
  if (original_.rows == 0) return 0;
  const calibration::Matrix rounded = logits(1);
  double sum = 0;
  for (int row = 0; row < rounded.rows; ++row) {
    sum += Distribution(original_[row]).divergence(Distribution(rounded[row]));
  }
  return std::max(0.0, sum / rounded.rows);
}

calibration::Matrix DivergenceProbe::logits(int pass) const {
  const std::size_t nodes = graph_.nodes.size();
  calibration::Stepper stepper(graph_, sequences_, pool_);
  for (std::size_t done = 1; done <= nodes; ++done) {
    stepper.run_to(static_cast<ValueId>(done));
    reporter_.report(
        {.stage = Progress::Stage::measure, .done = pass * nodes + done, .total = 2 * nodes});
  }
  return std::move(stepper).output();
}

}  // namespace nybble
