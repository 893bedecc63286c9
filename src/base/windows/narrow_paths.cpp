// In g++ 12, std::filesystem::path gives UTF-8 but takes a narrow string as Latin-1, through
// std::codecvt<wchar_t, char>::do_in. The linker sends that function's callers here instead.
#if defined(__MINGW32__)

#include <algorithm>
#include <locale>

#include "base/windows/win32.h"

namespace nybble {

extern "C" std::codecvt_base::result NYBBLE_NARROW_PATHS(const void* /*facet*/,
                                                         std::mbstate_t& /*state*/,
                                                         const char* from, const char* from_end,
                                                         const char*& from_next, wchar_t* to,
                                                         wchar_t* to_end, wchar_t*& to_next) {
  const std::wstring text = win32::widen({from, from_end});
  const bool fits = std::ssize(text) <= to_end - to;  // always, for a path
  from_next = fits ? from_end : from;
  to_next = fits ? std::ranges::copy(text, to).out : to;
  return fits ? std::codecvt_base::ok : std::codecvt_base::error;
}

}  // namespace nybble

#endif
