#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_watch.h"
#include "encoder/encoder_windows.h"
#include "encoder/sentence_modules.h"
#include "graph/backend.h"
#include "models/network.h"
#include "nybble/encoder.h"

namespace nybble {

// Runs a compiled encoder on texts: cuts them into windows, fills steps with those, and pools the
// results. It is made from its members up to `files`.
struct Encoder::State {
  // Scores each text against the query or, without one, embeds it.
  Encoded encode(std::optional<std::string_view> query, std::span<const std::string> texts,
                 const EncodeOptions& options);

  struct Step;
  struct Results;
  void append(EncoderWindows::Window window, Step& step) const;
  void run(const Step& step, Results& results);
  void finish_text(Results& results) const;

  ModelInfo info;
  models::EncoderTraits traits;
  SentenceModules modules;
  text::Tokenizer tokenizer;
  std::unique_ptr<Executor> executor;
  int output_width;
  FileWatch files;  // of no file if the encoder has copied all its weights
  bool first_row_only = traits.scores || modules.reads_first_row_only();
  std::mutex mutex;  // guards the executor and its output
  std::vector<float> output =
      std::vector<float>(static_cast<std::size_t>(executor->limits().picked_rows) * output_width);
};

}  // namespace nybble
