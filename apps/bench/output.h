#pragma once

#include <span>

#include "bench/bench.h"
#include "bench/result.h"
#include "bench/table.h"
#include "console/json_value.h"

namespace nybble::cli {

// Where the results of `bench` go, after the records made earlier.
class BenchOutput {
 public:
  // Reads those records and tries the files, so that no sweep is run in vain.
  explicit BenchOutput(const BenchArguments& arguments);

  // Writes the files, so that a sweep that is cut short leaves what it had. A failure only warns.
  void save_so_far(std::span<const BenchResult> results) const;

  void finish(std::span<const BenchResult> results) const;

 private:
  struct Records {
    void add(const Json& record, const std::string& source) {
      json.push_back(record);
      table.emplace_back(record, source);
    }

    Json json = Json::array();
    std::vector<TableRecord> table;
  };

  Records with(std::span<const BenchResult> results, std::span<const DeviceInfo> devices) const;
  void save(const Records& records) const;

  const BenchArguments& arguments_;
  Records earlier_;
};

}  // namespace nybble::cli
