#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "graph/backend.h"

namespace nybble {

// A sequence keeps this many tokens before its window. A chat's next turn may tokenize the last few
// differently, and then still finds a whole window cached.
inline constexpr int kWindowTail = 64;

struct PageCopy {
  CachePool pool = CachePool::full;
  PageId from = 0;
  PageId to = 0;
  int count = 0;
};

// One sequence's pages of the window pool.
struct HeldWindow {
  std::vector<PageId> pages;  // one for each kPageTokens of its positions
  int first = 0;              // the entries before this index have been released
  int branch = 0;             // the length at which it diverged from the cached prefixes
};

// `limits` with a window pool for the states whose window is shorter than the context, if any.
Limits with_window_pool(Limits limits, std::span<const StateSpec> states);

// Manages the pages of CachePool::window. A sequence releases them as its window moves on. A window
// page is attached to the full pool's page with the same tokens, so that the prefix cache finds it,
// and stays attached until it is evicted. If the limits have no window pool, every window counts as
// cached. Nothing allocates after construction.
class WindowPool {
 public:
  explicit WindowPool(const Limits& limits);

  bool exists() const { return !pages_.empty(); }

  // The index of the first page that the row at `position` sees.
  int first_seen(int position) const;

  // In these four, `page` is a page of the full pool.
  bool holds(PageId page) const { return !exists() || attached_[page] != kUnattached; }
  bool in_use(PageId page) const { return exists() && pages_[attached_[page]].users > 0; }
  void attach(const HeldWindow& window, int index, PageId page);
  void detach(PageId page);

  // Fills the empty `window` with the cached window pages that the token at `position` attends to.
  // `full` lists the prefix's pages in the full pool. False, and takes nothing, unless there is
  // also room to run a sequence of `count` pages.
  bool acquire(HeldWindow& window, std::span<const PageId> full, int position, int count);

  // After acquire(), continues from a partly matching `page` of the full pool, of which `rows`
  // tokens match. Appends its window page if `in_place`. Otherwise appends a new one, and returns
  // the copy that fills it, if one is needed.
  std::optional<PageCopy> go_on_from(HeldWindow& window, PageId page, int rows, bool in_place);

  // Adds the pages that the tokens [begin, end) need, leaving at least `left` unused. False if
  // there were too few.
  bool cover(HeldWindow& window, int begin, int end, int left = 0);

  // Releases the pages that lie more than kWindowTail before the window of the token at `position`.
  void slide(HeldWindow& window, int position, int prompt_length);

  void release(HeldWindow& window);

  // Detaches every page.
  void forget();

  int unused_pages() const;

 private:
  static constexpr PageId kUnattached = -1;

  struct Page {
    int users = 0;
    PageId owner = kUnattached;  // the full pool's page that it is attached to
    // The unused page of the lowest rank is evicted first. The rank is a time, counted first in
    // finished sequences and then in released pages.
    std::pair<std::uint64_t, std::uint64_t> rank;
  };

  void grow(HeldWindow& window);
  void release_first(HeldWindow& window, bool likely_wanted);

  int window_;
  int most_held_;  // by one sequence
  std::vector<Page> pages_;
  std::vector<PageId> attached_;  // for each page of the full pool
  std::uint64_t ended_ = 0;
  std::uint64_t released_ = 0;
};

}  // namespace nybble
