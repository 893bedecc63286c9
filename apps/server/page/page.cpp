#include "page.h"

#include <page_files.h>

namespace nybble::server {
namespace {

std::string_view page_content_type(std::string_view name) {
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return "text/html; charset=utf-8";
}

}  // namespace

std::optional<PageFile> page_file(std::string_view path) {
  if (!path.starts_with('/')) return std::nullopt;
  const std::string_view wanted = path == "/" ? "index.html" : path.substr(1);
  for (const auto& [name, bytes] : kEmbeddedFiles) {
    if (name == wanted) return PageFile{.content_type = page_content_type(name), .bytes = bytes};
  }
  return std::nullopt;
}

}  // namespace nybble::server
