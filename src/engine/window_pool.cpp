#include "engine/window_pool.h"

#include <algorithm>

#include "base/checked.h"

namespace nybble {
namespace {

// Beyond the windows of whole contexts: for short sequences side by side, and for the windows of
// cached prefixes.
constexpr int kSpareWindowPages = 32;

// A later sequence is likely to start where one ended, where its prompt ended, or where it left the
// cached ones. The windows there outlast the other pages of so many sequences, so that one long
// prompt does not cost every chat its own.
constexpr std::uint64_t kLikelyHeadStart = 8;

// The most that a sequence holds during a step of so many rows.
int pages_held(int window, int rows) {
  return divide_up(window + kWindowTail + rows, kPageTokens) + 1;
}

}  // namespace

Limits with_window_pool(Limits limits, std::span<const StateSpec> states) {
  for (const StateSpec& state : states) {
    if (state.window < limits.context) limits.window = std::max(limits.window, state.window);
  }
  if (limits.window == 0) return limits;
  const int wanted =
      std::max(limits.whole_contexts() * pages_held(limits.window, 0) + kSpareWindowPages,
               pages_held(limits.window, limits.rows));
  limits.pages[CachePool::window] = std::min(limits.pages[CachePool::full], wanted);
  return limits;
}

WindowPool::WindowPool(const Limits& limits)
    : window_(limits.window),
      most_held_(pages_held(limits.window, limits.rows)),
      pages_(limits.pages[CachePool::window]),
      attached_(exists() ? limits.pages[CachePool::full] : 0, kUnattached) {}

int WindowPool::first_seen(int position) const {
  return exists() ? std::max(0, position + 1 - window_) / kPageTokens : 0;
}

void WindowPool::attach(const HeldWindow& window, int index, PageId page) {
  if (!exists() || index < window.first) return;
  attached_[page] = window.pages[index];
  pages_[window.pages[index]].owner = page;
}

void WindowPool::detach(PageId page) {
  if (exists() && holds(page))
    pages_[std::exchange(attached_[page], kUnattached)].owner = kUnattached;
}

bool WindowPool::acquire(HeldWindow& window, std::span<const PageId> full, int position,
                         int count) {
  if (!exists()) return true;
  const std::span<const PageId> seen = full.subspan(first_seen(position));
  const auto shared = std::ranges::count_if(seen, [&](PageId page) { return in_use(page); });
  if (unused_pages() + shared < std::min(count - first_seen(position), most_held_)) return false;
  window.first = first_seen(position);
  window.pages.resize(window.first);
  for (const PageId page : seen) {
    ++pages_[attached_[page]].users;
    window.pages.push_back(attached_[page]);
  }
  return true;
}

std::optional<PageCopy> WindowPool::go_on_from(HeldWindow& window, PageId page, int rows,
                                               bool in_place) {
  if (!exists()) return std::nullopt;
  const PageId source = attached_[page];
  if (in_place) {
    ++pages_[source].users;
    window.pages.push_back(source);
  } else {
    grow(window);  // which may take the source itself
  }
  if (window.pages.back() == source) return std::nullopt;
  return PageCopy{CachePool::window, source, window.pages.back(), rows};
}

bool WindowPool::cover(HeldWindow& window, int begin, int end, int left) {
  if (!exists()) return true;
  if (window.pages.empty()) {
    window.first = first_seen(begin);
    window.pages.resize(window.first);
  }
  while (std::ssize(window.pages) < divide_up(end, kPageTokens)) {
    if (unused_pages() <= left) return false;
    grow(window);
  }
  return true;
}

// A page must be unused.
void WindowPool::grow(HeldWindow& window) {
  // The first that holds nothing, which keeps the touched memory compact, else the lowest in rank.
  const auto best = std::ranges::min_element(pages_, {}, [](const Page& page) {
    return std::pair(page.users, page.owner == kUnattached ? Page{}.rank : page.rank);
  });
  if (best->owner != kUnattached) detach(best->owner);
  *best = {.users = 1};
  window.pages.push_back(static_cast<PageId>(best - pages_.begin()));
}

void WindowPool::slide(HeldWindow& window, int position, int prompt_length) {
  const auto in_window_at = [&](int length) {
    return window.first >= first_seen(length - kWindowTail) && window.first * kPageTokens < length;
  };
  while (window.first < first_seen(position - kWindowTail)) {
    release_first(window, in_window_at(window.branch) || in_window_at(prompt_length));
  }
}

// First page first, so that the window at the very end is the last to break.
void WindowPool::release(HeldWindow& window) {
  if (window.pages.empty()) return;
  while (window.first < std::ssize(window.pages)) release_first(window, true);
  window.pages.clear();
  window.first = 0;
  ++ended_;
}

void WindowPool::release_first(HeldWindow& window, bool likely_wanted) {
  Page& page = pages_[window.pages[window.first++]];
  --page.users;
  page.rank = std::max(page.rank, {ended_ + (likely_wanted ? kLikelyHeadStart : 0), ++released_});
}

void WindowPool::forget() {
  for (PageId page = 0; page < std::ssize(attached_); ++page) detach(page);
}

int WindowPool::unused_pages() const {
  return static_cast<int>(std::ranges::count(pages_, 0, &Page::users));
}

}  // namespace nybble
