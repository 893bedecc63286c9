#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/window_pool.h"
#include "graph/backend.h"

namespace nybble {

// What a cache slot was computed from: a token's id, or a negative hash of a spliced row.
using RowKey = std::int64_t;

// Knows which page holds which rows. Pages form a tree of prefixes for each root, a number from 0
// on: full pages are shared between sequences, and a page that nobody uses keeps its rows until its
// place is needed. With a window pool, a prefix counts as cached only where that still has its
// window. Nothing allocates after construction.
class PageTable {
 public:
  struct Prefix {
    int rows = 0;                  // already computed
    std::optional<PageCopy> copy;  // to carry out before the next step
    std::optional<PageCopy> window_copy;
  };

  explicit PageTable(const Limits& limits);

  WindowPool& windows() { return windows_; }
  const WindowPool& windows() const { return windows_; }

  // Fills the empty `pages` with `count` pages that start with the longest cached prefix of `keys`
  // under the same `root`, and the empty `window` with that prefix's. Takes nothing if
  // that many cannot be had, or the window pages to compute them.
  std::optional<Prefix> acquire(std::span<const RowKey> keys, std::int64_t root, int count,
                                std::vector<PageId>& pages, HeldWindow& window);

  // The rows that acquire() would find.
  int cached_rows(std::span<const RowKey> keys, std::int64_t root) const;

  // Appends one page, if there is one to be had.
  bool grow(std::vector<PageId>& pages);

  // Fills the empty `target` with `count` pages for a Compaction of `pages`: unused ones, so that
  // the whole prompt stays cached, and then the last of `pages`, which are no longer offered. Takes
  // nothing if another sequence uses one of those.
  bool take_for_compaction(std::span<const PageId> pages, int count, std::vector<PageId>& target);

  // Offers rows `first` and on of `keys`, now computed, to later sequences.
  void publish(std::span<const PageId> pages, const HeldWindow& window,
               std::span<const RowKey> keys, int first, std::int64_t root);

  // Before a sequence that computed its rows from `first` on releases `pages`: empties the unused
  // pages that add nothing to them. Those hold the same rows, or differ only in an earlier reply
  // that no prompt has included. So a repeated request replaces its own pages, and no others.
  void drop_superseded(std::span<const PageId> pages, int prompt_length, int first);

  void release(std::vector<PageId>& pages);

  // Forgets every cached row. No page may be in use.
  void forget();

  int unused_pages() const;

 private:
  struct Page {
    int users = 0;
    int filled = 0;
    int prompt_rows = 0;       // of the filled rows, those that an ended sequence had in its prompt
    bool compacted = false;    // its slots differ from head to head, so it is never offered
    std::uint64_t serial = 0;  // new each time the page is taken, which orphans its old children
    std::int64_t parent = 0;   // the serial of the page before, or for a first page -1 - root
    std::uint64_t taken_at = 0;
    std::uint64_t released_at = 0;
    std::array<RowKey, kPageTokens> keys{};
  };

  struct Match {
    PageId page = 0;
    int rows = 0;
  };

  struct Cached {
    int in_pages = 0;
    int with_window = 0;
  };

  Cached find(std::span<const RowKey> keys, std::int64_t root) const;
  void take(PageId id, bool compacted);
  void keep_needed_sibling(PageId own, PageId other);
  void empty(PageId id);
  Match best_child(std::int64_t parent, std::span<const RowKey> keys) const;
  std::int64_t parent_of(std::span<const PageId> pages, std::size_t index, std::int64_t root) const;

  std::vector<Page> pages_;
  WindowPool windows_;
  std::uint64_t counter_ = 0;
};

}  // namespace nybble
