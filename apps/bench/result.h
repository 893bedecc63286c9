#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "nybble/measure.h"

namespace nybble::cli {

// What was measured of one model in one placement at one length. bench.cpp fills it; the record and
// the text are made from it alone.
struct BenchResult {
  std::string model;  // as it was named
  bool is_baseline = false;
  // As they were named, until the model has loaded.
  std::string prefill_device;
  std::string decode_device;
  Workload workload;
  std::optional<std::string> error;
  std::optional<ModelInfo> info;         // set once a model of Nybble's has loaded
  std::optional<BaselineInfo> baseline;  // set once OpenVINO's pipeline has
  std::optional<Compilation> compilation;
  IdlePower idle;
  std::vector<Trial> trials;
  std::optional<WorkloadCost> cost;
  std::optional<Profile> profile;
  std::optional<MachineRates> limits;
  // The process's highest so far; 0 where the system does not say.
  std::size_t load_peak_memory = 0;
  std::size_t peak_memory = 0;
};

// Interpolated linearly between neighbours; `share` is from 0 to 1. Unset for no values.
std::optional<double> percentile(std::vector<double> values, double share);

// Medians over the trials, and how near they come to the limits (1 is at the limit).
struct BenchSummary {
  std::optional<double> prefill_tokens_per_second;
  std::optional<double> decode_tokens_per_second;
  std::optional<double> prefill_share;
  std::optional<double> decode_share;
};

BenchSummary summarize(const BenchResult& result);

std::string bench_text(std::span<const BenchResult> results);  // text.cpp

}  // namespace nybble::cli
