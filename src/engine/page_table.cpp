#include "engine/page_table.h"

#include <algorithm>
#include <utility>

namespace nybble {

PageTable::PageTable(const Limits& limits)
    : pages_(limits.pages[CachePool::full]), windows_(limits) {}

std::optional<PageTable::Prefix> PageTable::acquire(std::span<const RowKey> keys, std::int64_t root,
                                                    int count, std::vector<PageId>& pages,
                                                    HeldWindow& window) {
  if (windows_.exists()) {
    const Cached cached = find(keys, root);
    keys = keys.first(cached.with_window);
    window.branch = cached.in_pages;
  }
  Prefix prefix;
  Match match;
  while (true) {
    match = best_child(parent_of(pages, pages.size(), root), keys.subspan(prefix.rows));
    if (match.rows < kPageTokens) break;
    ++pages_[match.page].users;
    pages.push_back(match.page);
    prefix.rows += kPageTokens;
  }
  if (unused_pages() < count - std::ssize(pages) ||
      !windows_.acquire(window, pages, prefix.rows + match.rows, count)) {
    release(pages);
    return std::nullopt;
  }

  if (match.rows > 0) {
    Page& source = pages_[match.page];
    // The usual next turn of a chat goes on where it ended.
    const bool in_place =
        source.users == 0 && source.filled == match.rows && !windows_.in_use(match.page);
    prefix.copies[CachePool::window] =
        windows_.go_on_from(window, match.page, match.rows, in_place);
    if (in_place) {
      source.users = 1;
      pages.push_back(match.page);
    } else {
      grow(pages);  // in a full cache this may take the source itself, whose bytes then stay
      if (pages.back() != match.page) {
        prefix.copies[CachePool::full] = {CachePool::full, match.page, pages.back(), match.rows};
      }
      publish(pages, window, keys.first(prefix.rows + match.rows), prefix.rows, root);
    }
    prefix.rows += match.rows;
  }
  while (std::ssize(pages) < count) grow(pages);
  return prefix;
}

int PageTable::cached_rows(std::span<const RowKey> keys, std::int64_t root) const {
  return find(keys, root).with_window;
}

PageTable::Cached PageTable::find(std::span<const RowKey> keys, std::int64_t root) const {
  Cached cached;
  int unbroken_from = 0;  // the pages from this index on have their window pages
  Match match = best_child(parent_of({}, 0, root), keys);
  while (match.rows > 0) {
    if (!windows_.holds(match.page)) unbroken_from = cached.in_pages / kPageTokens + 1;
    cached.in_pages += match.rows;
    if (unbroken_from <= windows_.first_seen(cached.in_pages)) cached.with_window = cached.in_pages;
    if (match.rows < kPageTokens) break;
    match = best_child(parent_of({&match.page, 1}, 1, root), keys.subspan(cached.in_pages));
  }
  return cached;
}

bool PageTable::grow(std::vector<PageId>& pages) {
  // The first empty page, which keeps the touched memory compact, else the longest unused.
  const auto worth = [](const Page& page) { return page.filled == 0 ? 0 : page.released_at; };
  Page* best = nullptr;
  for (Page& page : pages_) {
    if (page.users == 0 && (best == nullptr || worth(page) < worth(*best))) best = &page;
  }
  if (best == nullptr) return false;
  pages.push_back(static_cast<PageId>(best - pages_.data()));
  take(pages.back(), false);
  return true;
}

void PageTable::take(PageId id, bool compacted) {
  Page& page = pages_[id];
  ++page.users;
  page.filled = page.prompt_rows = 0;
  page.compacted = compacted;
  page.serial = page.taken_at = ++counter_;
  windows_.detach(id);
}

bool PageTable::take_for_compaction(std::span<const PageId> pages, int count,
                                    std::vector<PageId>& target) {
  const int spare = std::min(count, unused_pages());
  const std::span<const PageId> own = pages.last(count - spare);
  if (std::ranges::any_of(own, [&](PageId id) { return pages_[id].users > 1; })) return false;
  while (std::ssize(target) < spare) grow(target);
  for (const PageId id : own) {
    take(id, true);
    target.push_back(id);
  }
  return true;
}

void PageTable::publish(std::span<const PageId> pages, const HeldWindow& window,
                        std::span<const RowKey> keys, int first, std::int64_t root) {
  for (int row = first; row < std::ssize(keys); ++row) {
    Page& page = pages_[pages[row / kPageTokens]];
    if (page.compacted) return;
    windows_.attach(window, row / kPageTokens, pages[row / kPageTokens]);
    page.parent = parent_of(pages, row / kPageTokens, root);
    page.keys[row % kPageTokens] = keys[row];
    page.filled = row % kPageTokens + 1;
    if (page.filled < kPageTokens) continue;
    // Sequences that start together each compute a common prefix. Such twins share one serial, so
    // that either leads to the children of both.
    for (const Page& twin : pages_) {
      if (&twin != &page && twin.filled == kPageTokens && twin.parent == page.parent &&
          twin.keys == page.keys) {
        page.serial = twin.serial;
      }
    }
  }
}

void PageTable::drop_superseded(std::span<const PageId> pages, int prompt_length, int first) {
  for (int index = 0; index < std::ssize(pages); ++index) {
    Page& page = pages_[pages[index]];
    page.prompt_rows =
        std::max(page.prompt_rows, std::min(page.filled, prompt_length - index * kPageTokens));
    if (index < first / kPageTokens) continue;
    for (PageId id = 0; id < std::ssize(pages_) && page.filled > 0; ++id) {
      const Page& other = pages_[id];
      if (other.users == 0 && other.filled > 0 && other.parent == page.parent) {
        keep_needed_sibling(pages[index], id);
      }
    }
  }
}

// Compares an ending sequence's page with an unused sibling, and empties whichever is redundant.
void PageTable::keep_needed_sibling(PageId own, PageId other) {
  Page& ours = pages_[own];
  Page& theirs = pages_[other];
  const auto held = std::span(ours.keys).first(std::min(ours.filled, theirs.filled));
  const auto common = std::ranges::mismatch(held, theirs.keys).in1 - held.begin();
  if (common == theirs.filled) {
    if (windows_.holds(other) && !windows_.holds(own)) return;
    ours.prompt_rows = std::max(ours.prompt_rows, theirs.prompt_rows);
    empty(other);
  } else if (common == ours.filled) {
    if (windows_.holds(own) && !windows_.holds(other)) return;
    theirs.prompt_rows = std::max(theirs.prompt_rows, ours.prompt_rows);
    theirs.released_at = ++counter_;
    empty(own);
  } else if (common >= theirs.prompt_rows && theirs.released_at < ours.taken_at) {
    empty(other);  // but replies that ran side by side are choices, and any may be continued
  }
}

// Empties the page, and the unused pages that could be reached only through it.
void PageTable::empty(PageId id) {
  const bool was_full = std::exchange(pages_[id].filled, 0) == kPageTokens;
  windows_.detach(id);
  const std::uint64_t serial = pages_[id].serial;
  const auto is_twin = [&](const Page& page) { return page.filled > 0 && page.serial == serial; };
  if (!was_full || std::ranges::any_of(pages_, is_twin)) return;
  for (PageId child = 0; child < std::ssize(pages_); ++child) {
    const Page& page = pages_[child];
    if (page.users == 0 && page.filled > 0 && std::cmp_equal(page.parent, serial)) empty(child);
  }
}

void PageTable::release(std::vector<PageId>& pages) {
  // Last page first, so that a prefix is evicted from its end.
  for (auto id = pages.rbegin(); id != pages.rend(); ++id) {
    --pages_[*id].users;
    pages_[*id].released_at = ++counter_;
  }
  pages.clear();
}

void PageTable::forget() {
  for (Page& page : pages_) page.filled = 0;
  windows_.forget();
}

int PageTable::unused_pages() const {
  return static_cast<int>(std::ranges::count(pages_, 0, &Page::users));
}

PageTable::Match PageTable::best_child(std::int64_t parent, std::span<const RowKey> keys) const {
  Match best;
  for (PageId id = 0; id < std::ssize(pages_); ++id) {
    const Page& page = pages_[id];
    if (page.parent != parent) continue;
    const auto held = std::span(page.keys).first(page.filled);
    const auto rows = static_cast<int>(std::ranges::mismatch(held, keys).in1 - held.begin());
    // Rows that were computed again for their window have a twin without one.
    if (rows > best.rows || (rows == best.rows && !windows_.holds(best.page))) best = {id, rows};
  }
  return best;
}

std::int64_t PageTable::parent_of(std::span<const PageId> pages, std::size_t index,
                                  std::int64_t root) const {
  return index == 0 ? -1 - root : static_cast<std::int64_t>(pages_[pages[index - 1]].serial);
}

}  // namespace nybble
