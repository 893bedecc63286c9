#pragma once

#include <windows.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

// What the files of this folder share.
namespace nybble::win32 {

// What is not valid becomes U+FFFD.
std::wstring widen(std::string_view utf8);
std::string narrow(std::wstring_view utf16);

// GetLastError(). Causes that every system has are given as std::errc, and so read alike.
std::error_code last_error();

using Handle = std::unique_ptr<void, BOOL(WINAPI*)(HANDLE)>;

inline constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

// A file or a folder, through any link. Null on failure.
Handle open(const std::filesystem::path& path, DWORD access, std::error_code& error,
            DWORD creation = OPEN_EXISTING, DWORD sharing = kShareAll);

// The text of a function that fills (buffer, capacity) and returns its length, or the capacity that
// it needs, or 0 on failure.
template <typename Fill>
std::wstring fetch_text(const Fill& fill) {
  for (std::wstring text(MAX_PATH, L'\0');;) {
    const DWORD length = fill(text.data(), static_cast<DWORD>(text.size()));
    const bool fits = length < text.size();
    text.resize(fits ? length : length + 1);
    if (fits) return text;
  }
}

}  // namespace nybble::win32
