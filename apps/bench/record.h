#pragma once

#include <array>
#include <span>

#include "bench/result.h"
#include "console/json_value.h"

namespace nybble::cli {

// The keys of a trial's phases.
inline constexpr std::array kPhases = {"prefill", "first_decode", "steady_decode"};

Json bench_record(const BenchResult& result, std::span<const DeviceInfo> devices);

// Fills in all that follows from a record's raw times and counters, whoever made the record.
// Throws, naming the key, on a value that cannot be right.
void derive_metrics(Json& record);

// Null if it is absent.
const Json& member(const Json& object, const std::string& key);

}  // namespace nybble::cli
