#pragma once

#include <optional>

#include "load/load_plan.h"
#include "rounding/calibration/stepper.h"

namespace nybble {

// A quick estimate of what quantizing a model costs, on a few hundred built-in tokens. It holds one
// matrix at a time.
class DivergenceProbe {
 public:
  // Runs the weights as their files have them, so it comes before any calibration.
  DivergenceProbe(const LoadPlan& plan, const OptionalTokenizer& tokenizer,
                  const LoadOptions& options);

  // KL(those || the weights in their encodings) in nats per token. Empty for an encoder, without a
  // tokenizer, and if the options skip it.
  std::optional<double> measure() const;

 private:
  calibration::Matrix logits(int pass) const;

  const LoadPlan& plan_;
  const LoadOptions& options_;
  calibration::Sequences sequences_;
  calibration::Matrix original_;  // has no rows if nothing is rounded
};

}  // namespace nybble
