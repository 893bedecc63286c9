#pragma once

#include "server/routes/routes.h"

// Checks of who may call the server. Each throws a Refusal.
namespace nybble::server {

// Refuses calls from web pages that are neither local nor allowed. A cross-origin call shows in the
// Origin header, and DNS rebinding in the Host header. Returns the CORS headers for an allowed
// page.
Headers check_caller(const HttpRequest& request, const RouteOptions& options);

// What the client gives as its key, even if the server asks for none.
std::optional<std::string_view> presented_key(const HttpRequest& request);

void check_api_key(const HttpRequest& request, const RouteOptions& options);

// Checks the body's encoding and its size, as sent or as announced. Returns the size.
std::size_t check_body(const HttpRequest& request, const RouteOptions& options);

}  // namespace nybble::server
