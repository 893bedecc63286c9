#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "devices/survey.h"

namespace nybble::placement {

// Remembers the survey of one model on one machine. Speeds are kept rather than a choice, since the
// choice also depends on the goal and on the memory that is free.
class SurveyFile {
 public:
  SurveyFile() = default;  // remembers nothing
  // `key` describes the model and the machine. Each finding records its own driver.
  SurveyFile(const std::filesystem::path& folder, const std::string& key);

  const std::filesystem::path& path() const { return path_; }

  // Where the device's CompileMarker goes. Empty if path() is.
  std::filesystem::path marker(const std::string& device) const;

  // Nothing if the file is absent, damaged or of another version.
  std::optional<Survey> read() const;

  // Whole or not at all. Throws if it cannot be written.
  void write(const Survey& survey) const;

 private:
  std::filesystem::path path_;
};

}  // namespace nybble::placement
