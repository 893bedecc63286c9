#pragma once

#include <memory>
#include <optional>

#include "models/network.h"
#include "options/reporter.h"
#include "rounding/calibration/stepper.h"
#include "tokenizer/tokenizer.h"

namespace nybble {

// A quick estimate of what quantizing a model costs, on a few hundred built-in tokens. It holds one
// matrix at a time.
class DivergenceProbe {
 public:
  // Runs the weights as their files have them, so it comes before any calibration.
  DivergenceProbe(const models::Network& network, const text::Tokenizer& tokenizer,
                  std::shared_ptr<ThreadPool> pool, const Reporter& reporter);

  // KL(those || the weights in their encodings) in nats per token. Empty if the model has
  // none of the built-in tokens.
  std::optional<double> measure() const;

 private:
  calibration::Matrix logits(int pass) const;

  const Graph& graph_;
  std::shared_ptr<ThreadPool> pool_;
  const Reporter& reporter_;
  calibration::Sequences sequences_;
  calibration::Matrix original_;  // has no rows if nothing is rounded
};

}  // namespace nybble
