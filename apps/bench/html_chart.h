#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bench/table.h"

// Charts as HTML and SVG with no script. kChartStyle holds the classes that they use.
namespace nybble::cli {

extern const std::string_view kChartStyle;

inline constexpr std::size_t kChartColors = 8;

// Safe between tags and inside a quoted attribute.
std::string escape_html(std::string_view text);

// Three significant digits, or whole and with commas: "0.0412", "37.7", "2,714".
std::string format_amount(double value);

struct ChartPoint {
  double length = 0;  // tokens
  Spread value;
};

struct ChartSeries {
  std::string label;
  std::size_t color = 0;           // below kChartColors; also picks the marker's shape
  std::vector<ChartPoint> points;  // by ascending length
};

std::string chart_legend(std::span<const ChartSeries> series);

// A labelled bar for each point.
std::string bar_chart(std::span<const ChartSeries> series);

// Over the length, on a logarithmic axis. At least one series has a point.
std::string line_chart(std::span<const ChartSeries> series, std::string_view title);

}  // namespace nybble::cli
