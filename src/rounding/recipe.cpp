#include "rounding/recipe.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/paths.h"
#include "load/memory_fit.h"
#include "options/callbacks.h"
#include "rounding/calibration/balance.h"
#include "rounding/calibration/calibrate.h"
#include "rounding/calibration/extra_bits.h"
#include "rounding/calibration/imatrix.h"
#include "rounding/calibration_text.h"
#include "rounding/low_bit_names.h"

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

void apply_importance(const std::vector<InputGroup>& groups, const LoadOptions& options) {
  const calibration::ImportanceMatrix file(options.imatrix);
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
    if (is_automatic(options.low_bit)) {
      calibration::balance(group, std::move(squares));
      continue;
    }
    for (const calibration::Reader& reader : group.readers) reader.weight.set_importance(squares);
  }
  if (covered == 0) {
    fail(ErrorKind::invalid_argument,
         "the importance matrix {} has nothing for this model's matrices; it was made for another",
         options.imatrix.string());
  }
  if (missing.empty()) return;
  warn(options, fmt::format("the importance matrix {} lacks {} of the {} inputs, such as that of "
                            "{}; their matrices are quantized without it",
                            options.imatrix.string(), missing.size(), covered + missing.size(),
                            missing.front()));
}

}  // namespace

void check_recipe_options(const LoadOptions& options) {
  if (!options.calibrate && !options.calibration_text.empty()) {
    fail(ErrorKind::invalid_argument, "calibration_text is only read with calibrate; set that too");
  }
  if (options.calibrate && !options.imatrix.empty()) {
    fail(ErrorKind::invalid_argument,
         "calibrate measures all that an imatrix holds, and more; give only one of them");
  }
}

void plan_rounding(const LoadPlan& plan, const LoadOptions& options) {
  const Graph& graph = plan.network.decoder;
  const bool informed = options.calibrate || !options.imatrix.empty();
  const bool automatic = is_automatic(options.low_bit);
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
         options.calibrate ? "calibrate" : "imatrix", options.low_bit);
  }
  // An NPU takes no transforms. Without them it can run the very codes that are saved.
  const bool plain = options.low_bit == kFourBits && plan.device.decode.starts_with("npu");
  if (automatic && !plain) {
    for (const InputGroup& group : groups) calibration::balance(group);
    if (options.calibrate) calibration::spend_extra_bits(groups, calibrated_extra_bits(groups));
  }
  if (!options.imatrix.empty()) apply_importance(groups, options);
}

void calibrate(const LoadPlan& plan, const OptionalTokenizer& tokenizer,
               const LoadOptions& options) {
  const Graph& graph = plan.network.decoder;
  const std::size_t needed =
      graph.weight_bytes() + calibration::working_bytes(graph, kCalibrationTokens);
  if (const MemoryBudget budget = MemoryBudget::of(options); needed > budget.bytes) {
    fail(ErrorKind::out_of_memory,
         "calibrating this model needs {} MB of memory, but {}; give it more, or do without "
         "calibrate",
         needed / 1'000'000, budget.describe());
  }
  calibration::calibrate(
      graph, calibration_sequences(plan, tokenizer, options), plan.device.pool,
      [&](std::size_t done, std::size_t total) {
        report(options, {.stage = Progress::Stage::calibrate, .done = done, .total = total});
      });
}

std::string recipe_identity(const LoadOptions& options) {
  std::string identity = " " + options.low_bit;
  if (options.calibrate) {
    identity += fmt::format(" calibrated {}", std::hash<std::string>()(options.calibration_text));
  }
  if (std::error_code ignored; !options.imatrix.empty()) {
    identity += fmt::format(
        " {}@{}", real_path(options.imatrix, ignored).string(),
        std::filesystem::last_write_time(options.imatrix, ignored).time_since_epoch().count());
  }
  return identity;
}

}  // namespace nybble
