#pragma once

#include <vector>

#include "backends/cpu/product_runner.h"

namespace nybble::cpu {

// The output head in under half the bytes: a 2-bit copy scores every token, and the head itself
// then replaces the scores of the best panels. A row's shortlist depends on that row alone.
//
// Hidden states are largest in just the directions where the head's rows differ least, so plain
// 2-bit codes would drown the logits. The copy therefore holds the rows centred and whitened, and
// the input takes the inverse step. The error is then about a third of the logits' own spread.
class CoarseHead {
 public:
  static constexpr int kShortlistPanels = 128;

  // Takes about vocabulary x width x width / 2 multiply-adds.
  CoarseHead(const PackedMatrix& head, int max_rows, ThreadPool& pool);

  static MemoryPlan plan(const Weight& head, int max_rows);

  // By one step.
  static std::size_t bytes_read(const Weight& head, int rows);

  // In place of runner.run() for the head's product, which has no activation.
  void run(ProductRunner& runner, const Product& head, Rows input, int rows);

 private:
  struct Candidate {
    float score = 0;  // its best token's
    int panel = 0;
  };

  void choose_panels(float* scores, int count, float mean);

  Buffer codes_;
  Buffer basis_;   // to the copy's input; a last row gives the score of the mean token
  Buffer inputs_;  // the basis's outputs
  std::vector<Candidate> candidates_;
  std::vector<Product> shortlist_;
};

}  // namespace nybble::cpu
