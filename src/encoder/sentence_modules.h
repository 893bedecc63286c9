#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/config.h"

namespace nybble {

// What sentence-transformers does before and after the network, as a folder's files describe it.
class SentenceModules {
 public:
  // Without modules.json, `config` may name a "gguf_pooling", as one from a GGUF file does.
  SentenceModules(const std::filesystem::path& folder, const Config& config, int hidden_size);

  int width() const { return std::min(width_, most_columns_); }
  std::optional<int> longest_text() const { return longest_text_; }  // in tokens
  const std::string& default_prefix() const { return default_prefix_; }
  bool lowercases() const { return lowercases_; }
  bool pools_prefix() const { return pools_prefix_; }
  bool reads_first_row_only() const;

  // `rows` are one input's hidden states, of which the first `skipped` are left out.
  std::vector<float> pool(std::span<const float> rows, int skipped) const;

  // Turns pool()'s result into the embedding. If it is the mean of several windows' results, and
  // the model normalizes those, the mean is normalized too.
  void finish(std::vector<float>& values, bool is_mean) const;

 private:
  enum class Pooling : std::uint8_t {
    cls,
    max,
    mean,
    mean_sqrt_len_tokens,
    weightedmean,
    lasttoken
  };

  // A dense layer or, with no weights, the scaling to unit length.
  struct Stage {
    std::vector<float> weights;  // outputs x inputs
    std::vector<float> bias;     // one for each output
    bool tanh = false;
  };

  void read_pooling(const Config& config, std::string_view key);
  void read_dense(const std::filesystem::path& folder);

  int hidden_size_;
  int width_;                      // after the last module
  int most_columns_;               // the embedding is cut to this width
  std::vector<Pooling> poolings_;  // their results lie end to end
  std::vector<Stage> stages_;
  std::optional<int> longest_text_;
  std::string default_prefix_;
  bool lowercases_ = false;
  bool pools_prefix_ = true;
};

}  // namespace nybble
