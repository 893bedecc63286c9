#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "base/error.h"
#include "tokenizer/characters.h"
#include "tokenizer/token_model.h"

namespace nybble::text {
namespace {

constexpr std::uint32_t kEnd = std::numeric_limits<std::uint32_t>::max();

// Byte-pair encoding by listed merges or by scores, in O(n log n) time for a piece of n characters.
class Bpe final : public TokenModel {
 public:
  Bpe(ModelSpec spec, const Vocabulary& vocabulary, const std::vector<bool>& special)
      : TokenModel(std::move(spec), vocabulary, special),
        rules_(std::bit_ceil(spec_.merges.size() * 3 / 2 + 2)) {
    std::uint32_t rank = 0;
    for (const BpeMerge& pair : std::exchange(spec_.merges, {})) {
      rules_[slot_of(pair.left, pair.right)] = {pair.left, pair.right, pair.merged, rank++};
    }
    for (char32_t code = 0; code < character_ids_.size(); ++code) {
      std::string spelling;
      append_utf8(spelling, code);
      character_ids_[code] = vocabulary.find(spelling);
    }
  }

  void encode(const Pieces& pieces, std::vector<std::int32_t>& ids) const override {
    std::vector<Symbol> symbols;
    std::vector<Candidate> heap;
    for (const ByteRange range : pieces.ranges) {
      const TracedView piece = pieces.text.view().slice(range);
      if (piece.size() >= kEnd) {
        fail(ErrorKind::invalid_argument, "the text has a word longer than the limit of 4 GB");
      }
      const std::int32_t whole = spec_.ignore_merges ? find(piece.bytes, piece) : kNoToken;
      if (whole != kNoToken) {
        ids.push_back(whole);
        continue;
      }
      spell_out(piece, symbols);
      merge(piece, symbols, heap);
      append(piece, symbols, ids);
    }
  }

 private:
  struct Rule {
    std::int32_t left = kNoToken;  // or an empty slot
    std::int32_t right = kNoToken;
    std::int32_t merged = kNoToken;
    std::uint32_t rank = 0;
  };

  // A node of a doubly linked list. Once merged into its left neighbour it has no next.
  struct Symbol {
    std::int32_t id = kNoToken;  // by scores, a character with no token may still be part of one
    bool quoted = false;
    std::uint32_t begin = 0;  // in the piece; only for merging by scores
    std::uint32_t end = 0;
    std::uint32_t previous = kEnd;
    std::uint32_t next = kEnd;
  };

  // A merge that was possible when it was queued. It still is while `after` follows the pair.
  struct Candidate {
    double score = kUnreachable;
    std::uint32_t left = 0;
    std::uint32_t after = kEnd;
    std::int32_t merged = kNoToken;
  };

  bool is_scored() const { return spec_.kind == ModelKind::scored_bpe; }

  std::size_t slot_of(std::int32_t left, std::int32_t right) const {
    const auto key = static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint64_t>(right);
    const std::size_t mask = rules_.size() - 1;
    // Fibonacci hashing, which takes the product's top bits.
    for (std::size_t at = key * 0x9E3779B97F4A7C15 >> std::countl_zero(std::uint64_t{mask});;
         at = (at + 1) & mask) {
      const Rule& rule = rules_[at];
      if (rule.left == kNoToken || (rule.left == left && rule.right == right)) return at;
    }
  }

  // For the symbol `at` and the next. Its score is kUnreachable if they do not merge.
  Candidate candidate(TracedView piece, const std::vector<Symbol>& symbols,
                      std::uint32_t at) const {
    const Symbol& left = symbols[at];
    const Symbol& right = symbols[left.next];
    Candidate found{.left = at, .after = right.next};
    if (is_scored()) {
      found.merged = vocabulary_.find(piece.slice({left.begin, right.end}).bytes);
      found.score = score(found.merged);
    } else {
      const Rule& rule = rules_[slot_of(left.id, right.id)];
      found.merged = rule.merged;
      found.score = -static_cast<double>(rule.rank);
    }
    if (found.merged == kNoToken || is_forbidden(found.merged, left.quoted || right.quoted)) {
      return {};
    }
    return found;
  }

  void spell_out(TracedView piece, std::vector<Symbol>& symbols) const {
    symbols.clear();
    bool owes_unknown = false;  // as in `tokenizers`, it is written after any fallback bytes
    for (std::size_t at = 0; at < piece.size();) {
      const std::size_t begin = at;
      const char32_t code = next_character(piece.bytes, at);
      const TracedView character = piece.slice({begin, at});
      const bool quoted = character.has_quote();
      std::int32_t id =
          code < character_ids_.size() ? character_ids_[code] : vocabulary_.find(character.bytes);
      if (id != kNoToken && is_forbidden(id, quoted) && has_bytes(character.bytes)) id = kNoToken;
      if (id != kNoToken || is_scored()) {
        if (owes_unknown) symbols.push_back({spec_.unknown});
        owes_unknown = false;
        symbols.push_back(
            {id, quoted, static_cast<std::uint32_t>(begin), static_cast<std::uint32_t>(at)});
      } else if (has_bytes(character.bytes)) {
        for (const unsigned char byte : character.bytes)
          symbols.push_back({byte_ids_[byte], quoted});
      } else if (spec_.unknown != kNoToken) {
        if (owes_unknown && !spec_.fuse_unknown) symbols.push_back({spec_.unknown});
        owes_unknown = true;
      } else {
        std::vector<std::int32_t> none;
        append_unknown(character.bytes, none);  // drops or refuses it
      }
    }
    if (owes_unknown) symbols.push_back({spec_.unknown});
  }

  void merge(TracedView piece, std::vector<Symbol>& symbols, std::vector<Candidate>& heap) const {
    const auto later = [](const Candidate& a, const Candidate& b) {
      return a.score != b.score ? a.score < b.score : a.left > b.left;
    };
    const auto queue = [&](std::uint32_t at) {
      if (at == kEnd || symbols[at].next == kEnd) return;
      const Candidate found = candidate(piece, symbols, at);
      if (found.score == kUnreachable) return;
      heap.push_back(found);
      std::ranges::push_heap(heap, later);
    };
    for (std::uint32_t at = 1; at < symbols.size(); ++at) {
      symbols[at - 1].next = at;
      symbols[at].previous = at - 1;
    }
    for (std::uint32_t at = 0; at < symbols.size(); ++at) queue(at);
    while (!heap.empty()) {
      std::ranges::pop_heap(heap, later);
      const Candidate best = heap.back();
      heap.pop_back();
      Symbol& left = symbols[best.left];
      if (left.next == kEnd || symbols[left.next].next != best.after) continue;
      Symbol& right = symbols[left.next];
      left.id = best.merged;
      left.quoted = left.quoted || right.quoted;
      left.end = right.end;
      left.next = std::exchange(right.next, kEnd);
      if (left.next != kEnd) symbols[left.next].previous = best.left;
      queue(left.previous);
      queue(best.left);
    }
  }

  void append(TracedView piece, const std::vector<Symbol>& symbols,
              std::vector<std::int32_t>& ids) const {
    for (std::uint32_t at = symbols.empty() ? kEnd : 0; at != kEnd; at = symbols[at].next) {
      const Symbol& first = symbols[at];
      if (first.id != kNoToken) {
        ids.push_back(first.id);
        continue;
      }
      while (symbols[at].next != kEnd && symbols[symbols[at].next].id == kNoToken) {
        at = symbols[at].next;
      }
      append_unknown(piece.slice({first.begin, symbols[at].end}).bytes, ids);
    }
  }

  std::vector<Rule> rules_;  // a hash table: a power of two, at most 2/3 full
  std::array<std::int32_t, kByteAlphabetEnd> character_ids_{};
};

}  // namespace

std::unique_ptr<const TokenModel> make_bpe(ModelSpec spec, const Vocabulary& vocabulary,
                                           const std::vector<bool>& special) {
  return std::make_unique<Bpe>(std::move(spec), vocabulary, special);
}

}  // namespace nybble::text
