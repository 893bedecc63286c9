#pragma once

#include <string>

#include "nybble/error.h"

namespace nybble {

// A step failed through one row's own values, so the batch's other sequences can be run again.
class RowError : public Error {
 public:
  RowError(int row, const std::string& message) : Error(ErrorKind::bad_file, message), row_(row) {}

  int row() const noexcept { return row_; }

 private:
  int row_;
};

}  // namespace nybble
