#pragma once

#include "server/routes/routes.h"

// Who may call. Each check throws a Refusal.
namespace nybble::server {

// A web page can make a browser call in two ways: from its own origin, which the browser states, or
// by pointing its own name at this machine, which shows in Host. Neither passes unless allowed.
// Gives the headers that let an allowed page read the response.
Headers check_caller(const HttpRequest& request, const RouteOptions& options);

void check_api_key(const HttpRequest& request, const RouteOptions& options);

// Its size, as sent or as announced, and its encoding.
void check_body(const HttpRequest& request, const RouteOptions& options);

}  // namespace nybble::server
