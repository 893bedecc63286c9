#include "engine/cache_dump.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "base/checked.h"
#include "base/error.h"

namespace nybble {
namespace {

// Goes up whenever the bytes of Executor::stored_state() get another meaning.
constexpr std::int32_t kStoredLayout = 1;

// A dump with a window pool lacks the pages before the window, so it suits only the same pool.
std::array<std::int32_t, 2> dump_layout(const Executor& executor) {
  return {kStoredLayout, executor.limits().window};
}

template <typename Value>
std::string_view as_piece(std::span<Value> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// Calls stored(bytes) or halves(state, slice, rows) for each piece of the sequence's cache.
template <typename Stored, typename Halves>
void for_cache_pieces(const CacheOwners& owners, const Sequence& sequence, const Stored& stored,
                      const Halves& halves) {
  const Limits limits = owners.executor.limits();
  const int length = sequence.length();
  std::vector<std::uint16_t> rows;
  for (int state = 0; state < std::ssize(owners.states); ++state) {
    const StateSpec& spec = owners.states[state];
    if (spec.kind == StateKind::recurrent) {
      stored(owners.executor.stored_state(state, {.page = sequence.cell}));
      continue;
    }
    const bool windowed = limits.pool_of(spec) == CachePool::window;
    const std::vector<PageId>& pages = windowed ? sequence.window.pages : sequence.pages;
    const int first = windowed ? std::max(0, length - limits.window) / kPageTokens : 0;
    for (int index = first; index < divide_up(length, kPageTokens); ++index) {
      const Slice slice{pages[index], 0, std::min(kPageTokens, length - index * kPageTokens)};
      if (const std::span bytes = owners.executor.stored_state(state, slice); !bytes.empty()) {
        stored(bytes);
        continue;
      }
      rows.resize(std::size_t{2} * slice.count * spec.heads * spec.head_size);
      halves(state, slice, std::span(rows));
    }
  }
}

}  // namespace

void dump_cache(const CacheOwners& owners, const Sequence& sequence, const PieceSink& sink) {
  const auto layout = dump_layout(owners.executor);
  sink(as_piece(std::span<const std::int32_t>(layout)));
  sink(as_piece(std::span(sequence.keys)));
  for_cache_pieces(
      owners, sequence, [&](std::span<std::byte> bytes) { sink(as_piece(bytes)); },
      [&](int state, const Slice& slice, std::span<std::uint16_t> rows) {
        const std::size_t half = rows.size() / 2;
        owners.executor.read_state(state, slice, {rows.first(half), rows.last(half)});
        sink(as_piece(rows));
      });
}

int restore_cache(const CacheOwners& owners, const PieceSource& source, const std::string& name,
                  std::int64_t scope) {
  const auto fill = [&]<typename Value>(std::span<Value> target, std::string_view piece) {
    if (piece.size() != target.size_bytes()) {
      fail(ErrorKind::bad_file, "{} is damaged: a part of its cache has {} bytes, not {}", name,
           piece.size(), target.size_bytes());
    }
    std::memcpy(target.data(), piece.data(), piece.size());
  };
  const auto layout = dump_layout(owners.executor);
  if (source() != as_piece(std::span<const std::int32_t>(layout))) return 0;
  const std::string_view keys = source();
  const std::size_t length = keys.size() / sizeof(RowKey);
  if (length == 0 || std::cmp_greater(length, owners.executor.limits().context)) return 0;

  Sequence sequence{.tokens = std::vector<std::int32_t>(length),
                    .keys = std::vector<RowKey>(length),
                    .prompt_length = static_cast<int>(length),
                    .scope = scope};
  fill(std::span(sequence.keys), keys);
  const bool restored = owners.scheduler.insert(sequence, [&] {
    for_cache_pieces(
        owners, sequence, [&](std::span<std::byte> bytes) { fill(bytes, source()); },
        [&](int state, const Slice& slice, std::span<std::uint16_t> rows) {
          fill(rows, source());
          const std::size_t half = rows.size() / 2;
          owners.executor.write_state(state, slice, {rows.first(half), rows.last(half)});
        });
  });
  return restored ? sequence.length() : 0;
}

}  // namespace nybble
