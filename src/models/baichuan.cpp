#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <vector>

#include "models/decoder.h"
#include "models/families.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

constexpr int kSecondVocabulary = 125696;

// The slopes of the ALiBi paper: a geometric series for the largest power of two of the heads, and
// for the rest every other term of the series that is twice as fine.
std::vector<float> alibi_slopes(int heads) {
  const int whole = static_cast<int>(std::bit_floor(static_cast<unsigned>(heads)));
  std::vector<float> slopes(heads);
  for (int head = 0; head < heads; ++head) {
    const double term = head < whole ? head + 1 : head - whole + 0.5;
    slopes[head] = static_cast<float>(std::exp2(-8 * term / whole));
  }
  return slopes;
}

void to_unit_length(std::span<const float> row, std::span<float> unit) {
  double squares = 0;
  for (const float value : row) squares += static_cast<double>(value) * value;
  const double length = std::max(std::sqrt(squares), 1e-12);
  std::ranges::transform(row, unit.begin(),
                         [&](float value) { return static_cast<float>(value / length); });
}

// No setting names the version or the kind of positions, which differ only in the models' code.
class Baichuan final : public DecoderBuilder {
 public:
  using DecoderBuilder::DecoderBuilder;

 private:
  TokenMatrices tokens() override {
    const bool second = spec().vocabulary >= kSecondVocabulary || config().has("z_loss_weight");
    if (!second) return DecoderBuilder::tokens();
    const int rows = spec().vocabulary;
    const int width = spec().hidden_size;
    return {.embedding = checkpoint().matrix(spec().names.embedding + ".weight", rows, width),
            .head = checkpoint().derived_matrix("lm_head.weight", {rows, width}, "normalized",
                                                width, to_unit_length)};
  }

  SelfAttention attention(const Layer& layer) override {
    SelfAttention block = DecoderBuilder::attention(layer);
    // The 13B models, whose settings have only model_max_length unless a fine-tuning added more.
    if (!config().has("max_position_embeddings") || spec().hidden_size == 5120) {
      block.rotary.reset();
      block.attention.slopes = alibi_slopes(spec().heads);
    }
    return block;
  }
};

}  // namespace

Network baichuan(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  DecoderSpec spec = read_decoder_spec(
      config, {.vocabulary = 64000,
               .max_positions = config.integer("model_max_length", kTokenCount).value_or(4096)});
  spec.names.query_key_value = {"self_attn.W_pack"};
  checkpoint.ignore("future_mask");
  return Baichuan(spec, checkpoint).build();
}

}  // namespace nybble::models
