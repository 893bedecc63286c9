#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/openvino/runtime.h"

namespace nybble::openvino {

struct PipelineOptions {
  std::filesystem::path ir;  // the .xml file, beside its .bin
  int vocabulary = 0;
  int prompt_tokens = 0;  // the most that it will be given
  int output_tokens = 0;
  // OpenVINO's names. The output head runs with the decode stage.
  std::string prefill_device;
  std::string decode_device;
};

// OpenVINO's own NPUW_LLM pipeline, on a stateful model from optimum-intel. It manages its own
// cache, so it cannot be a back end. Benchmarks use it as a baseline.
class LlmPipeline {
 public:
  explicit LlmPipeline(const PipelineOptions& options);

  const Properties& properties() const { return properties_; }
  double read_seconds() const { return read_seconds_; }
  double compile_seconds() const { return compile_seconds_; }

  // Both give the next token's logits, valid until the next call. A prompt starts afresh, and has
  // at least two tokens: the pipeline would take a single one for a decode step.
  std::span<const float> prefill(std::span<const std::int32_t> prompt);
  std::span<const float> decode(std::int32_t token);

 private:
  std::span<const float> run(std::span<const std::int32_t> tokens);
  void check_logits_width() const;

  std::size_t vocabulary_;
  Properties properties_;
  double read_seconds_ = 0;
  double compile_seconds_ = 0;

  // The inputs, which OpenVINO reads in place.
  std::vector<std::int64_t> tokens_;
  std::vector<std::int64_t> ones_;
  std::vector<std::int64_t> positions_;
  std::int32_t beam_ = 0;
  std::int64_t cached_ = 0;
  bool has_run_ = false;
  std::unique_ptr<Bytes> weights_;
  std::unique_ptr<CompiledGraph> graph_;
};

}  // namespace nybble::openvino
