#include "base/paths.h"

#include "base/windows/win32.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

// Empty if the path does not exist, or its drive cannot say.
std::wstring final_name(const fs::path& path) {
  std::error_code error;
  const win32::Handle entry = win32::open(path, 0, error);
  if (error) return {};
  std::wstring name = win32::fetch_text([&](wchar_t* text, DWORD capacity) {
    return GetFinalPathNameByHandleW(entry.get(), text, capacity, VOLUME_NAME_DOS);
  });
  if (name.starts_with(LR"(\\?\UNC\)")) return name.erase(2, 6);
  return name.starts_with(LR"(\\?\)") ? name.substr(4) : name;
}

}  // namespace

fs::path absolute_path(const fs::path& path, std::error_code& error) {
  const std::wstring full = win32::fetch_text([&](wchar_t* text, DWORD capacity) {
    return GetFullPathNameW(path.c_str(), capacity, text, nullptr);
  });
  error = full.empty() ? win32::last_error() : std::error_code();
  return full;
}

fs::path real_path(const fs::path& path, std::error_code& error) {
  const std::wstring full = absolute_path(path, error).native();
  for (fs::path start = full; start.has_relative_path(); start = start.parent_path()) {
    std::wstring name = final_name(start);
    if (name.empty()) continue;
    const std::wstring rest = full.substr(start.native().size());
    if (name.ends_with(L'\\') && !rest.empty()) name.pop_back();
    return name + rest;
  }
  return full;
}

std::optional<std::uint64_t> size_on_disk(const fs::path& path) {
  std::error_code error;
  const win32::Handle file = win32::open(path, FILE_READ_ATTRIBUTES, error);
  FILE_STANDARD_INFO info{};
  if (error || !GetFileInformationByHandleEx(file.get(), FileStandardInfo, &info, sizeof info) ||
      info.Directory) {
    return std::nullopt;
  }
  return info.EndOfFile.QuadPart;
}

void touch(const fs::path& path) {
  std::error_code error;
  const win32::Handle entry = win32::open(path, FILE_WRITE_ATTRIBUTES, error);
  FILETIME now{};
  GetSystemTimeAsFileTime(&now);
  if (!error) SetFileTime(entry.get(), nullptr, nullptr, &now);
}

}  // namespace nybble
