#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "tokenizer/added_tokens.h"
#include "tokenizer/characters.h"
#include "tokenizer/normalizer.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/token_decoder.h"
#include "tokenizer/token_model.h"
#include "tokenizer/tokenizer_spec.h"

namespace nybble::text {

void check_utf8(std::string_view text) {
  if (const std::size_t at = find_invalid_utf8(text); at != std::string_view::npos) {
    fail(ErrorKind::invalid_argument,
         "the text is not valid UTF-8 (byte {} is 0x{:02X}); convert it to UTF-8", at,
         static_cast<unsigned char>(text[at]));
  }
}

namespace {

using Entry = AddedTokenSplitter::Entry;

TracedText trace(std::string_view text, std::span<const ByteRange> quoted, Origin origin = 0) {
  check_utf8(text);
  TracedText traced;
  traced.append(text, origin);
  for (ByteRange range : quoted) {
    if (range.begin > range.end || range.end > text.size()) {
      fail(ErrorKind::invalid_argument, "the quoted range {} to {} is not within the {}-byte text",
           range.begin, range.end, text.size());
    }
    if (range.begin == range.end) continue;
    while (is_continuation(text[range.begin])) --range.begin;
    std::fill_n(&traced.origins[range.begin], range.end - range.begin, kFromQuote);
  }
  for (std::size_t at = 0; at < text.size() && (at == 0 || is_continuation(text[at])); ++at) {
    traced.origins[at] |= kFromStart;
  }
  return traced;
}

std::vector<Entry> spell_added_tokens(std::span<const AddedToken> tokens,
                                      const Normalizer& normalizer) {
  std::vector<Entry> entries;
  for (const AddedToken& token : tokens) {
    entries.push_back(
        {token.normalized ? normalizer.apply(trace(token.content, {}).view()).bytes : token.content,
         token});
  }
  return entries;
}

AddedTokenSplitter splitter(std::vector<Entry> entries, bool normalized) {
  std::erase_if(entries, [&](const Entry& entry) { return entry.token.normalized != normalized; });
  return AddedTokenSplitter(std::move(entries));
}

// A piece is looked for as it is spelled, where an added token's content is normalized first.
std::vector<Entry> with_pieces(std::vector<Entry> entries, std::span<const std::int32_t> pieces,
                               const Vocabulary& vocabulary, const std::vector<bool>& special) {
  for (const std::int32_t id : pieces) {
    const std::string spelling(vocabulary.spelling(id));
    entries.push_back({spelling,
                       {.content = spelling,
                        .id = id,
                        .special = special[static_cast<std::size_t>(id)],
                        .normalized = true}});
  }
  return entries;
}

// What `tokenizers` calls longest first: the longer text loses tokens until both are as long.
void truncate(std::vector<std::int32_t>& first, std::vector<std::int32_t>& second, std::size_t room,
              bool left) {
  const bool first_is_longer = first.size() > second.size();
  std::vector<std::int32_t>& shorter = first_is_longer ? second : first;
  std::vector<std::int32_t>& longer = first_is_longer ? first : second;
  if (shorter.size() + longer.size() <= room) return;
  const auto keep = [left](std::vector<std::int32_t>& ids, std::size_t count) {
    if (left) ids.erase(ids.begin(), ids.end() - static_cast<std::ptrdiff_t>(count));
    ids.resize(count);
  };
  keep(shorter, std::min(shorter.size(), room / 2));
  keep(longer, room - shorter.size());
}

Vocabulary index_added_tokens(std::span<const AddedToken> tokens) {
  Vocabulary index;
  for (const AddedToken& token : tokens) index.add(token.content, token.id);
  return index;
}

std::vector<bool> flag_special(std::span<const AddedToken> tokens, std::size_t size) {
  std::vector<bool> special(size);
  for (const AddedToken& token : tokens) {
    if (token.special) special[static_cast<std::size_t>(token.id)] = true;
  }
  return special;
}

std::vector<std::string_view> spell_all(const Vocabulary& vocabulary, std::span<const Entry> added,
                                        std::size_t size) {
  std::vector<std::string_view> spellings(size);
  for (std::size_t id = 0; id < size; ++id) {
    spellings[id] = vocabulary.spelling(static_cast<std::int32_t>(id));
  }
  for (const Entry& entry : added) {
    spellings[static_cast<std::size_t>(entry.token.id)] = entry.spelling;
  }
  return spellings;
}

std::unique_ptr<const TokenModel> make_token_model(ModelSpec spec, const Vocabulary& vocabulary,
                                                   const std::vector<bool>& special) {
  const auto make = spec.kind == ModelKind::unigram      ? make_unigram
                    : spec.kind == ModelKind::word_piece ? make_word_piece
                                                         : make_bpe;
  return make(std::move(spec), vocabulary, special);
}

class ReplyDetokenizer final : public Detokenizer {
 public:
  ReplyDetokenizer(Tokenizer owner, TextAssembler assembler, std::vector<std::int32_t> spelled)
      : owner_(std::move(owner)), assembler_(assembler), spelled_(std::move(spelled)) {}

  void push(std::int32_t token, std::string& out) override {
    if (owner_.is_special(token) && std::ranges::count(spelled_, token) == 0) return;
    assembler_.push(token, out);
  }
  void finish(std::string& out) override { assembler_.finish(out); }

 private:
  Tokenizer owner_;  // keeps the assembler's tables alive
  TextAssembler assembler_;
  std::vector<std::int32_t> spelled_;
};

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(TokenizerSpec spec)
      : vocabulary(std::move(spec.vocabulary)),
        added_vocabulary(index_added_tokens(spec.added_tokens)),
        special(flag_special(spec.added_tokens,
                             std::max(vocabulary.id_limit(), added_vocabulary.id_limit()))),
        normalizer(spec.normalizer),
        added(spell_added_tokens(spec.added_tokens, normalizer)),
        raw_splitter(splitter(added, false)),
        normalized_splitter(
            splitter(with_pieces(added, spec.whole_pieces, vocabulary, special), true)),
        pre_tokenizer(spec.pre_tokenizer),
        model(make_token_model(std::move(spec.model), vocabulary, special)),
        token_bytes(std::move(spec.decoder), spell_all(vocabulary, added, special.size())),
        single(std::move(spec.single)),
        pair(std::move(spec.pair)),
        truncates_left(spec.truncates_left),
        chat_needs_bos(spec.chat_needs_bos),
        built_in_template(std::move(spec.built_in_template)),
        named(std::move(spec.named)) {}

  void check_ids(const Layout& layout) const {
    for (const LayoutItem item : layout) {
      if (item.id == kFirstText || item.id == kSecondText || token_bytes.has(item.id)) continue;
      fail(ErrorKind::bad_file, "the post-processor adds id {}, which no token has", item.id);
    }
  }

  void encode(TracedView text, std::vector<std::int32_t>& ids) const {
    for (const auto& segment : raw_splitter.split(text)) {
      if (segment.id != kNoToken) {
        ids.push_back(segment.id);
      } else {
        encode_normalized(normalizer.apply(text.slice(segment.range)).view(), ids);
      }
    }
  }

  void encode_normalized(TracedView text, std::vector<std::int32_t>& ids) const {
    for (const auto& segment : normalized_splitter.split(text)) {
      if (segment.id != kNoToken) {
        ids.push_back(segment.id);
      } else {
        model->encode(pre_tokenizer.apply(text.slice(segment.range)), ids);
      }
    }
  }

  Vocabulary vocabulary;
  Vocabulary added_vocabulary;
  std::vector<bool> special;  // one flag for every id
  Normalizer normalizer;
  std::vector<Entry> added;
  AddedTokenSplitter raw_splitter;
  AddedTokenSplitter normalized_splitter;
  PreTokenizer pre_tokenizer;
  std::unique_ptr<const TokenModel> model;
  TokenBytes token_bytes;
  Layout single;
  Layout pair;
  bool truncates_left;
  bool chat_needs_bos;
  std::string built_in_template;
  NamedTokens named;
};

Tokenizer::Tokenizer(TokenizerSpec spec) : parts_(std::make_shared<Parts>(std::move(spec))) {
  parts_->check_ids(parts_->single);
}

bool Tokenizer::overflows(std::string_view text, std::size_t context) const {
  constexpr std::size_t kQuickBytes = 1 << 20;
  constexpr std::size_t kSliceBytes = 1 << 16;
  constexpr std::size_t kTokensFromCut = 256;  // more than cutting a word or an added token makes
  if (text.size() <= kQuickBytes) return false;
  check_utf8(text);
  std::vector<std::int32_t> ids;
  for (std::size_t counted = 0; counted <= context; ids.clear()) {
    if (text.empty()) return false;
    std::size_t size = std::min(text.size(), kSliceBytes);
    while (size < text.size() && is_continuation(text[size])) ++size;
    parts_->encode(trace(text.substr(0, size), {}).view(), ids);
    counted += ids.size() - std::min(ids.size(), kTokensFromCut);
    text.remove_prefix(size);
  }
  return true;
}

Tokenizer Tokenizer::within(std::size_t context) const {
  Tokenizer limited = *this;
  limited.context_ = context;
  return limited;
}

void Tokenizer::check_length(std::string_view text) const {
  if (context_ && overflows(text, *context_)) throw ContextOverflow(*context_);
}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text, bool add_special) const {
  check_length(text);
  std::vector<std::int32_t> ids;
  for (const LayoutItem item : parts_->single) {
    if (item.id == kFirstText) {
      parts_->encode(trace(text, {}).view(), ids);
    } else if (add_special) {
      ids.push_back(item.id);
    }
  }
  return ids;
}

std::vector<std::int32_t> Tokenizer::encode(const MarkedText& text) const {
  check_length(text.text);
  std::vector<std::int32_t> ids;
  parts_->encode(trace(text.text, text.quoted, kFromTemplate).view(), ids);
  return ids;
}

std::vector<std::int32_t> Tokenizer::encode_quoted(std::string_view text) const {
  std::vector<std::int32_t> ids;
  parts_->encode(trace(text, {}, kFromQuote).view(), ids);
  return ids;
}

std::size_t Tokenizer::room_in_input(bool pair, std::size_t max_length) const {
  const Layout& layout = pair ? parts_->pair : parts_->single;
  if (layout.empty()) {
    fail(ErrorKind::unsupported, "the tokenizer's post-processor cannot join a pair of texts");
  }
  parts_->check_ids(layout);
  const std::size_t added = layout.size() - (pair ? 2 : 1);
  if (max_length < added) {
    fail(ErrorKind::invalid_argument, "a length of {} has no room for the {} special tokens",
         max_length, added);
  }
  return max_length - added;
}

bool Tokenizer::truncates_left() const { return parts_->truncates_left; }

EncoderInput Tokenizer::make_input(std::vector<std::int32_t> first,
                                   std::optional<std::vector<std::int32_t>> second,
                                   std::size_t max_length) const {
  const bool pair = second.has_value();
  std::vector<std::int32_t>& other = pair ? *second : second.emplace();
  const std::size_t whole = first.size() + other.size();
  truncate(first, other, room_in_input(pair, max_length), truncates_left());

  EncoderInput input{.truncated = whole - first.size() - other.size()};
  for (const LayoutItem item : pair ? parts_->pair : parts_->single) {
    if (item.id == kFirstText || item.id == kSecondText) {
      const std::vector<std::int32_t>& ids = item.id == kFirstText ? first : other;
      input.ids.insert(input.ids.end(), ids.begin(), ids.end());
    } else {
      input.ids.push_back(item.id);
    }
    input.type_ids.resize(input.ids.size(), item.type);
  }
  return input;
}

std::string Tokenizer::decode(std::span<const std::int32_t> ids, bool skip_special) const {
  TextAssembler assembler(parts_->token_bytes, false);
  std::string text;
  for (const std::int32_t id : ids) {
    if (!skip_special || !is_special(id)) assembler.push(id, text);
  }
  assembler.finish(text);
  return text;
}

std::unique_ptr<Detokenizer> Tokenizer::detokenizer(std::span<const std::int32_t> prompt,
                                                    std::vector<std::int32_t> spelled) const {
  const bool continues = !prompt.empty() && !is_special(prompt.back());
  return std::make_unique<ReplyDetokenizer>(*this, TextAssembler(parts_->token_bytes, continues),
                                            std::move(spelled));
}

std::string Tokenizer::token_bytes(std::int32_t id) const {
  const TokenBytes& tokens = parts_->token_bytes;
  if (!tokens.has(id)) return {};
  return std::string(tokens.spec().join_with_spaces ? " " : "").append(tokens.bytes(id, false));
}

std::size_t Tokenizer::size() const { return parts_->special.size(); }

const NamedTokens& Tokenizer::named_tokens() const { return parts_->named; }

bool Tokenizer::chat_needs_bos() const { return parts_->chat_needs_bos; }

const std::string& Tokenizer::built_in_template() const { return parts_->built_in_template; }

std::optional<std::int32_t> Tokenizer::find(std::string_view token) const {
  std::int32_t id = parts_->added_vocabulary.find(token);
  if (id == kNoToken) id = parts_->vocabulary.find(token);
  return id == kNoToken ? std::nullopt : std::optional(id);
}

bool Tokenizer::is_special(std::int32_t id) const {
  const auto index = static_cast<std::size_t>(id);
  return index < size() && parts_->special[index];
}

}  // namespace nybble::text
