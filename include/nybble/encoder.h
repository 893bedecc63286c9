#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "nybble/model.h"

namespace nybble {

struct EncodeOptions {
  // For a text that is longer than the context: true cuts it, and false refuses it before any work.
  // Unset reads all of it, in windows.
  std::optional<bool> truncate;
  // Goes before each text, such as "query: ". Unset takes the model's default prompt, if it has
  // one.
  std::optional<std::string> prefix;
  // Called on the caller's thread between steps, in texts. It may throw to abandon the call.
  std::function<void(std::size_t done, std::size_t total)> on_progress;
};

struct Encoded {
  int width = 0;
  std::vector<float> values;  // `width` for each text, in order
  int tokens = 0;             // that were read, in all
  int truncated_texts = 0;
  int windowed_texts = 0;  // those that were longer than the context, and were read in windows
};

// A model that reads whole texts, such as BERT: it gives embeddings or, if it is a classifier,
// scores. Copies share it; calls from several threads take turns.
class Encoder {
 public:
  // Model::inspect() and Model::convert() take these models too.
  static Encoder load(const std::string& model, const LoadOptions& options = {});

  const ModelInfo& info() const;

  // Pooled and normalized as the folder's sentence-transformers files say; without them, the mean.
  // A text that is read in windows gives the mean of theirs, weighted by their lengths.
  Encoded embed(std::span<const std::string> texts, const EncodeOptions& options = {}) const;

  // The classifier's logits for the query paired with each document. A reranker has one, and the
  // higher, the more relevant. A document that is read in windows gets the best one's score.
  Encoded rerank(std::string_view query, std::span<const std::string> documents,
                 const EncodeOptions& options = {}) const;

  struct State;

 private:
  explicit Encoder(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace nybble
