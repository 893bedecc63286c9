// The formulas of docs/reference/benchmark.md.
#include <algorithm>

#include "base/error.h"
#include "bench/record.h"

namespace nybble::cli {
namespace {

using Number = std::optional<double>;

const Json& typed_member(const Json& object, const std::string& key, Json::value_t type) {
  const Json& value = member(object, key);
  if (value.is_null() || value.type() == type) return value;
  fail(ErrorKind::bad_file, "{} is of type {}, but must be an {}", key, value.type_name(),
       Json(type).type_name());
}

const Json& object_at(const Json& object, const std::string& key) {
  return typed_member(object, key, Json::value_t::object);
}

const Json& array_at(const Json& object, const std::string& key) {
  return typed_member(object, key, Json::value_t::array);
}

double amount(const Json& value, std::string_view name) {
  if (!value.is_number() || value.get<double>() < 0) {
    fail(ErrorKind::bad_file, "{} must be a number of at least 0", name);
  }
  return value.get<double>();
}

Number amount_at(const Json& object, const std::string& key) {
  const Json& value = member(object, key);
  return value.is_null() ? Number() : amount(value, key);
}

Json ratio(Number dividend, Number divisor) {
  return dividend && divisor > 0 ? Json(*dividend / *divisor) : Json();
}

Json milliseconds(Number seconds) { return seconds ? Json(1e3 * *seconds) : Json(); }

void derive_phase(Json& phase, const Json& idle_watts) {
  const Number seconds = amount_at(phase, "seconds");
  const Json& gross = object_at(phase, "gross_j");
  Json watts;
  Json net;
  for (const auto& entry : gross.items()) {
    const Number joules = amount_at(gross, entry.key());
    const Number idle = amount_at(idle_watts, entry.key());
    watts[entry.key()] = ratio(joules, seconds);
    net[entry.key()] =
        joules && idle && seconds ? Json(std::max(0.0, *joules - *idle * *seconds)) : Json();
  }
  phase["watts"] = watts;
  phase["net_j"] = net;
  phase["npu_utilization"] =
      ratio(amount_at(phase, "npu_busy_delta_us"), 1e6 * seconds.value_or(0));
}

// A domain that a phase ran without has no total.
Json total_joules(const Json& trial, const std::string& key) {
  Json totals;
  for (const auto& entry : member(member(trial, "prefill"), key).items()) {
    Number total = 0;
    for (const char* name : kPhases) {
      const Json& phase = member(trial, name);
      if (!amount_at(phase, "seconds")) continue;
      const Number joules = amount_at(member(phase, key), entry.key());
      total = total && joules ? Number(*total + *joules) : Number();
    }
    totals[entry.key()] = or_null(total);
  }
  return totals;
}

struct Counts {
  double prompt = 0;
  double output = 0;
  double sequences = 1;
};

Json metrics_of(const Json& trial, const Counts& counts) {
  const Number prefill = amount_at(member(trial, "prefill"), "seconds");
  if (!prefill) fail(ErrorKind::bad_file, "a trial has no prefill seconds");
  const Number first = amount_at(member(trial, "first_decode"), "seconds");
  const Json& steady = member(trial, "steady_decode");
  const double decode = first.value_or(0) + amount_at(steady, "seconds").value_or(0);
  const double total = *prefill + decode;

  std::vector<double> latencies;
  for (const Json& latency : array_at(steady, "token_latencies_s")) {
    latencies.push_back(amount(latency, "each of token_latencies_s"));
  }
  const Number median = percentile(latencies, 0.5);
  const double inputs = counts.prompt * counts.sequences;
  const double outputs = counts.output * counts.sequences;
  // The rate of several sequences needs the times of each, so it is kept as it was measured.
  const Json decode_rate = counts.sequences > 1
                               ? or_null(amount_at(member(trial, "metrics"), "decode_tokens_per_s"))
                               : ratio(counts.output - 1, decode);
  return {{"ttft_ms", milliseconds(prefill)},
          {"prefill_tokens_per_s", ratio(inputs, prefill)},
          {"steady_tpot_ms", milliseconds(median)},
          {"steady_tpot_p95_ms", milliseconds(percentile(latencies, 0.95))},
          {"handoff_plus_first_decode_ms", milliseconds(first)},
          {"handoff_estimate_ms",
           first && median ? milliseconds(std::max(0.0, *first - *median)) : Json()},
          {"decode_tokens_per_s", decode_rate},
          {"end_to_end_ms", 1e3 * total},
          {"output_tokens_per_s_e2e", ratio(outputs, total)},
          {"all_tokens_per_s_e2e", ratio(inputs + outputs, total)}};
}

}  // namespace

const Json& member(const Json& object, const std::string& key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

void derive_metrics(Json& record) {
  if (!member(record, "ok").is_boolean()) {
    fail(ErrorKind::bad_file, "it is not a benchmark record: \"ok\" must be true or false");
  }
  if (const Json& version = member(record, "schema_version"); !version.is_null() && version != 1) {
    fail(ErrorKind::unsupported, "its schema_version is not 1; use a newer Nybble");
  }
  if (array_at(record, "trials").empty()) return;
  const Counts counts{.prompt = amount(member(record, "prompt_length"), "prompt_length"),
                      .output = amount(member(record, "output_tokens"), "output_tokens"),
                      .sequences = amount_at(record, "sequences").value_or(1)};
  if (!amount_at(record, "context_length"))
    record["context_length"] = counts.prompt + counts.output;
  const Json& idle_watts = object_at(record, "idle_watts");
  for (Json& trial : record["trials"]) {
    for (const char* name : kPhases) {
      if (!object_at(trial, name).is_null()) derive_phase(trial[name], idle_watts);
    }
    const Json metrics = metrics_of(trial, counts);
    if (object_at(trial, "metrics").is_null()) trial["metrics"] = Json::object();
    trial["metrics"].update(metrics);
    const Json energy = {{"gross_j", total_joules(trial, "gross_j")},
                         {"net_j", total_joules(trial, "net_j")}};
    trial["energy"] = energy;
  }
}

}  // namespace nybble::cli
