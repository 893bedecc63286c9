#include "bench/table.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "bench/record.h"

namespace nybble::cli {
namespace {

struct Column {
  std::string_view name;
  // Where the value is in the record, which TableRecord gives the keys "trial" and "added". If the
  // path is empty or ends in a slash, the column's name completes it.
  std::string_view path;
};

// Scripts read the CSV file: add columns at the end, never drop or rename one.
constexpr auto kColumns = std::to_array<Column>({
    {"model", "model/key"},
    {"family", "model/"},
    {"size_b", "model/"},
    {"engine", "added/"},
    {"placement", "placement/label"},
    {"mode", "placement/"},
    {"low_bit", ""},
    {"threads", ""},
    {"instruction_set", ""},
    {"hardware", "added/"},
    {"prompt_length", ""},
    {"output_tokens", ""},
    {"context_length", ""},
    {"sequences", ""},
    {"ok", ""},
    {"error", ""},
    {"repeat", "trial/"},
    {"ttft_ms", "trial/metrics/"},
    {"prefill_tokens_per_s", "trial/metrics/"},
    {"steady_tpot_ms", "trial/metrics/"},
    {"steady_tpot_p95_ms", "trial/metrics/"},
    {"handoff_plus_first_decode_ms", "trial/metrics/"},
    {"handoff_estimate_ms", "trial/metrics/"},
    {"decode_tokens_per_s", "trial/metrics/"},
    {"end_to_end_ms", "trial/metrics/"},
    {"output_tokens_per_s_e2e", "trial/metrics/"},
    {"all_tokens_per_s_e2e", "trial/metrics/"},
    {"package_gross_j", "added/"},
    {"package_net_j", "added/"},
    {"package_idle_watts", "added/"},
    {"prefill_ran_on", "trial/prefill/device"},
    {"decode_ran_on", "trial/steady_decode/device"},
    {"prefill_npu_utilization", "trial/prefill/npu_utilization"},
    {"decode_npu_utilization", "trial/steady_decode/npu_utilization"},
    {"prefill_gpu_active_fraction", "trial/prefill/gpu_active_fraction"},
    {"decode_gpu_active_fraction", "trial/steady_decode/gpu_active_fraction"},
    {"prefill_logits_sha256", "trial/prefill/logits/sha256"},
    {"first_decode_logits_sha256", "trial/first_decode/logits/sha256"},
    {"final_logits_sha256", "trial/steady_decode/final_logits/sha256"},
    {"load_s", ""},
    {"compile_s", ""},
    {"peak_memory_bytes", ""},
    {"source", "added/"},
});

std::size_t index_of(std::string_view column) {
  const auto found = std::ranges::find(kColumns, column, &Column::name);
  if (found == kColumns.end()) fail(ErrorKind::internal, "there is no column {}", column);
  return found - kColumns.begin();
}

Cell cell_at(const Json& root, const Column& column) {
  const Json* value = &root;
  std::string_view path = column.path;
  for (std::size_t slash = 0; (slash = path.find('/')) != std::string_view::npos;) {
    value = &member(*value, std::string(path.substr(0, slash)));
    path.remove_prefix(slash + 1);
  }
  value = &member(*value, std::string(path.empty() ? column.name : path));
  if (value->is_number() && std::isfinite(value->get<double>())) return value->get<double>();
  if (value->is_string()) return value->get<std::string>();
  if (value->is_boolean()) return value->dump();
  return {};
}

// Sums the CPU packages. Other energy domains are left out, since they overlap those.
Json package_total(const Json& by_domain) {
  std::optional<double> total;
  for (const auto& entry : by_domain.items()) {
    if (!entry.key().starts_with("package-")) continue;
    if (!entry.value().is_number()) return {};
    total = total.value_or(0) + entry.value().get<double>();
  }
  return or_null(total);
}

// The names of the devices that did the work.
std::string hardware_of(const Json& record) {
  std::string names;
  for (const char* phase : {"prefill_device", "decode_device"}) {
    const Json& device = member(member(record, "placement"), phase);
    const bool is_other = device == "GPU" || device == "NPU";
    const Json& described =
        member(member(record, "devices"), is_other ? device.get<std::string>() : "CPU");
    const Json& name = member(described, "FULL_DEVICE_NAME");
    if (!name.is_string() || name == names) continue;
    names += (names.empty() ? "" : " + ") + name.get<std::string>();
  }
  return names;
}

// Spreadsheets run such a cell, quoted or not; some trim it first, and some take the full-width
// signs too.
bool looks_like_formula(std::string_view text) {
  constexpr auto kStarts =
      std::to_array<std::string_view>({"=", "+", "-", "@", "\t", "\r", "\n", "\xEF\xBC\x9D",
                                       "\xEF\xBC\x8B", "\xEF\xBC\x8D", "\xEF\xBC\xA0"});
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return std::ranges::any_of(kStarts, [&](auto start) { return text.starts_with(start); });
}

std::string csv_field(const Cell& cell) {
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

TableRecord::TableRecord(const Json& record, const std::string& source) {
  // Only Nybble's own records have a key for the low-bit type.
  const bool is_baseline = member(member(record, "placement"), "mode") == "npuw_llm" ||
                           member(record, "properties").contains("NPUW_LLM");
  const char* other_engine = record.contains("low_bit") ? "Nybble" : "OpenVINO";
  Json root = record;
  root.erase("trials");
  Json trials = member(record, "trials");
  if (trials.empty()) trials = Json::array({nullptr});
  for (const Json& trial : trials) {
    const Json& energy = member(trial, "energy");
    root["trial"] = trial;
    root["added"] = {{"engine", is_baseline ? "OpenVINO NPUW_LLM" : other_engine},
                     {"hardware", hardware_of(record)},
                     {"package_gross_j", package_total(member(energy, "gross_j"))},
                     {"package_net_j", package_total(member(energy, "net_j"))},
                     {"package_idle_watts", package_total(member(record, "idle_watts"))},
                     {"source", Json::parse(json_line(source))}};  // as valid UTF-8
    std::vector<Cell>& row = rows_.emplace_back();
    for (const Column& column : kColumns) row.push_back(cell_at(root, column));
  }
}

std::string TableRecord::text(std::string_view column, std::size_t row) const {
  const Cell& cell = rows_[row][index_of(column)];
  if (const auto* number = std::get_if<double>(&cell)) return fmt::format("{}", *number);
  const auto* text = std::get_if<std::string>(&cell);
  return text != nullptr ? *text : "";
}

std::optional<Spread> TableRecord::spread(std::string_view column) const {
  std::vector<double> values;
  for (const std::vector<Cell>& row : rows_) {
    if (const auto* number = std::get_if<double>(&row[index_of(column)])) values.push_back(*number);
  }
  if (values.empty()) return std::nullopt;
  return Spread{std::ranges::min(values), *percentile(values, 0.5), std::ranges::max(values)};
}

std::optional<double> TableRecord::median(std::string_view column) const {
  const std::optional<Spread> values = spread(column);
  return values ? std::optional(values->median) : std::nullopt;
}

std::string bench_csv(std::span<const TableRecord> records) {
  std::string csv;
  for (const Column& column : kColumns) csv += fmt::format("{},", column.name);
  csv.back() = '\n';
  for (const TableRecord& record : records) {
    for (const std::vector<Cell>& row : record.rows()) {
      for (const Cell& cell : row) csv += csv_field(cell) + ',';
      csv.back() = '\n';
    }
  }
  return csv;
}

}  // namespace nybble::cli
