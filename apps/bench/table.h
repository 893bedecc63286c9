#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

// Records as a flat table, from which the CSV file and the report are made.
namespace nybble::cli {

using Cell = std::variant<std::monostate, double, std::string>;  // not measured, number or text

struct Spread {
  double least = 0;
  double median = 0;
  double most = 0;
};

// One record: a row for each trial, or a single one if it has none.
class TableRecord {
 public:
  // `source` is the file that the record came from; empty for one of this run.
  TableRecord(const nlohmann::ordered_json& record, const std::string& source);

  const std::vector<std::vector<Cell>>& rows() const { return rows_; }
  bool ok() const { return text("ok") == "true"; }
  std::string text(std::string_view column, std::size_t row = 0) const;  // empty if it has none
  std::optional<Spread> spread(std::string_view column) const;           // over the trials
  std::optional<double> median(std::string_view column) const;

 private:
  std::vector<std::vector<Cell>> rows_;
};

std::string bench_csv(std::span<const TableRecord> records);
std::string bench_report(std::span<const TableRecord> records);  // report.cpp

}  // namespace nybble::cli
