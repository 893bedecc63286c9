#include "tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/error.h"
#include "tokenizer/characters.h"
#include "tokenizer/regex_dialect.h"

namespace nybble::text {
namespace {

// Backtracking steps for one match: a bound on a pattern that would never finish. Sound ones go
// back over a long run a few times.
constexpr std::size_t kLeastMatchSteps = 20'000'000;
constexpr std::size_t kMatchStepsPerByte = 64;
constexpr std::size_t kMostMatchSteps = 200'000'000;
constexpr std::size_t kJitStackBytes = std::size_t{256} << 20;  // reserved, and touched as needed

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
Owned<T> own(T* pointer, void (*release)(T*)) {
  if (pointer == nullptr) throw std::bad_alloc();
  return {pointer, release};
}

std::string describe(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// One thread's working memory.
class Matcher {
 public:
  int match(const pcre2_code* code, std::string_view text, std::size_t from) {
    const std::size_t steps =
        std::min(kLeastMatchSteps + kMatchStepsPerByte * text.size(), kMostMatchSteps);
    pcre2_set_match_limit(context_.get(), static_cast<std::uint32_t>(steps));
    const auto attempt = [&] {
      return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                         PCRE2_NO_UTF_CHECK, data_.get(), context_.get());
    };
    const int status = attempt();
    if (status != PCRE2_ERROR_JIT_STACKLIMIT) return status;
    // Only a repeated group over a long run needs more than the default 32 KB. The larger stack is
    // not kept, or each of a server's threads would come to hold one.
    const auto stack =
        own(pcre2_jit_stack_create(1 << 20, kJitStackBytes, nullptr), pcre2_jit_stack_free);
    pcre2_jit_stack_assign(context_.get(), nullptr, stack.get());
    const int second_status = attempt();
    pcre2_jit_stack_assign(context_.get(), nullptr, nullptr);
    return second_status;
  }

  ByteRange matched() const {
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(data_.get());
    return {ends[0], ends[1]};
  }

 private:
  Owned<pcre2_match_data> data_ = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  Owned<pcre2_match_context> context_ =
      own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
};

}  // namespace

Pattern::Pattern(const PatternSpec& spec) : source_(spec.text) {
  if (source_.empty()) fail(ErrorKind::unsupported, "an empty pattern is not supported");
  if (!spec.is_regex) return;
  const std::string translated = pcre2_from_oniguruma(source_);
  const auto context = own(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, context.get());
  if (code == nullptr) {
    fail(ErrorKind::unsupported, "the pattern {} cannot be compiled: {}", source_, describe(error));
  }
  code_.reset(code, pcre2_code_free);
  // Where the system forbids executable memory this fails, and PCRE2 interprets the pattern.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
}

void Pattern::find_all(std::string_view text, std::vector<ByteRange>& matches) const {
  matches.clear();
  if (text.empty()) return;
  if (!code_) {
    for (std::size_t at = text.find(source_); at != std::string_view::npos;
         at = text.find(source_, at + source_.size())) {
      matches.push_back({at, at + source_.size()});
    }
    return;
  }
  thread_local Matcher matcher;
  for (std::size_t from = 0;;) {
    const int status = matcher.match(code_.get(), text, from);
    if (status == PCRE2_ERROR_NOMATCH) return;
    if (status < 0) {
      fail(ErrorKind::invalid_argument, "the tokenizer's pattern {} gave up on this text: {}",
           source_, describe(status));
    }
    const ByteRange match = matcher.matched();
    // An empty match does not count where the last one ended.
    if (matches.empty() || match.end > matches.back().end) {
      matches.push_back(match);
      from = match.end;
    } else if (from < text.size()) {
      next_character(text, from);
    } else {
      return;
    }
  }
}

}  // namespace nybble::text
