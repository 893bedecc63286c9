#include "server/routes/metrics.h"

#include <fmt/core.h>

#include <vector>

#include "base/machine.h"

namespace nybble::server {
namespace {

std::string model_label(std::string_view name) {
  std::string label = "model=\"";
  for (const char c : name) {
    if (c == '\\' || c == '"' || c == '\n') label += '\\';
    label += c == '\n' ? 'n' : c;
  }
  return label + '"';
}

}  // namespace

void Metrics::Histogram::add(double seconds) {
  for (std::size_t i = 0; i < kBounds.size(); ++i) within[i] += seconds <= kBounds[i] ? 1 : 0;
  ++count;
  sum += seconds;
}

std::string Metrics::Histogram::lines(std::string_view name, std::string_view label) const {
  std::string text;
  for (std::size_t i = 0; i < kBounds.size(); ++i) {
    text += fmt::format("{}_bucket{{{},le=\"{}\"}} {}\n", name, label, kBounds[i], within[i]);
  }
  return text + fmt::format(
                    "{0}_bucket{{{1},le=\"+Inf\"}} {2}\n{0}_sum{{{1}}} {3}\n"
                    "{0}_count{{{1}}} {2}\n",
                    name, label, count, sum);
}

void Metrics::count(std::string_view route, int status, double seconds, const Offer* offer,
                    const Usage& usage) {
  const std::scoped_lock lock(mutex_);
  ++requests_[{route, status}];
  if (offer == nullptr) return;
  Totals& totals = totals_[offer];
  totals.usage.prompt_tokens += usage.prompt_tokens;
  totals.usage.cached_tokens += usage.cached_tokens;
  totals.usage.output_tokens += usage.output_tokens;
  totals.usage.drafted_tokens += usage.drafted_tokens;
  totals.usage.accepted_tokens += usage.accepted_tokens;
  if (usage.first_token_seconds > 0) totals.first_token.add(usage.first_token_seconds);
  if (status == 200) totals.duration.add(seconds);
}

std::string Metrics::render(const Catalog& catalog, int requests_in_flight,
                            std::size_t request_bytes) const {
  struct Row {
    std::string label;
    Totals totals;
    Activity activity;
    const ModelInfo* info;
  };
  std::unique_lock lock(mutex_);
  const auto requests = requests_;
  auto totals = totals_;
  lock.unlock();
  std::vector<Row> rows;
  for (const Offer& offer : catalog.offers()) {
    rows.push_back({model_label(offer.name), totals[&offer],
                    offer.task == Task::generate ? offer.model().activity() : Activity{},
                    &offer.info()});
  }

  std::string text;
  const auto declare = [&](std::string_view name, std::string_view type, std::string_view help) {
    text += fmt::format("# HELP {0} {2}\n# TYPE {0} {1}\n", name, type, help);
  };
  const auto gauge = [&](std::string_view name, std::string_view help, std::size_t value) {
    declare(name, "gauge", help);
    text += fmt::format("{} {}\n", name, value);
  };
  const auto by_model = [&](std::string_view name, std::string_view help,
                            std::int64_t (*value)(const Row&)) {
    declare(name, name.ends_with("_total") ? "counter" : "gauge", help);
    for (const Row& row : rows) text += fmt::format("{}{{{}}} {}\n", name, row.label, value(row));
  };
  const auto histogram = [&](std::string_view name, std::string_view help,
                             Histogram Totals::* member) {
    declare(name, "histogram", help);
    for (const Row& row : rows) text += (row.totals.*member).lines(name, row.label);
  };

  declare("nybble_requests_total", "counter", "Finished requests. 499: the client left.");
  for (const auto& [key, count] : requests) {
    text += fmt::format("nybble_requests_total{{route=\"{}\",status=\"{}\"}} {}\n", key.first,
                        key.second, count);
  }
  gauge("nybble_requests_in_flight", "Requests for a model that have not finished.",
        static_cast<std::size_t>(requests_in_flight));
  gauge("process_resident_memory_bytes", "Resident memory.", resident_memory());
  gauge("nybble_request_memory_bytes", "What requests hold of their budget.", request_bytes);
  by_model("nybble_planned_memory_bytes", "Weights, cache and scratch.", [](const Row& row) {
    const ModelInfo& plan = *row.info;
    return static_cast<std::int64_t>(plan.weight_bytes + plan.cache_bytes + plan.scratch_bytes);
  });
  by_model("nybble_sequences_running", "Sequences in the engine's steps.",
           [](const Row& row) -> std::int64_t { return row.activity.running_requests; });
  by_model("nybble_sequences_waiting", "Sequences that wait for a place or for the cache.",
           [](const Row& row) -> std::int64_t { return row.activity.waiting_requests; });
  by_model("nybble_cache_used_tokens", "Room in the pages that running sequences hold.",
           [](const Row& row) -> std::int64_t { return row.activity.used_cache_tokens; });
  by_model("nybble_cache_tokens", "Room in the whole cache.",
           [](const Row& row) -> std::int64_t { return row.info->cache_tokens; });
  by_model("nybble_prompt_tokens_total", "Tokens of finished prompts.",
           [](const Row& row) { return row.totals.usage.prompt_tokens; });
  by_model("nybble_cached_tokens_total", "Of those, the ones that needed no work.",
           [](const Row& row) { return row.totals.usage.cached_tokens; });
  by_model("nybble_output_tokens_total", "Generated tokens.",
           [](const Row& row) { return row.totals.usage.output_tokens; });
  by_model("nybble_drafted_tokens_total", "Tokens that were guessed ahead.",
           [](const Row& row) { return row.totals.usage.drafted_tokens; });
  by_model("nybble_accepted_tokens_total", "Of those, the ones that became output.",
           [](const Row& row) { return row.totals.usage.accepted_tokens; });
  histogram("nybble_first_token_seconds", "From submitting a prompt to its first token.",
            &Totals::first_token);
  histogram("nybble_request_seconds", "Of requests that succeeded.", &Totals::duration);
  return text;
}

}  // namespace nybble::server
