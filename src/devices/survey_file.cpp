#include "devices/survey_file.h"

#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>

#include "base/durable_file.h"
#include "base/error.h"
#include "base/json.h"

namespace nybble::placement {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;
constexpr double kLargestAmount = 1e15;

// FNV-1a: std::hash may change from one build to the next.
std::uint64_t stable_hash(const std::string& text) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : text) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return hash;
}

double amount(const Json& object, const char* key) {
  const auto value = object.at(key).get<double>();
  if (std::isnan(value) || value < 0 || value > kLargestAmount) {
    fail(ErrorKind::bad_file, "{} is out of range", key);
  }
  return value;
}

Json speed_json(const Speed& speed) {
  Json json = {{"step_seconds", speed.step_seconds},
               {"row_seconds", speed.row_seconds},
               {"decode_seconds", speed.decode_seconds},
               {"handover_seconds", speed.handover_seconds}};
  if (speed.prompt_joules && speed.decode_joules) {
    json["prompt_joules"] = *speed.prompt_joules;
    json["decode_joules"] = *speed.decode_joules;
  }
  return json;
}

Speed read_speed(const Json& json) {
  Speed speed{.step_seconds = amount(json, "step_seconds"),
              .row_seconds = amount(json, "row_seconds"),
              .decode_seconds = amount(json, "decode_seconds"),
              .handover_seconds = amount(json, "handover_seconds")};
  if (json.contains("prompt_joules")) {
    speed.prompt_joules = amount(json, "prompt_joules");
    speed.decode_joules = amount(json, "decode_joules");
  }
  if (speed.prompt_seconds(1) == 0 || speed.decode_seconds == 0 || speed.prompt_joules == 0.0 ||
      speed.decode_joules == 0.0) {
    fail(ErrorKind::bad_file, "no work is free");
  }
  return speed;
}

Json finding_json(const Finding& finding) {
  const std::optional<MemoryDomain>& own = finding.own_memory;
  return {{"device", finding.device},
          {"driver", finding.driver},
          {"speed", finding.speed ? speed_json(*finding.speed) : Json()},
          {"problem", finding.problem},
          {"lacked_memory", finding.lacked_memory},
          {"weight_bytes", finding.memory.weights},
          {"cache_bytes", finding.memory.cache},
          {"scratch_bytes", finding.memory.scratch},
          {"own_memory", own ? Json{{"name", own->name}, {"free_bytes", own->free_bytes}} : Json()},
          {"compile_seconds", finding.compile_seconds},
          {"distance", finding.distance}};
}

std::optional<MemoryDomain> read_domain(const Json& json) {
  if (json.is_null()) return std::nullopt;
  return MemoryDomain{json.at("name").get<std::string>(),
                      static_cast<std::size_t>(amount(json, "free_bytes"))};
}

Finding read_finding(const Json& json) {
  const auto bytes = [&](const char* key) { return static_cast<std::size_t>(amount(json, key)); };
  const Json& speed = json.at("speed");
  return {.device = json.at("device").get<std::string>(),
          .driver = json.at("driver").get<std::string>(),
          .speed = speed.is_null() ? std::nullopt : std::optional(read_speed(speed)),
          .problem = json.at("problem").get<std::string>(),
          .lacked_memory = json.at("lacked_memory").get<bool>(),
          .memory = {bytes("weight_bytes"), bytes("cache_bytes"), bytes("scratch_bytes")},
          .own_memory = read_domain(json.value("own_memory", Json())),
          .compile_seconds = amount(json, "compile_seconds"),
          .distance = amount(json, "distance")};
}

}  // namespace

SurveyFile::SurveyFile(const std::filesystem::path& folder, const std::string& key)
    : path_(folder / fmt::format("{:016x}.json", stable_hash(key))) {}

std::filesystem::path SurveyFile::marker(const std::string& device) const {
  if (path_.empty()) return {};
  return std::filesystem::path(path_).replace_extension(device + ".compiling");
}

std::optional<Survey> SurveyFile::read() const {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path_, ignored)) return std::nullopt;
  try {
    const Json json = read_json_file(path_);
    if (json.at("version") != kVersion) return std::nullopt;
    const bool timed = !json.at("cpu").is_null();
    Survey survey{.cpu = timed ? read_speed(json.at("cpu")) : Speed{}};
    for (const Json& finding : json.at("devices")) {
      if (survey.findings.emplace_back(read_finding(finding)).speed && !timed) return std::nullopt;
    }
    return survey;
  } catch (const Error&) {
    return std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

void SurveyFile::write(const Survey& survey) const {
  if (path_.empty()) {
    fail(ErrorKind::io, "there is no cache folder; set HOME or XDG_CACHE_HOME");
  }
  Json json = {{"version", kVersion},
               {"cpu", survey.cpu.decode_seconds > 0 ? speed_json(survey.cpu) : Json()},
               {"devices", Json::array()}};
  for (const Finding& finding : survey.findings) json["devices"].push_back(finding_json(finding));
  replace_file(path_, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace nybble::placement
