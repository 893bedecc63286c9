#pragma once

#include "graph/graph.h"

namespace nybble::speculation {

// The cost of a further row in a step. On the CPU a single row is bound by memory, and further rows
// by arithmetic: with 4-bit weights, 8 rows take 2.4 to 4 times as long as one.
inline constexpr float kNarrowRowCost = 1.0F / 3;
inline constexpr float kWideRowCost = 0.25F;  // for weights of 8 bits or more

// Times, as fractions of a step of one row. They are estimated from the graphs and never measured,
// so the same requests always get the same steps.
struct Costs {
  float row = kNarrowRowCost;  // each further row of a step
  float draft = 0;             // a step of the draft model

  // The graphs' encodings must have been chosen. `draft` may be null.
  static Costs of(const Graph& model, const Graph* draft);
};

// Decides whether one more draft token is worth adding to a sequence's step: it is if it raises the
// expected tokens per unit of time. The more sequences share the step's pass over the weights, the
// less an accepted token saves, and so the likelier it must be.
class Bet {
 public:
  Bet(const Costs& costs, int sequences)
      : row_(costs.row), time_((1 - row_) / static_cast<float>(sequences) + row_) {
    drafting_ = costs.draft * time_;
  }

  // For a draft token that is already known. `odds` is the probability that it is accepted if all
  // before it are.
  bool pays(float odds) const { return gain(odds) > rate() * row_; }

  // The same for a token that the draft model must first compute.
  bool drafting_pays(float odds) const { return gain(odds) > rate() * (row_ + drafting_); }

  void add_guess(float odds) {
    all_right_ *= odds;
    tokens_ += all_right_;
    time_ += row_;
  }
  void add_drafting() { time_ += drafting_; }

  float rate() const { return tokens_ / time_; }

 private:
  // Costs and odds are rough, so a draft token must promise a tenth more than it costs.
  float gain(float odds) const { return all_right_ * odds / 1.1F; }

  float row_;
  float time_;
  float drafting_ = 0;
  float tokens_ = 1;
  float all_right_ = 1;
};

}  // namespace nybble::speculation
