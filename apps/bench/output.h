#pragma once

#include <memory>
#include <span>

#include "bench/bench.h"
#include "bench/result.h"

namespace nybble::cli {

// Where the results of `bench` go, after the records made earlier.
class BenchOutput {
 public:
  // Reads those records and tries the files, so that no sweep is run in vain.
  explicit BenchOutput(const BenchArguments& arguments);
  BenchOutput(const BenchOutput&) = delete;
  BenchOutput& operator=(const BenchOutput&) = delete;
  ~BenchOutput();

  // Writes the files, so that a sweep that is cut short leaves what it had. A failure only warns.
  void save_so_far(std::span<const BenchResult> results) const;

  void finish(std::span<const BenchResult> results) const;

 private:
  struct Records;

  Records with(std::span<const BenchResult> results, std::span<const DeviceInfo> devices) const;
  void save(const Records& records) const;

  const BenchArguments& arguments_;
  std::unique_ptr<Records> earlier_;
};

}  // namespace nybble::cli
