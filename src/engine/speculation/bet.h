#pragma once

#include "graph/graph.h"

namespace nybble::speculation {

// On the CPU, one row waits for memory and more wait for arithmetic. In 4 bits, a step of 8 rows
// took from 2.4 to 4 times as long as a step of one, by the host.
inline constexpr float kNarrowRowCost = 1.0F / 3;
inline constexpr float kWideRowCost = 0.25F;  // for weights of 8 bits or more

// Times as fractions of a step of one row. They follow from the graphs, and from no clock, so the
// same requests always get the same steps.
struct Costs {
  float row = kNarrowRowCost;  // each further row of a step
  float draft = 0;             // a step of the draft model

  // The graphs' encodings must have been chosen. `draft` may be null.
  static Costs of(const Graph& model, const Graph* draft);
};

// One sequence's part of a step, as guesses join it. A guess pays if it raises the tokens that the
// sequence can expect per time. The more sequences share a step's pass over the weights, the less
// a right guess saves, and the surer it must be.
class Bet {
 public:
  Bet(const Costs& costs, int sequences)
      : row_(costs.row), time_((1 - row_) / static_cast<float>(sequences) + row_) {
    drafting_ = costs.draft * time_;
  }

  // Of a guess that is at hand, and right with these odds if all before it are.
  bool pays(float odds) const { return gain(odds) > rate() * row_; }

  // Of one that the draft model has yet to make.
  bool drafting_pays(float odds) const { return gain(odds) > rate() * (row_ + drafting_); }

  void add_guess(float odds) {
    all_right_ *= odds;
    tokens_ += all_right_;
    time_ += row_;
  }
  void add_drafting() { time_ += drafting_; }

  float rate() const { return tokens_ / time_; }

 private:
  // Costs and odds are rough, so a guess must promise a tenth more than it takes.
  float gain(float odds) const { return all_right_ * odds / 1.1F; }

  float row_;
  float time_;
  float drafting_ = 0;
  float tokens_ = 1;
  float all_right_ = 1;
};

}  // namespace nybble::speculation
