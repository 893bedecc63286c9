#pragma once

#include <string>

#include "nybble/error.h"

namespace nybble {

// A step failed because of one row's values, such as a NaN. The batch's other sequences can be run
// again without that one.
class RowError : public Error {
 public:
  RowError(int row, const std::string& message) : Error(ErrorKind::bad_file, message), row_(row) {}

  int row() const noexcept { return row_; }

 private:
  int row_;
};

}  // namespace nybble
