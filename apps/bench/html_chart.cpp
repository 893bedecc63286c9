#include "bench/html_chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

namespace nybble::cli {

const std::string_view kChartStyle = R"(
.c0 { --c: #0072b2 } .c1 { --c: #d55e00 } .c2 { --c: #00875f } .c3 { --c: #b5569a }
.c4 { --c: #a87b00 } .c5 { --c: #2f9fd0 } .c6 { --c: #6b4fbb } .c7 { --c: #66707a }
@media (prefers-color-scheme: dark) {
  .c0 { --c: #5aa9f0 } .c1 { --c: #ff8f4d } .c2 { --c: #35c89b } .c3 { --c: #e58fcb }
  .c4 { --c: #e6c84f } .c5 { --c: #8fe3f5 } .c6 { --c: #a893f5 } .c7 { --c: #aab3bc }
}
.legend { display: flex; flex-wrap: wrap; gap: 4px 24px; margin: 0 0 14px; padding: 0;
  font-size: 13px }
.legend li { display: flex; gap: 7px; align-items: baseline; overflow-wrap: anywhere }
.legend svg { flex: none; width: 13px; height: 13px; align-self: center }
.marker { fill: var(--c) }
.bar { margin-top: 9px; font-size: 13px; overflow-wrap: anywhere }
.bar div { display: flex; gap: 8px; align-items: center; margin-right: 64px; white-space: nowrap }
.bar i { flex: none; min-width: 1px; height: 14px; border-radius: 0 3px 3px 0; background: var(--c) }
.plot { display: block; width: 100%; margin-top: 6px }
.plot text { fill: var(--muted); font-size: 12px }
.plot .grid { stroke: var(--line) }
.plot .trace { fill: none; stroke: var(--c); stroke-width: 2 }
)";

namespace {

// The plot's area within the 420 x 250 picture.
constexpr double kLeft = 56;
constexpr double kRight = 396;
constexpr double kTop = 12;
constexpr double kBottom = 204;

// Shapes tell series apart where colours do not.
constexpr auto kMarkers = std::to_array<std::string_view>(
    {"m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0", "m-4-4h8v8h-8z", "m0-5.5l5.5 9.5h-11z",
     "m0-5.5l5.5 5.5l-5.5 5.5l-5.5-5.5z", "m0 5.5l5.5-9.5h-11z",
     "m-2-5.5h4v3.5h3.5v4h-3.5v3.5h-4v-3.5h-3.5v-4h3.5z", "m5.5 0l-9.5 5.5v-11z",
     "m-5.5 0l9.5 5.5v-11z"});
static_assert(kMarkers.size() == kChartColors);

std::string describe(const ChartSeries& series, const ChartPoint& point) {
  return fmt::format("{} at {:.0f} tokens: {} (from {} to {})", escape_html(series.label),
                     point.length, format_amount(point.value.median),
                     format_amount(point.value.least), format_amount(point.value.most));
}

double highest(std::span<const ChartSeries> all, double Spread::* part) {
  double most = 0;
  for (const ChartSeries& series : all) {
    for (const ChartPoint& point : series.points) most = std::max(most, point.value.*part);
  }
  return most > 1e-9 ? most : 1;
}

// 1, 2 or 5 times a power of ten, such that five steps cover `top`.
double grid_step(double top) {
  const double power = std::pow(10, std::floor(std::log10(top / 5)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= top / 5) return factor * power;
  }
  return 10 * power;
}

}  // namespace

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (std::string_view("&<>\"'").find(letter) != std::string_view::npos) {
      escaped += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      escaped += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return escaped;
}

std::string format_amount(double value) {
  if (value < 99.95 || value >= 1e12) return fmt::format("{:.3g}", value);
  std::string digits = fmt::format("{:.0f}", value);
  for (std::size_t at = digits.size(); at > 3; at -= 3) digits.insert(at - 3, ",");
  return digits;
}

std::string chart_legend(std::span<const ChartSeries> series) {
  std::string html = "<ul class='legend'>";
  for (const ChartSeries& one : series) {
    html += fmt::format(
        "<li class='c{}'><svg viewBox='-6 -6 12 12'><path class='marker' d='M0 0{}'/></svg>{}</li>",
        one.color, kMarkers[one.color], escape_html(one.label));
  }
  return html + "</ul>\n";
}

std::string bar_chart(std::span<const ChartSeries> series) {
  const double top = highest(series, &Spread::median);
  std::string html;
  for (const ChartSeries& one : series) {
    for (const ChartPoint& point : one.points) {
      html += fmt::format(
          "<div class='bar c{}' title='{}'>{} &middot; {}&nbsp;tokens"
          "<div><i style='width:{:.1f}%'></i><b>{}</b></div></div>\n",
          one.color, describe(one, point), escape_html(one.label), format_amount(point.length),
          std::max(0.0, point.value.median / top * 100), format_amount(point.value.median));
    }
  }
  return html;
}

std::string line_chart(std::span<const ChartSeries> series, std::string_view title) {
  std::set<double> lengths;
  for (const ChartSeries& one : series) {
    for (const ChartPoint& point : one.points) lengths.insert(point.length);
  }
  const auto octaves = [&](double length) {
    return std::log2(std::max(length, 1.0) / std::max(*lengths.begin(), 1.0));
  };
  const auto x = [&](double length) {
    const double span = octaves(*lengths.rbegin());
    return std::lerp(kLeft + 16, kRight, span > 0 ? octaves(length) / span : 0.5);
  };
  const double top = highest(series, &Spread::most);
  const double step = grid_step(top);
  const int steps = static_cast<int>(std::ceil(top / step));
  const auto y = [&](double value) {
    return std::lerp(kBottom, kTop, std::max(0.0, value / step / steps));
  };

  std::string svg = fmt::format(
      "<svg class='plot' viewBox='0 0 420 250' role='img' aria-label='{}'>", escape_html(title));
  for (int line = 0; line <= steps; ++line) {
    svg += fmt::format(
        "<path class='grid' d='M{0} {1:.1f}H412'/>"
        "<text x='{0}' y='{1:.1f}' dx='-7' dy='4' text-anchor='end'>{2}</text>",
        kLeft, y(line * step), format_amount(line * step));
  }
  double labelled = 0;
  for (const double length : lengths) {
    if (x(length) - labelled < 40) continue;  // no room beside the last label
    labelled = x(length);
    svg += fmt::format("<text x='{:.1f}' y='223' text-anchor='middle'>{}</text>", labelled,
                       format_amount(length));
  }
  svg += "<text x='234' y='244' text-anchor='middle'>context length, tokens</text>\n";

  for (const ChartSeries& one : series) {
    std::string trace;
    std::string marks;
    for (const ChartPoint& point : one.points) {
      const std::string at = fmt::format("{:.1f} {:.1f}", x(point.length), y(point.value.median));
      trace += (trace.empty() ? "M" : "L") + at;
      marks += fmt::format(
          "<path class='trace' opacity='.5' d='M{:.1f} {:.1f}V{:.1f}'/>"
          "<path class='marker' d='M{}{}'><title>{}</title></path>",
          x(point.length), y(point.value.least), y(point.value.most), at, kMarkers[one.color],
          describe(one, point));
    }
    svg +=
        fmt::format("<g class='c{}'><path class='trace' d='{}'/>{}</g>\n", one.color, trace, marks);
  }
  return svg + "</svg>\n";
}

}  // namespace nybble::cli
