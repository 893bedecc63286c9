#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <utility>

// The chat page's files, which are built into the program.
namespace nybble::server {

struct PageFile {
  std::string_view content_type;
  std::string_view bytes;
};

// For "/" and the files that it names. They hold no secret, so they need no API key.
std::optional<PageFile> page_file(std::string_view path);

// Sent with each file. The page can run only its own scripts, cannot turn a string into markup,
// reaches only its own server, and shows only the images that its user chose.
inline constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kPageHeaders{{
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
     "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'; trusted-types 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Referrer-Policy", "no-referrer"},
    {"Cache-Control", "no-cache"},
}};

}  // namespace nybble::server
