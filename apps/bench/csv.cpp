#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "bench/table.h"

namespace nybble::cli {
namespace {

// Spreadsheets run such a cell, quoted or not; some trim it first, and some take the full-width
// signs too.
bool looks_like_formula(std::string_view text) {
  constexpr auto kStarts =
      std::to_array<std::string_view>({"=", "+", "-", "@", "\t", "\r", "\n", "\xEF\xBC\x9D",
                                       "\xEF\xBC\x8B", "\xEF\xBC\x8D", "\xEF\xBC\xA0"});
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return std::ranges::any_of(kStarts, [&](auto start) { return text.starts_with(start); });
}

std::string field(const Cell& cell) {
  if (const auto* number = std::get_if<double>(&cell)) return fmt::format("{}", *number);
  const auto* text = std::get_if<std::string>(&cell);
  if (text == nullptr || text->empty()) return "";
  std::string quoted = looks_like_formula(*text) ? "\"'" : "\"";
  for (const char letter : *text) {
    if (letter == '\0') continue;  // ends the field or the file for many readers
    quoted.append(letter == '"' ? 2 : 1, letter);
  }
  return quoted + '"';
}

}  // namespace

std::string bench_csv(std::span<const TableRecord> records) {
  std::string csv;
  for (const std::string_view column : table_columns()) csv += fmt::format("{},", column);
  csv.back() = '\n';
  for (const TableRecord& record : records) {
    for (const std::vector<Cell>& row : record.rows()) {
      for (const Cell& cell : row) csv += field(cell) + ',';
      csv.back() = '\n';
    }
  }
  return csv;
}

}  // namespace nybble::cli
