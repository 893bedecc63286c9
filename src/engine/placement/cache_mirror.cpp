#include "engine/placement/cache_mirror.h"

#include <algorithm>

#include "base/checked.h"
#include "graph/slices.h"

namespace nybble::placement {
namespace {

// A sequence may have taken pages for rows that come in later steps.
std::span<const PageId> pages_in_step(const BatchSequence& sequence) {
  return sequence.pages[CachePool::full].first(
      divide_up(sequence.cached + sequence.rows, kPageTokens));
}

}  // namespace

CacheMirror::CacheMirror(const Limits& cpu, const Limits& device)
    : context_(device.context),
      window_(cpu.window),
      copies_(device.pages[CachePool::full]),
      copy_of_(cpu.pages[CachePool::full], kNoPage) {
  const std::size_t pages = divide_up(context_, kPageTokens);
  step_pages_.reserve(pages * cpu.sequences);
  transfers_.reserve(2 * pages);
}

void CacheMirror::begin_step() {
  ++step_;
  reserved_ = 0;
  step_pages_.clear();
}

bool CacheMirror::is_reserved(PageId page) const {
  return copy_of_[page] != kNoPage && copies_[copy_of_[page]].last_step == step_;
}

bool CacheMirror::reserve(const BatchSequence& sequence) {
  if (sequence.cached + sequence.rows > context_) return false;
  const std::span<const PageId> pages = pages_in_step(sequence);
  const auto added = std::ranges::count_if(pages, [&](PageId page) { return !is_reserved(page); });
  if (reserved_ + added > std::ssize(copies_)) return false;
  reserved_ += static_cast<int>(added);

  for (const PageId page : pages) {
    if (copy_of_[page] != kNoPage) copies_[copy_of_[page]].last_step = step_;
  }
  for (const PageId page : pages) {
    if (copy_of_[page] != kNoPage) continue;
    const auto oldest = std::ranges::min_element(copies_, {}, &Copy::last_step);
    if (oldest->original != kNoPage) copy_of_[oldest->original] = kNoPage;
    *oldest = {.original = page, .last_step = step_};
    copy_of_[page] = static_cast<PageId>(oldest - copies_.begin());
  }
  return true;
}

BatchSequence CacheMirror::on_device(BatchSequence sequence) {
  const std::size_t first = step_pages_.size();
  for (const PageId page : pages_in_step(sequence)) step_pages_.push_back(copy_of_[page]);
  sequence.pages = {std::span(step_pages_).subspan(first)};
  return sequence;
}

std::span<const Transfer> CacheMirror::fetch(const BatchSequence& sequence) {
  transfers_.clear();
  for_slices(sequence, 0, sequence.cached, [&](const Slice& slice, int slot) {
    const PageId target = copy_of_[slice.page];
    const auto top_up = [&](int& held, PageId source, CachePool pool) {
      if (held >= slice.count) return;
      transfers_.push_back({{source, held, slice.count - held}, target, pool});
      held = slice.count;
    };
    top_up(copies_[target].held, slice.page, CachePool::full);
    if (window_ > 0 && slot + kPageTokens > sequence.cached + 1 - window_) {
      top_up(copies_[target].held_of_window, sequence.pages[CachePool::window][slot / kPageTokens],
             CachePool::window);
    }
  });
  return transfers_;
}

std::span<const Transfer> CacheMirror::write_back(const BatchSequence& sequence) {
  transfers_.clear();
  const int end = sequence.cached + sequence.rows;
  for_slices(sequence, sequence.cached, end, [&](const Slice& slice, int slot) {
    const Slice source{copy_of_[slice.page], slice.first, slice.count};
    copies_[source.page].held = copies_[source.page].held_of_window = slice.first + slice.count;
    transfers_.push_back({source, slice.page, CachePool::full});
    if (window_ > 0)
      transfers_.push_back(
          {source, sequence.pages[CachePool::window][slot / kPageTokens], CachePool::window});
  });
  return transfers_;
}

int CacheMirror::held(PageId page) const {
  return copy_of_[page] == kNoPage ? 0 : copies_[copy_of_[page]].held;
}

void CacheMirror::forget(PageId page, int first) {
  if (copy_of_[page] == kNoPage) return;
  Copy& copy = copies_[copy_of_[page]];
  copy.held = std::min(copy.held, first);
  copy.held_of_window = std::min(copy.held_of_window, first);
}

void CacheMirror::forget_all() {
  for (Copy& copy : copies_) copy.held = copy.held_of_window = 0;
}

}  // namespace nybble::placement
