#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "server/routes/catalog.h"

namespace nybble::server {

// What one request took of its model.
struct Usage {
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t output_tokens = 0;
  std::int64_t drafted_tokens = 0;
  std::int64_t accepted_tokens = 0;
  double first_token_seconds = 0;  // 0 if there was none
};

// Safe from several threads.
class Metrics {
 public:
  // `route` is from the table of routes, and `offer` may be null: no label is a client's text.
  void count(std::string_view route, int status, double seconds, const Offer* offer,
             const Usage& usage);

  // Prometheus's text format, version 0.0.4.
  std::string render(const Catalog& catalog, int requests_in_flight,
                     std::size_t request_bytes) const;

 private:
  static constexpr std::array kBounds = {0.01, 0.025, 0.05, 0.1,  0.25, 0.5,  1.0,
                                         2.5,  5.0,   10.0, 30.0, 60.0, 300.0};
  struct Histogram {
    void add(double seconds);
    std::string lines(std::string_view name, std::string_view label) const;

    std::array<std::int64_t, kBounds.size()> within{};
    std::int64_t count = 0;
    double sum = 0;
  };
  struct Totals {
    Usage usage;
    Histogram first_token;
    Histogram duration;
  };

  mutable std::mutex mutex_;
  std::map<std::pair<std::string_view, int>, std::int64_t> requests_;
  std::map<const Offer*, Totals> totals_;
};

}  // namespace nybble::server
