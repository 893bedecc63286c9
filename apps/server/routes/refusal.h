#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace nybble::server {

// A request's failure, with what either API needs to report it.
struct Refusal : std::runtime_error {
  Refusal(int http_status, const std::string& message, std::string field = {},
          std::string short_code = {})
      : std::runtime_error(message),
        status(http_status),
        param(std::move(field)),
        code(std::move(short_code)) {}

  int status;
  std::string param;  // such as "messages[2].role"
  std::string code;   // such as "model_not_found"
};

}  // namespace nybble::server
