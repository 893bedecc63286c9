#pragma once

#include "server/routes/routes.h"

// Who may call. Each check throws a Refusal.
namespace nybble::server {

// A web page can make a browser call in two ways: from its own origin, which the browser states, or
// by pointing its own name at this machine, which shows in Host. Neither passes unless it is local,
// or allowed. Gives the headers that let an allowed page read the response.
Headers check_caller(const HttpRequest& request, const RouteOptions& options);

// What the client gives as its key, even if the server asks for none.
std::optional<std::string_view> presented_key(const HttpRequest& request);

void check_api_key(const HttpRequest& request, const RouteOptions& options);

// Its size, as sent or as announced, and its encoding. Gives the size.
std::size_t check_body(const HttpRequest& request, const RouteOptions& options);

}  // namespace nybble::server
