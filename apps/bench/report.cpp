// The page of `bench --report`. Every text from a record goes through escape_html().
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "bench/html_chart.h"
#include "bench/table.h"

namespace nybble::cli {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Nybble benchmark</title>
<style>
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --text: #1b1f24;
  --muted: #59626d; --line: #dde1e6; --bad: #b42318 }
@media (prefers-color-scheme: dark) {
  :root { --page: #111418; --card: #1a1f25; --text: #e6e9ed; --muted: #a0a9b4; --line: #333b45;
    --bad: #ff8b80 }
}
body { max-width: 1360px; margin: 0 auto; padding: 16px 20px 48px; background: var(--page);
  color: var(--text); font: 15px/1.4 system-ui, sans-serif }
h1 { margin: 12px 0 4px; font-size: 26px }
h2 { margin: 30px 0 10px; font-size: 19px; overflow-wrap: anywhere }
p, small { margin: 6px 0; color: var(--muted) }
small { display: block; margin: 0; font-size: 12px; font-weight: 400 }
.charts { display: grid; gap: 14px;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 340px), 1fr)) }
figure, .table { margin: 0; padding: 12px 14px; background: var(--card);
  border: 1px solid var(--line); border-radius: 8px }
.table { overflow-x: auto }
table { width: 100%; border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 6px 8px; text-align: right; vertical-align: top }
th { color: var(--muted); font-weight: 600; vertical-align: bottom }
td { border-top: 1px solid var(--line) }
tr > :first-child, .words td, .words th { min-width: 60px; text-align: left; overflow-wrap: anywhere }
tr > :first-child { min-width: 220px }
.bad { color: var(--bad) }
)";

struct Metric {
  std::string_view column;
  std::string_view title;
  std::string_view unit;
  std::string_view better;
  double scale = 1;
};

constexpr auto kMetrics = std::to_array<Metric>({
    {"prefill_tokens_per_s", "Prefill", "tokens/s", "higher"},
    {"decode_tokens_per_s", "Decode", "tokens/s", "higher"},
    {"ttft_ms", "First token", "ms", "lower"},
    {"steady_tpot_ms", "Each later token", "ms", "lower"},
    {"handoff_estimate_ms", "Estimated hand-over", "ms", "lower"},
    {"package_net_j", "Energy above idle", "package J", "lower"},
    {"compile_s", "Compile", "seconds", "lower"},
    {"peak_memory_bytes", "Peak memory", "MB", "lower", 1e-6},
});

// Records that differ only in their length.
struct Series {
  std::string model;
  std::string setting;
  std::map<double, const TableRecord*> by_length;
};

void append_part(std::string& text, const std::string& part) {
  if (!part.empty()) text += (text.empty() ? "" : " \xC2\xB7 ") + part;
}

std::string arrowed(std::string placement) {
  if (const std::size_t at = placement.find(" -> "); at != std::string::npos) {
    placement.replace(at, 4, "\xC2\xA0\xE2\x86\x92\xC2\xA0");
  }
  return placement;
}

// The last `parts` names of a path.
std::string tail(std::string path, int parts) {
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  for (std::size_t at = path.size(); at > 0; --at) {
    if (path[at - 1] == '/' && at < path.size() && --parts == 0) return path.substr(at);
  }
  return path;
}

// A folder's own name is often just "hf" or "int4", so its parent's stays. Where two models would
// still look alike, they keep their whole paths.
std::string short_name(const std::string& model, std::span<const TableRecord> records) {
  const std::string name = tail(model, 2);
  const bool is_shared = std::ranges::any_of(records, [&](const TableRecord& other) {
    return other.text("model") != model && tail(other.text("model"), 2) == name;
  });
  return is_shared ? model : name;
}

std::string setting_of(const TableRecord& record) {
  std::string text = record.text("engine");
  append_part(text, record.text("low_bit"));
  append_part(text, arrowed(record.text("placement")));
  if (record.median("sequences") > 1) append_part(text, record.text("sequences") + " sequences");
  return text;
}

// Records that look alike are told apart by what differs: their file, or else a number.
std::vector<Series> group_series(std::span<const TableRecord> records) {
  std::vector<Series> all;
  for (const TableRecord& record : records) {
    if (!record.ok()) continue;
    const std::string model = short_name(record.text("model"), records);
    const auto differs = [&](std::string_view column) {
      return std::ranges::any_of(records, [&](const TableRecord& other) {
        return other.ok() && other.text(column) != record.text(column) &&
               other.text("model") == record.text("model") &&
               setting_of(other) == setting_of(record);
      });
    };
    std::string setting = setting_of(record);
    if (differs("threads")) append_part(setting, record.text("threads") + " threads");
    if (differs("source")) {
      append_part(setting,
                  record.text("source").empty() ? "this run" : tail(record.text("source"), 2));
    }
    const double length = record.median("context_length").value_or(0);
    for (int copy = 1;; ++copy) {
      const std::string name = copy == 1 ? setting : fmt::format("{} ({})", setting, copy);
      auto series = std::ranges::find_if(
          all, [&](const Series& one) { return one.model == model && one.setting == name; });
      if (series == all.end()) series = all.insert(all.end(), Series{model, name, {}});
      if (series->by_length.emplace(length, &record).second) break;
    }
  }
  return all;
}

std::optional<Spread> spread_of(const TableRecord& record, const Metric& metric) {
  const std::optional<Spread> raw = record.spread(metric.column);
  if (!raw) return std::nullopt;
  return Spread{raw->least * metric.scale, raw->median * metric.scale, raw->most * metric.scale};
}

// At most kChartColors series, so that each has its own colour.
std::string chart_section(const std::vector<const Series*>& group) {
  const auto is_first_model = [&](const Series* one) { return one->model == group[0]->model; };
  const bool one_model = std::ranges::all_of(group, is_first_model);
  const bool is_sweep =
      std::ranges::any_of(group, [](const Series* one) { return one->by_length.size() > 1; });
  std::vector<ChartSeries> lines;
  for (const Series* one : group) {
    std::string label = one_model ? "" : one->model;
    append_part(label, one->setting);
    lines.push_back({.label = label, .color = lines.size()});
  }

  std::string html =
      fmt::format("<h2>{}</h2>\n", one_model ? escape_html(group[0]->model) : "Charts");
  if (is_sweep) html += chart_legend(lines);
  html += "<div class='charts'>\n";
  std::string missing;
  for (const Metric& metric : kMetrics) {
    bool has_points = false;
    for (ChartSeries& line : lines) {
      line.points.clear();
      for (const auto& [length, record] : group[line.color]->by_length) {
        if (const auto value = spread_of(*record, metric)) line.points.push_back({length, *value});
      }
      has_points = has_points || !line.points.empty();
    }
    if (!has_points) {
      append_part(missing, std::string(metric.title));
      continue;
    }
    html += fmt::format(
        "<figure><figcaption><b>{}</b><small>{}, {} is better</small></figcaption>\n{}</figure>\n",
        metric.title, metric.unit, metric.better,
        is_sweep ? line_chart(lines, metric.title) : bar_chart(lines));
  }
  html += "</div>\n";
  return missing.empty() ? html : html + fmt::format("<p>Not measured: {}</p>\n", missing);
}

// All together while colours last, and otherwise model by model.
std::string chart_sections(const std::vector<Series>& all) {
  std::vector<std::vector<const Series*>> groups;
  for (const Series& series : all) {
    auto group = std::ranges::find_if(groups, [&](const auto& members) {
      return members.size() < kChartColors &&
             (all.size() <= kChartColors || members[0]->model == series.model);
    });
    if (group == groups.end()) group = groups.emplace(groups.end());
    group->push_back(&series);
  }
  std::string html;
  for (const auto& group : groups) html += chart_section(group);
  return html;
}

constexpr std::string_view kNoValue = "<td>&ndash;</td>";

std::string text_cell(const std::string& text) {
  return text.empty() ? std::string(kNoValue) : fmt::format("<td>{}</td>", escape_html(text));
}

std::string share_cell(std::optional<double> share) {
  return text_cell(share ? fmt::format("{:.0f}%", 100 * *share) : "");
}

std::string start_row(const TableRecord& record, const std::string& model,
                      const std::string& setting) {
  return fmt::format("<tr><td title='{}'>{}<small>{}</small></td>",
                     escape_html(record.text("model")), escape_html(model), escape_html(setting));
}

std::string determinism_cell(const TableRecord& record) {
  const std::size_t trials = record.rows().size();
  if (trials < 2 || record.text("prefill_logits_sha256").empty()) return std::string(kNoValue);
  for (const char* column :
       {"prefill_logits_sha256", "first_decode_logits_sha256", "final_logits_sha256"}) {
    for (std::size_t trial = 1; trial < trials; ++trial) {
      if (record.text(column, trial) != record.text(column)) return "<td class='bad'>differ</td>";
    }
  }
  return "<td>equal</td>";
}

std::string table(std::string_view title, std::string_view remark, std::string_view heads,
                  const std::string& rows, std::string_view style = "") {
  if (rows.empty()) return "";
  return fmt::format(
      "<h2>{}</h2>\n<p>{}</p>\n<div class='table {}'><table>\n<tr><th>Model</th>{}</tr>\n{}"
      "</table></div>\n",
      title, remark, style, heads, rows);
}

std::string figures_table(const std::vector<Series>& all) {
  std::string heads = "<th>Prompt + output</th><th>Trials</th>";
  for (const Metric& metric : kMetrics) {
    heads += fmt::format("<th>{}<small>{}</small></th>", metric.title, metric.unit);
  }
  std::string rows;
  for (const Series& series : all) {
    for (const auto& [length, record] : series.by_length) {
      rows += start_row(*record, series.model, series.setting);
      rows += text_cell(record->text("prompt_length") + "\xC2\xA0+\xC2\xA0" +
                        record->text("output_tokens"));
      rows +=
          text_cell(record->median("end_to_end_ms") ? std::to_string(record->rows().size()) : "");
      for (const Metric& metric : kMetrics) {
        const std::optional<Spread> value = spread_of(*record, metric);
        rows += text_cell(value ? format_amount(value->median) : "");
      }
      rows += determinism_cell(*record) + "</tr>\n";
    }
  }
  return table("Figures", "A dash stands for what was not measured.",
               heads + "<th>Logits<small>across trials</small></th>", rows);
}

std::string devices_table(const std::vector<Series>& all) {
  std::string rows;
  for (const Series& series : all) {
    for (const auto& [length, record] : series.by_length) {
      rows += start_row(*record, series.model, series.setting) + text_cell(format_amount(length));
      for (const std::string phase : {"prefill", "decode"}) {
        rows += text_cell(record->text(phase + "_ran_on"));
        rows += share_cell(record->median(phase + "_npu_utilization"));
        rows += share_cell(record->median(phase + "_gpu_active_fraction"));
      }
      const std::string source = record->text("source");
      rows +=
          fmt::format("<td>{}<small>{}</small></td></tr>\n", escape_html(record->text("hardware")),
                      source.empty() ? "this run" : escape_html(tail(source, 2)));
    }
  }
  return table("Where it ran", "The drivers' counters cover the whole machine.",
               "<th>Context</th><th>Prefill on</th><th>NPU busy<small>prefill</small></th>"
               "<th>GPU active<small>prefill</small></th><th>Decode on</th>"
               "<th>NPU busy<small>decode</small></th><th>GPU active<small>decode</small></th>"
               "<th>Hardware</th>",
               rows);
}

std::string failures_table(std::span<const TableRecord> records) {
  std::string rows;
  for (const TableRecord& record : records) {
    if (record.ok()) continue;
    rows += start_row(record, short_name(record.text("model"), records), setting_of(record));
    rows +=
        fmt::format("{}<td class='bad'>{}</td></tr>\n", text_cell(record.text("context_length")),
                    escape_html(record.text("error")));
  }
  return table("Failed", "These are in no chart.", "<th>Context</th><th>Error</th>", rows, "words");
}

}  // namespace

std::string bench_report(std::span<const TableRecord> records) {
  const std::vector<Series> series = group_series(records);
  const auto measured = std::ranges::count_if(records, &TableRecord::ok);
  std::set<std::string> hardware;
  for (const TableRecord& record : records) {
    if (record.ok()) hardware.insert(record.text("hardware"));
  }
  std::string devices;
  for (const std::string& name : hardware) append_part(devices, name);

  std::string html = fmt::format(
      "{}{}</style>\n<h1>Nybble benchmark</h1>\n<p>{}</p>\n"
      "<p>{} of {} configurations were measured. Each figure is the median of its trials; in a "
      "line chart, a whisker spans them.</p>\n",
      kHead, kChartStyle, escape_html(devices), measured, records.size());
  html += chart_sections(series);
  html += figures_table(series);
  html += devices_table(series);
  html += failures_table(records);
  return html + "</html>\n";
}

}  // namespace nybble::cli
