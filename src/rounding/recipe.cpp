#include "rounding/recipe.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "rounding/calibration/balance.h"
#include "rounding/calibration/extra_bits.h"
#include "rounding/calibration/imatrix.h"
#include "rounding/lora.h"
#include "rounding/low_bit.h"

namespace nybble {
namespace {

using calibration::InputGroup;

// What calibration adds to the 4.5 bits of the layers. A quarter stays below the 4.8 of a Q4_K_M
// file. Small models lose the most, so there are also 4 MB that a large one does not notice.
double calibrated_extra_bits(const std::vector<InputGroup>& groups) {
  constexpr double kAllowanceBits = 8 * 4e6;
  double weights = 1;
  for (const InputGroup& group : groups) {
    if (group.role == calibration::Role::head) continue;
    for (const calibration::Reader& reader : group.readers) {
      weights += 1.0 * reader.weight.rows() * reader.weight.columns();
    }
  }
  return 0.25 + std::min(0.5, kAllowanceBits / weights);
}

void apply_importance(const std::vector<InputGroup>& groups, const WeightSettings& settings,
                      const Reporter& reporter) {
  const calibration::ImportanceMatrix file(settings.imatrix);
  std::size_t covered = 0;
  std::vector<std::string> missing;
  for (const InputGroup& group : groups) {
    std::vector<float> squares = file.input_squares(group);
    if (squares.empty()) {
      // llama-imatrix leaves the head out unless it is told otherwise.
      if (group.role != calibration::Role::head) missing.push_back(group.readers[0].weight.name());
      continue;
    }
    ++covered;
    if (settings.low_bit.automatic()) {
      calibration::balance(group, std::move(squares));
      continue;
    }
    for (const calibration::Reader& reader : group.readers) reader.weight.set_importance(squares);
  }
  if (covered == 0) {
    fail(ErrorKind::invalid_argument,
         "the importance matrix {} has nothing for this model's matrices; it was made for another",
         settings.imatrix.string());
  }
  if (missing.empty()) return;
  reporter.warn(fmt::format(
      "the importance matrix {} lacks {} of the {} inputs, such as that of "
      "{}; their matrices are quantized without it",
      settings.imatrix.string(), missing.size(), covered + missing.size(), missing.front()));
}

// Gives the matrices the transforms of `auto`, or the importance of their columns.
void plan_inputs(const Graph& graph, bool takes_transforms, const WeightSettings& settings,
                 const Reporter& reporter) {
  const bool informed = settings.calibrate || !settings.imatrix.empty();
  const bool automatic = settings.low_bit.automatic();
  if (!informed && !automatic) return;

  const std::vector<InputGroup> groups = calibration::find_input_groups(graph);
  // A GPTQ or AWQ folder has only its head left in floats.
  const auto is_head = [](const InputGroup& group) {
    return group.role == calibration::Role::head;
  };
  if (informed && std::ranges::all_of(groups, is_head)) {
    fail(ErrorKind::invalid_argument,
         "{} has nothing to do: it guides the rounding to integer types, and with the low-bit type "
         "{} no layer of this model is rounded to one; start from the model's float weights",
         settings.calibrate ? "calibrate" : "imatrix", settings.low_bit.name);
  }
  // A device that takes no transforms can run the codes of `4bit` as they are, if they have none.
  const bool plain = settings.low_bit.recipe == Recipe::four_bits && !takes_transforms;
  if (automatic && !plain) {
    for (const InputGroup& group : groups) calibration::balance(group);
    if (settings.calibrate) calibration::spend_extra_bits(groups, calibrated_extra_bits(groups));
  }
  if (!settings.imatrix.empty()) apply_importance(groups, settings, reporter);
}

void warn_of_requantizing(const Graph& graph, const Reporter& reporter) {
  std::optional<Encoding> coarsest;
  Encoding target;
  for (const Weight& weight : graph.weights()) {
    const std::optional<Encoding> stored = weight.stored_encoding();
    if (!stored || *stored == weight.encoding()) continue;
    if (coarsest && bits_per_weight(*stored) >= bits_per_weight(*coarsest)) continue;
    coarsest = stored;
    target = weight.encoding();
  }
  if (!coarsest) return;
  reporter.warn(
      fmt::format("this model was saved with matrices in {}; requantizing them to {} keeps any "
                  "earlier rounding, so the original model may give better results",
                  encoding_name(*coarsest), encoding_name(target)));
}

}  // namespace

void plan_rounding(Graph& graph, Checkpoint& checkpoint, const RoundingTarget& target,
                   WeightSettings settings, const Reporter& reporter) {
  check_keep_float(graph, target.tower_weights, settings, reporter);
  // Encoders are small and lose much in 4 bits, so `auto` means sym_int8 for one in floats.
  const auto is_stored = [](const Weight& weight) { return weight.stored_encoding().has_value(); };
  if (target.is_encoder && settings.low_bit.recipe == Recipe::automatic &&
      std::ranges::none_of(graph.weights(), is_stored)) {
    settings.low_bit = parse_low_bit("sym_int8");
  }
  choose_encodings(graph, settings, reporter);
  plan_inputs(graph, target.takes_transforms, settings, reporter);
  warn_of_requantizing(graph, reporter);
  add_low_rank_products(graph, checkpoint, reporter);
}

}  // namespace nybble
