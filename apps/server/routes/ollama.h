#pragma once

#include <cstdint>
#include <ctime>
#include <string>

// What Ollama's routes share.
namespace nybble::server {

// As in RFC 3339, in UTC.
std::string ollama_time(std::time_t time);

inline std::int64_t nanoseconds(double seconds) { return static_cast<std::int64_t>(seconds * 1e9); }

}  // namespace nybble::server
