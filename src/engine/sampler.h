#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "nybble/request.h"

namespace nybble {

// Sampling with nothing left unset.
struct SamplingRule {
  float temperature = 0;
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  int repetition_window = 0;  // the latest tokens that the penalty looks at; 0 means all
  // The length of a prefix of the history that the reply may quote freely. The penalty ignores that
  // prefix, and spares any token that follows the latest token somewhere in it.
  int quotable_tokens = 0;
};

// Picks tokens as Hugging Face defines it: penalty, temperature, top-k, top-p, min-p. It takes
// linear time, never sorts the vocabulary, and allocates only when it is made and for likeliest().
class Sampler {
 public:
  explicit Sampler(int vocabulary);

  // Writes the penalty into `logits`. Throws if no logit is finite.
  TokenId pick(std::span<float> logits, const SamplingRule& rule, std::span<const TokenId> history,
               std::mt19937_64& random);

  // log(sum(exp(logits)))
  float log_normalizer(std::span<const float> logits);

  // The `count` largest finite logits, the largest first; of equal ones, the lowest token.
  std::vector<TokenScore> likeliest(std::span<const float> logits, int count);

  // The repetition penalty alone.
  void penalize(std::span<float> logits, std::span<const TokenId> history,
                const SamplingRule& rule);

 private:
  float find_block_maxima(std::span<const float> logits);
  float kth_largest(std::span<const float> logits, int k);
  double weigh(std::span<const float> logits, float top, float floor, float temperature);
  float nucleus_cutoff(double total, float top_p);
  TokenId draw(float cutoff, std::mt19937_64& random);

  // Most steps look only at the blocks of 64 tokens whose maximum passes a floor.
  std::vector<float> block_maxima_;
  std::vector<int> live_blocks_;
  std::vector<float> weights_;  // exp((logit - top) / temperature), in the live blocks
  std::vector<float> candidates_;
  std::vector<std::uint8_t> penalized_;
};

// From the system's source of randomness.
std::uint64_t draw_seed();

}  // namespace nybble
