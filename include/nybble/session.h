#pragma once

#include <memory>
#include <span>
#include <vector>

#include "nybble/model.h"

namespace nybble {

// One sequence that the caller extends step by step, choosing the tokens itself. One thread at a
// time; several sessions and other requests may share the model, and a copy is a fork.
//
// A session owns no part of the cache: each step is a request that finds the earlier positions
// there, and computes again any that other requests pushed out. A step that throws changes nothing.
class Session {
 public:
  static constexpr TokenId kEmbedded = -1;  // in tokens(), a position given as an embedding

  explicit Session(Model model);

  // Each appends to the sequence and returns logits().
  std::span<const float> prefill(std::span<const TokenId> tokens);
  std::span<const float> decode(TokenId token);
  // `rows` is count x hidden size.
  std::span<const float> prefill_embeddings(std::span<const float> rows);

  // The scores of the next token, one for each row of the output head. Valid until the session
  // changes. After truncate() this computes one position.
  std::span<const float> logits();

  void truncate(int length);  // keeps the first `length` positions
  void reset() { truncate(0); }

  int length() const { return static_cast<int>(tokens_.size()); }
  std::span<const TokenId> tokens() const { return tokens_; }
  const Summary& last_step() const { return last_step_; }
  const Model& model() const { return model_; }

 private:
  struct Splices;

  std::span<const float> extend(std::span<const TokenId> tokens, std::span<const float> rows);

  Model model_;
  std::vector<TokenId> tokens_;
  std::shared_ptr<const Splices> splices_;  // null if there are none
  std::vector<float> logits_;               // empty until they are computed
  Summary last_step_;
};

}  // namespace nybble
