#include "engine/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "base/checked.h"

namespace nybble {
namespace {

constexpr int kBlock = 64;
constexpr int kLanes = 16;
constexpr float kLowest = -std::numeric_limits<float>::infinity();
constexpr float kLowestFinite = std::numeric_limits<float>::lowest();

template <typename T>
std::span<T> block_of(std::span<T> values, std::size_t block) {
  const std::size_t first = block * kBlock;
  return values.subspan(first, std::min<std::size_t>(kBlock, values.size() - first));
}

// Folds a whole block in independent lanes, so that the compiler may use vectors.
template <typename Fold>
float fold_block(const float* values, float start, Fold fold) {
  std::array<float, kLanes> lanes{};
  lanes.fill(start);
  for (int first = 0; first < kBlock; first += kLanes) {
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = fold(lanes[lane], values[first + lane]);
  }
  for (int lane = 0; lane < 4; ++lane) {
    lanes[lane] = fold(fold(lanes[lane], lanes[lane + 4]), fold(lanes[lane + 8], lanes[lane + 12]));
  }
  return fold(fold(lanes[0], lanes[1]), fold(lanes[2], lanes[3]));
}

// e^x for x <= 0, within 3e-7 of it; unlike std::exp it vectorizes.
float exp_of_negative(float x) {
  constexpr float kRounder = 12582912.0F;  // 1.5 * 2^23 leaves a whole number in the low bits
  x = x > -87.0F ? x : -87.0F;
  const float shifted = x * 1.44269504F + kRounder;
  const float n = shifted - kRounder;
  const float r = x - n * 0.693359375F + n * 2.12194440e-4F;
  float sum = 1.0F / 720;
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) sum = sum * r + term;
  return sum * std::bit_cast<float>((std::bit_cast<std::uint32_t>(shifted) + 127) << 23);
}

}  // namespace

Sampler::Sampler(int vocabulary) : weights_(round_up(vocabulary, kBlock)), penalized_(vocabulary) {
  block_maxima_.reserve(divide_up(vocabulary, kBlock));
  live_blocks_.reserve(divide_up(vocabulary, kBlock));
  candidates_.reserve(weights_.size());
}

TokenId Sampler::pick(std::span<float> logits, const SamplingRule& rule,
                      std::span<const TokenId> history, std::mt19937_64& random) {
  penalize(logits, history, rule);
  const float top = find_block_maxima(logits);
  if (rule.temperature == 0 || rule.top_k == 1) {
    const auto block = std::ranges::find(block_maxima_, top) - block_maxima_.begin();
    const auto values = block_of(logits, block);
    return static_cast<TokenId>(block * kBlock + (std::ranges::find(values, top) - values.begin()));
  }
  const bool limited = rule.top_k > 0 && rule.top_k < std::ssize(logits);
  const float floor = limited ? kth_largest(logits, rule.top_k) : kLowest;
  const double total = weigh(logits, top, floor, rule.temperature);
  // The top token weighs 1, so min-p is a cutoff as it stands.
  return draw(std::max(rule.min_p, rule.top_p < 1 ? nucleus_cutoff(total, rule.top_p) : 0), random);
}

float Sampler::log_normalizer(std::span<const float> logits) {
  const float top = find_block_maxima(logits);
  return top + static_cast<float>(std::log(weigh(logits, top, kLowest, 1)));
}

std::vector<TokenScore> Sampler::likeliest(std::span<const float> logits, int count) {
  find_block_maxima(logits);
  const float floor = std::max(kth_largest(logits, count), kLowestFinite);
  std::vector<TokenScore> best;
  best.reserve(count + 1);
  for (std::size_t block = 0; block < block_maxima_.size(); ++block) {
    if (block_maxima_[block] < floor) continue;
    auto token = static_cast<TokenId>(block * kBlock);
    for (const float logit : block_of(logits, block)) {
      if (logit >= floor) {
        best.insert(std::ranges::upper_bound(best, logit, std::greater(), &TokenScore::value),
                    {token, logit});
        if (std::ssize(best) > count) best.pop_back();
      }
      ++token;
    }
  }
  return best;
}

void Sampler::penalize(std::span<float> logits, std::span<const TokenId> history,
                       const SamplingRule& rule) {
  const float penalty = rule.repetition_penalty;
  if (penalty == 1 || std::ssize(history) <= rule.quotable_tokens) return;
  const std::span<const TokenId> quotable = history.first(rule.quotable_tokens);
  history = history.subspan(quotable.size());
  const auto mark_quotations = [&](std::uint8_t mark) {
    for (std::size_t next = 1; next < quotable.size(); ++next) {
      if (quotable[next - 1] == history.back() && quotable[next] < std::ssize(logits)) {
        penalized_[quotable[next]] = mark;
      }
    }
  };
  mark_quotations(1);
  if (rule.repetition_window > 0 && rule.repetition_window < std::ssize(history)) {
    history = history.last(rule.repetition_window);
  }
  constexpr float kLargest = std::numeric_limits<float>::max();
  for (const TokenId token : history) {
    if (token >= std::ssize(logits) || penalized_[token] != 0) continue;
    penalized_[token] = 1;
    float& logit = logits[token];
    logit = std::clamp(logit < 0 ? logit * penalty : logit / penalty, -kLargest, kLargest);
  }
  for (const TokenId token : history) {
    if (token < std::ssize(logits)) penalized_[token] = 0;
  }
  mark_quotations(0);
}

float Sampler::find_block_maxima(std::span<const float> logits) {
  const auto larger = [](float best, float x) { return x > best ? x : best; };  // skips NaN
  block_maxima_.resize(divide_up<std::size_t>(logits.size(), kBlock));
  float top = kLowest;
  for (std::size_t block = 0; block < block_maxima_.size(); ++block) {
    const auto values = block_of(logits, block);
    block_maxima_[block] = values.size() == kBlock
                               ? fold_block(values.data(), kLowest, larger)
                               : std::accumulate(values.begin(), values.end(), kLowest, larger);
    top = larger(top, block_maxima_[block]);
  }
  if (!std::isfinite(top)) {
    fail(ErrorKind::bad_file,
         "the model gave logits that are not finite; its weights or its config are damaged");
  }
  return top;
}

float Sampler::kth_largest(std::span<const float> logits, int k) {
  const auto kth_candidate = [&] {
    if (std::ssize(candidates_) < k) return kLowest;
    std::ranges::nth_element(candidates_, candidates_.begin() + (k - 1), std::greater());
    return candidates_[k - 1];
  };
  // At least k logits reach the k-th largest of the blocks' maxima.
  candidates_.assign(block_maxima_.begin(), block_maxima_.end());
  const float floor = std::max(kth_candidate(), kLowestFinite);
  candidates_.clear();
  for (std::size_t block = 0; block < block_maxima_.size(); ++block) {
    if (block_maxima_[block] < floor) continue;
    for (const float logit : block_of(logits, block)) {
      if (logit >= floor) candidates_.push_back(logit);
    }
  }
  return kth_candidate();
}

double Sampler::weigh(std::span<const float> logits, float top, float floor, float temperature) {
  // Thirty nats down, a million tokens together weigh less than the top one's rounding error.
  floor = std::max(floor, top - 30 * temperature);
  const float inverse = 1 / std::max(temperature, std::numeric_limits<float>::min());
  double total = 0;
  live_blocks_.clear();
  for (std::size_t block = 0; block < block_maxima_.size(); ++block) {
    if (block_maxima_[block] < floor) continue;
    live_blocks_.push_back(static_cast<int>(block));
    const auto values = block_of(logits, block);
    const float* in = values.data();
    float* out = &weights_[block * kBlock];
    const int count = static_cast<int>(values.size());
#pragma omp simd
    for (int i = 0; i < count; ++i) {
      const float weight = exp_of_negative((in[i] - top) * inverse);
      out[i] = in[i] >= floor ? weight : 0;
    }
    std::fill(out + count, out + kBlock, 0.0F);
    total += fold_block(out, 0, std::plus());
  }
  return total;
}

// The weight of the lightest token in the smallest set that holds top_p of the total.
float Sampler::nucleus_cutoff(double total, float top_p) {
  // The tokens below this floor cannot make up the 1 - top_p that is left out.
  const auto floor = static_cast<float>(total * (1 - top_p) / (live_blocks_.size() * kBlock));
  candidates_.clear();
  for (const int block : live_blocks_) {
    for (const float weight : block_of(std::span(weights_), block)) {
      if (weight >= floor) candidates_.push_back(weight);
    }
  }
  // Quickselect by mass: the answer always lies in `range`.
  std::span<float> range = candidates_;
  double missing = total * top_p;
  while (range.size() > 1) {
    const std::size_t half = range.size() / 2;
    std::ranges::nth_element(range, range.begin() + half, std::greater());
    const double upper = std::accumulate(range.begin(), range.begin() + half, 0.0);
    if (upper < missing) {
      missing -= upper;
      range = range.subspan(half);
    } else {
      range = range.first(half);
    }
  }
  return range.empty() ? 1 : range[0];
}

TokenId Sampler::draw(float cutoff, std::mt19937_64& random) {
  double total = 0;
  candidates_.clear();
  for (const int block : live_blocks_) {
    float* weights = &weights_[static_cast<std::size_t>(block) * kBlock];
#pragma omp simd
    for (int i = 0; i < kBlock; ++i) weights[i] = weights[i] >= cutoff ? weights[i] : 0;
    candidates_.push_back(fold_block(weights, 0, std::plus()));
    total += candidates_.back();
  }
  // Not std::uniform_real_distribution: a seed must mean the same in every standard library.
  double left = total * static_cast<double>(random() >> 11) * 0x1p-53;
  const auto choose = [&](std::span<const float> masses) {
    int chosen = 0;
    for (int i = 0; i < std::ssize(masses) && left >= 0; ++i) {
      if (masses[i] == 0) continue;
      chosen = i;
      left -= masses[i];
    }
    left += masses[chosen];
    return chosen;
  };
  const int block = live_blocks_[choose(candidates_)];
  return block * kBlock + choose(block_of(std::span(weights_), block));
}

std::uint64_t draw_seed() {
  std::random_device device;
  return std::uint64_t{device()} << 32 | device();
}

}  // namespace nybble
