#include "rounding/weight_settings.h"

#include <functional>
#include <system_error>

#include "base/error.h"
#include "base/paths.h"

namespace nybble {

WeightSettings WeightSettings::of(const LoadOptions& options) {
  WeightSettings settings{.low_bit = parse_low_bit(options.low_bit),
                          .group_size = options.group_size,
                          .keep_float = options.keep_float,
                          .mixed_precision = options.mixed_precision,
                          .disk_embedding = options.disk_embedding,
                          .imatrix = options.imatrix,
                          .calibrate = options.calibrate,
                          .calibration_text = options.calibration_text};
  in_groups(settings.low_bit.encoding, options.group_size);  // throws if it cannot have them
  if (!options.embedding_low_bit.empty()) {
    settings.embedding = parse_low_bit(options.embedding_low_bit, "the embedding's low-bit type");
  }
  if (settings.embedding && options.disk_embedding) {
    fail(ErrorKind::invalid_argument,
         "an embedding that stays on disk keeps the type of its file, so it cannot be given {}; "
         "leave out one of the two options",
         options.embedding_low_bit);
  }
  if (!options.calibrate && !options.calibration_text.empty()) {
    fail(ErrorKind::invalid_argument, "calibration_text is only read with calibrate; set that too");
  }
  if (options.calibrate && !options.imatrix.empty()) {
    fail(ErrorKind::invalid_argument,
         "calibrate measures all that an imatrix holds, and more; give only one of them");
  }
  return settings;
}

std::string WeightSettings::identity() const {
  std::string text = " " + low_bit.name;
  if (calibrate) text += fmt::format(" calibrated {}", std::hash<std::string>()(calibration_text));
  if (std::error_code ignored; !imatrix.empty()) {
    text +=
        fmt::format(" {}@{}", real_path(imatrix, ignored).string(),
                    std::filesystem::last_write_time(imatrix, ignored).time_since_epoch().count());
  }
  return text;
}

}  // namespace nybble
