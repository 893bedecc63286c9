#pragma once

#include <cstdint>
#include <ctime>
#include <string>

#include "server/routes/call.h"

// What Ollama's routes share.
namespace nybble::server {

// As in RFC 3339, in UTC.
std::string ollama_time(std::time_t time);

inline std::int64_t nanoseconds(double seconds) { return static_cast<std::int64_t>(seconds * 1e9); }

// Ollama loads a model anew to suit these "options". Here they must suit it as it is.
void check_load_options(const Fields& options, const Offer& offer);

}  // namespace nybble::server
