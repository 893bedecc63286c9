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

constexpr int kFirstVocabulary = 64000;
constexpr int kSecondVocabulary = 125696;
constexpr int kMostAddedTokens = 1024;  // by a fine-tuning that keeps the vocabulary
constexpr int kWidthOf7b = 4096;
constexpr int kWidthOf13b = 5120;
constexpr const char* kFirstFusedMatrix = "model.layers.0.self_attn.W_pack.weight";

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

bool normalizes_head(const Checkpoint& checkpoint, int vocabulary) {
  const bool second = vocabulary >= kSecondVocabulary || checkpoint.config().has("z_loss_weight");
  const bool first =
      vocabulary >= kFirstVocabulary && vocabulary <= kFirstVocabulary + kMostAddedTokens;
  return read_variant(checkpoint, kFirstFusedMatrix,
                      {.key = "normalize_head",
                       .likely = second,
                       .certain = first || second,
                       .true_if = "the model's code has NormHead, as Baichuan 2's does"});
}

// The 13B models name their length model_max_length. The 7B ones have max_position_embeddings, and
// a fine-tuning may add either.
bool has_alibi(const Checkpoint& checkpoint, int width) {
  const Config& config = checkpoint.config();
  const bool has_positions = config.has("max_position_embeddings");
  return read_variant(
      checkpoint, kFirstFusedMatrix,
      {.key = "alibi",
       .likely = width == kWidthOf13b || (width != kWidthOf7b && !has_positions),
       .certain = width == kWidthOf7b || width == kWidthOf13b ||
                  has_positions != config.has("model_max_length"),
       .true_if = "the model's code builds an ALiBi mask, as the 13B models' does"});
}

class Baichuan final : public DecoderBuilder {
 public:
  Baichuan(const DecoderSpec& settings, Checkpoint& source)
      : DecoderBuilder(settings, source),
        normalizes_head_(normalizes_head(source, settings.vocabulary)),
        has_alibi_(has_alibi(source, settings.hidden_size)) {}

 private:
  TokenMatrices tokens() override {
    if (!normalizes_head_) return DecoderBuilder::tokens();
    const int rows = spec().vocabulary;
    const int width = spec().hidden_size;
    return {.embedding = checkpoint().matrix(spec().names.embedding + ".weight", rows, width),
            .head = checkpoint().derived_matrix("lm_head.weight", {rows, width}, "normalized",
                                                width, to_unit_length)};
  }

  SelfAttention attention(const Layer& layer) override {
    SelfAttention block = DecoderBuilder::attention(layer);
    if (has_alibi_) {
      block.rotary.reset();
      block.attention.slopes = alibi_slopes(spec().heads);
    }
    return block;
  }

  bool normalizes_head_;
  bool has_alibi_;
};

}  // namespace

Network baichuan(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  DecoderSpec spec = read_decoder_spec(
      config, {.vocabulary = kFirstVocabulary,
               .max_positions = config.integer("model_max_length", kTokenCount).value_or(4096)});
  spec.names.query_key_value = {"self_attn.W_pack"};
  checkpoint.ignore("future_mask");
  return Baichuan(spec, checkpoint).build();
}

}  // namespace nybble::models
