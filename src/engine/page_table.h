#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/window_pool.h"
#include "graph/backend.h"

namespace nybble {

// Identifies the input of a cache slot: a token's id, or a negative hash of a spliced embedding.
using RowKey = std::int64_t;

// The prefix cache: it knows which page of the full pool holds which tokens. Pages form a tree of
// prefixes under each `root`, a number from 0 on that keeps apart caches which must not be shared.
// Full pages are shared between sequences. An unused page keeps its tokens until it is evicted,
// least recently used first. With a window pool, a prefix counts as cached only if that pool still
// has its last window. Nothing allocates after construction.
class PageTable {
 public:
  struct Prefix {
    int rows = 0;                             // already computed
    PerPool<std::optional<PageCopy>> copies;  // to carry out before the next step
  };

  explicit PageTable(const Limits& limits);

  WindowPool& windows() { return windows_; }
  const WindowPool& windows() const { return windows_; }

  // Gives a new sequence `count` pages, which start with the longest cached prefix of `keys`, and
  // that prefix's window pages. `pages` and `window` must be empty. Takes nothing, and returns
  // nothing, if either pool is short of pages.
  std::optional<Prefix> acquire(std::span<const RowKey> keys, std::int64_t root, int count,
                                std::vector<PageId>& pages, HeldWindow& window);

  // The length of the prefix that acquire() would find.
  int cached_rows(std::span<const RowKey> keys, std::int64_t root) const;

  // Appends one page. False if all are in use.
  bool grow(std::vector<PageId>& pages);

  // Fills the empty `target` with `count` pages to receive a Compaction of `pages`. Unused pages
  // come first, so that the whole prompt can stay cached. The rest are the last of `pages`, which
  // then leave the prefix cache. False, and takes nothing, if another sequence shares one of those.
  bool take_for_compaction(std::span<const PageId> pages, int count, std::vector<PageId>& target);

  // Enters the newly computed tokens of `keys`, from index `first` on, in the prefix cache.
  void publish(std::span<const PageId> pages, const HeldWindow& window,
               std::span<const RowKey> keys, int first, std::int64_t root);

  // Call it before a sequence releases `pages`, of which it computed the tokens from `first` on. It
  // empties the unused pages that are now redundant: those with the same tokens, and those with an
  // earlier reply to the same prompt that no later prompt included. A repeated request thus
  // replaces its own pages, and evicts nobody else's.
  void drop_superseded(std::span<const PageId> pages, int prompt_length, int first);

  void release(std::vector<PageId>& pages);

  // Forgets every cached row. No page may be in use.
  void forget();

  int unused_pages() const;

 private:
  struct Page {
    int users = 0;
    int filled = 0;
    int prompt_rows = 0;       // filled slots that were part of a finished sequence's prompt
    bool compacted = false;    // each head kept different tokens, so it is never shared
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
