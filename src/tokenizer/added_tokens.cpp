#include "tokenizer/added_tokens.h"

#include <algorithm>
#include <span>
#include <utility>

#include "tokenizer/characters.h"

namespace nybble::text {
namespace {

// `match` spells the entry. A space that the normalizer put in front is no part of the marker: a
// message that ends in a space must not disarm the template's marker after it.
bool stays_text(const AddedTokenSplitter::Entry& entry, TracedView match) {
  if (!entry.token.special) return false;
  if (entry.token.template_only && (match.origins[0] & kFromTemplate) == 0) return true;
  const std::string& content = entry.token.content;
  const std::size_t begin = match.bytes.ends_with(content) ? match.size() - content.size() : 0;
  return match.slice({begin, match.size()}).has_quote();
}

}  // namespace

AddedTokenSplitter::AddedTokenSplitter(std::vector<Entry> entries) : entries_(std::move(entries)) {
  std::erase_if(entries_, [](const Entry& entry) { return entry.spelling.empty(); });
  std::ranges::sort(entries_, {}, &Entry::spelling);
  for (const Entry& entry : entries_) {
    is_first_byte_[static_cast<unsigned char>(entry.spelling[0])] = true;
    if (entry.token.single_word && !word_character_) {
      word_character_.emplace(PatternSpec{"[" + std::string(kWordCharacter) + "]", true});
    }
  }
}

// Each byte narrows the sorted entries to those that start as the text does, shortest first.
const AddedTokenSplitter::Entry* AddedTokenSplitter::longest_at_start(TracedView text) const {
  if (!is_first_byte_[static_cast<unsigned char>(text.bytes[0])]) return nullptr;
  const Entry* longest = nullptr;
  std::span<const Entry> candidates = entries_;
  for (std::size_t at = 0; at < text.size() && !candidates.empty(); ++at) {
    candidates = std::ranges::equal_range(
        candidates, static_cast<unsigned char>(text.bytes[at]), {},
        [at](const Entry& entry) { return static_cast<unsigned char>(entry.spelling[at]); });
    while (!candidates.empty() && candidates[0].spelling.size() == at + 1) {
      if (!stays_text(candidates[0], text.slice({0, at + 1}))) longest = candidates.data();
      candidates = candidates.subspan(1);
    }
  }
  return longest;
}

bool AddedTokenSplitter::touches_word(std::string_view text, ByteRange range) const {
  std::string neighbours;
  if (range.begin > 0) append_utf8(neighbours, previous_character(text, range.begin));
  if (range.end < text.size()) append_utf8(neighbours, next_character(text, range.end));
  std::vector<ByteRange> matches;
  if (word_character_) word_character_->find_all(neighbours, matches);
  return !matches.empty();
}

std::vector<AddedTokenSplitter::Segment> AddedTokenSplitter::split(TracedView text) const {
  std::vector<Segment> segments;
  std::size_t taken = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Entry* entry = longest_at_start(text.slice({at, text.size()}));
    if (entry == nullptr) {
      ++at;
      continue;
    }
    const AddedToken& token = entry->token;
    ByteRange range{at, at + entry->spelling.size()};
    at = range.end;
    if (token.single_word && touches_word(text.bytes, range)) continue;
    if (token.lstrip && range.begin > taken) {
      range.begin = taken + trim_right(text.slice({taken, range.begin}).bytes).size();
    }
    if (token.rstrip) {
      range.end = text.size() - trim_left(text.bytes.substr(std::max(range.end, taken))).size();
    }
    if (taken < range.begin) segments.push_back({.range = {taken, range.begin}});
    segments.push_back({.range = range, .id = token.id});
    taken = range.end;
  }
  if (taken < text.size()) segments.push_back({.range = {taken, text.size()}});
  return segments;
}

}  // namespace nybble::text
