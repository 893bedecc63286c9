#pragma once

#include <string>
#include <vector>

#include "server/http/http_server.h"

namespace nybble::cli {

struct ServeArguments {
  std::vector<std::string> models;
  LoadOptions load;
  server::RouteOptions routes;
  server::ListenOptions listen;
  bool no_api_key = false;  // serves other machines with no key, where one would be made
  bool quiet = false;
  bool json = false;
};

// Returns once a signal has stopped the server.
void serve(const ServeArguments& arguments);

}  // namespace nybble::cli
