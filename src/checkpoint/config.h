#pragma once

#include <filesystem>
#include <limits>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nybble/error.h"

namespace nybble {

// Both ends are allowed.
template <typename T>
struct Range {
  T low = std::numeric_limits<T>::lowest();
  T high = std::numeric_limits<T>::max();
};

// Typed access to a JSON object of settings, such as config.json. A null counts as absent, and 1e6
// or 4096.0 as an integer. A value of another type or out of range throws, naming the file and the
// key. Copies are cheap.
class Config {
 public:
  static Config read(const std::filesystem::path& file);

  // `source` names the text in errors.
  static Config parse(std::string_view json, std::string source);
  static Config of(nlohmann::json object, std::string source);

  const nlohmann::json& object() const { return *object_; }
  // The object as JSON text.
  std::string json_text() const;

  const std::string& source() const { return source_; }
  bool empty() const;
  bool has(std::string_view key) const { return find(key) != nullptr; }

  // For the few settings where a null means "none" while an absent key has a default.
  bool is_null(std::string_view key) const;

  std::optional<int> integer(std::string_view key, Range<int> range = {}) const;
  std::optional<double> number(std::string_view key, Range<double> range = {}) const;
  std::optional<bool> flag(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;

  // A lone value reads as a list of one, and an absent key as an empty list.
  std::vector<int> integers(std::string_view key, Range<int> range = {}) const;
  std::vector<double> numbers(std::string_view key, Range<double> range = {}) const;
  std::vector<std::string> texts(std::string_view key) const;

  // A nested object; empty if absent.
  Config section(std::string_view key) const;
  std::vector<std::string> keys() const;

  template <typename T>
  T required(std::string_view key, std::optional<T> value) const {
    if (!value) reject(key, "is missing");
    return *std::move(value);
  }

  // Throws "<file>: <key> <problem>".
  [[noreturn]] void reject(std::string_view key, std::string_view problem,
                           ErrorKind kind = ErrorKind::bad_file) const;

 private:
  Config(std::shared_ptr<const nlohmann::json> object, std::string source, std::string prefix);

  const nlohmann::json* find(std::string_view key) const;
  std::vector<const nlohmann::json*> items(std::string_view key) const;
  int to_integer(std::string_view key, const nlohmann::json& value, Range<int> range) const;
  double to_number(std::string_view key, const nlohmann::json& value, Range<double> range) const;
  std::string to_text(std::string_view key, const nlohmann::json& value) const;

  std::shared_ptr<const nlohmann::json> object_;
  std::string source_;
  std::string prefix_;  // the keys of the enclosing sections
};

}  // namespace nybble
