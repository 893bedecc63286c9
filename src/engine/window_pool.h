#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "graph/backend.h"

namespace nybble {

// A sequence holds this many tokens before its window, so that a chat's next turn finds a whole
// window although it spells the last tokens otherwise.
inline constexpr int kWindowTail = 64;

struct PageCopy {
  PageId from = 0;
  PageId to = 0;
  int count = 0;
};

// One sequence's pages of the window pool.
struct HeldWindow {
  std::vector<PageId> pages;  // one for each kPageTokens of its positions
  int first = 0;              // those before this index are no longer its own
  int branch = 0;             // the length at which it left the cached sequences
};

// `limits` with a window pool for the states whose window is shorter than the context, if any.
Limits with_window_pool(Limits limits, std::span<const StateSpec> states);

// The pages of the windowed states. A sequence gives them up as its window moves on. One that holds
// the same rows as an ordinary page is attached to that, and stays so until its place is needed.
// Without a pool in the limits, every window counts as held. Nothing allocates after construction.
class WindowPool {
 public:
  explicit WindowPool(const Limits& limits);

  bool exists() const { return !pages_.empty(); }

  // The index of the first page that the row at `position` sees.
  int first_seen(int position) const;

  // These take ordinary pages.
  bool holds(PageId page) const { return !exists() || attached_[page] != kUnattached; }
  bool in_use(PageId page) const { return exists() && pages_[attached_[page]].users > 0; }
  void attach(const HeldWindow& window, int index, PageId page);
  void detach(PageId page);

  // Fills the empty `window` with what the row at `position` sees of the ordinary pages `full`.
  // Takes nothing unless there is room for the steps of a sequence of `count` pages.
  bool acquire(HeldWindow& window, std::span<const PageId> full, int position, int count);

  // After acquire(), appends the first `rows` rows of the ordinary `page`: in the page that has
  // them, or in a copy.
  std::optional<PageCopy> go_on_from(HeldWindow& window, PageId page, int rows, bool in_place);

  // Takes the pages that the rows [begin, end) see and the window lacks, as long as more than
  // `left` are unused. False if that was not enough.
  bool cover(HeldWindow& window, int begin, int end, int left = 0);

  // Gives up the pages that lie kWindowTail before what the row at `position` sees.
  void slide(HeldWindow& window, int position, int prompt_length);

  void release(HeldWindow& window);

  // Detaches every page.
  void forget();

  int unused_pages() const;

 private:
  static constexpr PageId kUnattached = -1;

  struct Page {
    int users = 0;
    PageId owner = kUnattached;  // the ordinary page that it is attached to
    // Of the unused ones, the lowest makes way: a count of ended sequences, then of released pages.
    std::pair<std::uint64_t, std::uint64_t> rank;
  };

  void grow(HeldWindow& window);
  void release_first(HeldWindow& window, bool likely_wanted);

  int window_;
  int most_held_;  // by one sequence
  std::vector<Page> pages_;
  std::vector<PageId> attached_;  // per ordinary page
  std::uint64_t ended_ = 0;
  std::uint64_t released_ = 0;
};

}  // namespace nybble
