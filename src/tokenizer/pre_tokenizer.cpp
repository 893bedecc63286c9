#include "tokenizer/pre_tokenizer.h"

#include <utility>

#include "tokenizer/characters.h"
#include "tokenizer/pattern.h"

namespace nybble::text {
namespace {

using pre_tokenize::Behavior;
using Splitter = std::function<void(Pieces&)>;

// Whether a part stays in one piece with the part before it.
bool joins(Behavior behavior, bool after_delimiter, bool is_delimiter) {
  switch (behavior) {
    case Behavior::merged_with_previous:
      return is_delimiter && !after_delimiter;
    case Behavior::merged_with_next:
      return after_delimiter && !is_delimiter;
    case Behavior::contiguous:
      return after_delimiter == is_delimiter;
    default:
      return false;
  }
}

// Appends the parts of `piece`, given its matches, whose offsets count from its start.
void cut(ByteRange piece, std::span<const ByteRange> matches, const pre_tokenize::Split& split,
         std::vector<ByteRange>& out) {
  const std::size_t first = out.size();
  std::size_t at = piece.begin;
  bool after_delimiter = false;
  const auto part_until = [&](std::size_t end, bool is_delimiter) {
    if (out.size() > first && joins(split.behavior, after_delimiter, is_delimiter)) {
      out.back().end = end;
    } else if (!is_delimiter || split.behavior != Behavior::removed) {
      out.push_back({at, end});
    }
    after_delimiter = is_delimiter;
    at = end;
  };
  for (const ByteRange match : matches) {
    if (piece.begin + match.begin > at) part_until(piece.begin + match.begin, split.invert);
    part_until(piece.begin + match.end, !split.invert);
  }
  if (at < piece.end) part_until(piece.end, split.invert);
}

Splitter compile(const pre_tokenize::Split& split) {
  return [pattern = Pattern(split.pattern), split](Pieces& pieces) {
    std::vector<ByteRange> matches;
    for (const ByteRange piece : std::exchange(pieces.ranges, {})) {
      pattern.find_all(pieces.text.view().slice(piece).bytes, matches);
      cut(piece, matches, split, pieces.ranges);
    }
    std::erase_if(pieces.ranges, [](ByteRange range) { return range.begin == range.end; });
  };
}

// `rewrite(piece, out)` appends each piece's new text.
template <typename Rewrite>
Splitter rewriting(Rewrite rewrite) {
  return [rewrite = std::move(rewrite)](Pieces& pieces) {
    TracedText rewritten;
    for (ByteRange& piece : pieces.ranges) {
      const std::size_t begin = rewritten.bytes.size();
      rewrite(pieces.text.view().slice(piece), rewritten);
      piece = {begin, rewritten.bytes.size()};
    }
    pieces.text = std::move(rewritten);
  };
}

Splitter compile(const pre_tokenize::EnsurePrefix& step) {
  return rewriting([step](TracedView piece, TracedText& out) {
    const bool applies = !step.first_only || (piece.origins[0] & kFromStart) != 0;
    if (applies && !piece.bytes.starts_with(step.prefix)) out.append(step.prefix, piece.origins[0]);
    out.append(piece);
  });
}

Splitter compile(const pre_tokenize::ReplaceSpaces& step) {
  return rewriting([step](TracedView piece, TracedText& out) {
    std::size_t copied = 0;
    for (std::size_t at = 0; at < piece.size(); ++at) {
      if (piece.bytes[at] != ' ') continue;
      out.append(piece.slice({copied, at}));
      out.append(step.replacement, piece.origins[at]);
      copied = at + 1;
    }
    out.append(piece.slice({copied, piece.size()}));
  });
}

Splitter compile(pre_tokenize::SpellBytes /*step*/) {
  return rewriting([](TracedView piece, TracedText& out) {
    for (std::size_t at = 0; at < piece.size(); ++at) {
      out.append(spell_byte(static_cast<unsigned char>(piece.bytes[at])), piece.origins[at]);
    }
  });
}

}  // namespace

PreTokenizer::PreTokenizer(std::span<const pre_tokenize::Step> steps) {
  for (const pre_tokenize::Step& step : steps) {
    steps_.push_back(std::visit([](const auto& kind) { return compile(kind); }, step));
  }
}

Pieces PreTokenizer::apply(TracedView text) const {
  Pieces pieces;
  pieces.text.append(text);
  if (text.size() > 0) pieces.ranges.push_back({0, text.size()});
  for (const Splitter& step : steps_) {
    step(pieces);
    check_growth(text.size(), pieces.text.bytes.size());
  }
  return pieces;
}

}  // namespace nybble::text
