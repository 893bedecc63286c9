#include "tokenizer/normalizer.h"

#include <algorithm>

#include "tokenizer/characters.h"
#include "tokenizer/pattern.h"
#include "tokenizer/unicode_forms.h"

namespace nybble::text {
namespace {

Transform compile(normalize::Unicode form) {
  return [form](TracedView text) { return to_normal_form(text, form); };
}

Transform compile(normalize::Lowercase /*step*/) { return to_lowercase; }

Transform compile(normalize::Strip strip) {
  return [strip](TracedView text) {
    const std::size_t end = strip.right ? trim_right(text.bytes).size() : text.size();
    const std::size_t begin = strip.left ? end - trim_left(text.bytes.substr(0, end)).size() : 0;
    TracedText result;
    result.append(text.slice({begin, end}));
    return result;
  };
}

Transform compile(const normalize::Replace& replace) {
  return [pattern = Pattern(replace.pattern), content = replace.content](TracedView text) {
    std::vector<ByteRange> matches;
    pattern.find_all(text.bytes, matches);
    TracedText result;
    std::size_t copied = 0;
    for (const ByteRange match : matches) {
      result.append(text.slice({copied, match.begin}));
      // As in `tokenizers`, the content stands where the match's last character stood.
      Origin origin = text.origins[std::max<std::size_t>(match.end, 1) - 1];
      if (text.slice(match).has_quote()) origin |= kFromQuote;
      result.append(content, origin);
      check_growth(text.size(), result.bytes.size());
      copied = match.end;
    }
    result.append(text.slice({copied, text.size()}));
    return result;
  };
}

Transform compile(const normalize::Prepend& prepend) {
  return [prefix = prepend.prefix](TracedView text) {
    TracedText result;
    if (text.size() > 0) result.append(prefix, text.origins[0]);
    result.append(text);
    return result;
  };
}

Transform compile(normalize::SpaceAtStart /*step*/) {
  return [](TracedView text) {
    TracedText result;
    if (text.size() > 0 && (text.origins[0] & kFromStart) != 0 && !text.bytes.starts_with(' ') &&
        !text.bytes.starts_with(kSpaceMark)) {
      result.append(" ", text.origins[0]);
    }
    result.append(text);
    return result;
  };
}

// `rewrite(code, origin, out)` appends what each character becomes.
template <typename Rewrite>
Transform by_character(Rewrite rewrite) {
  return [rewrite](TracedView text) {
    TracedText result;
    for (std::size_t at = 0; at < text.size();) {
      const Origin origin = text.origins[at];
      rewrite(next_character(text.bytes, at), origin, result);
    }
    return result;
  };
}

Transform compile(normalize::RemoveMarks step) {
  return by_character([step](char32_t code, Origin origin, TracedText& out) {
    if (!is_mark(code, step.nonspacing_only)) out.append(code, origin);
  });
}

Transform compile(normalize::CleanControls /*step*/) {
  return by_character([](char32_t code, Origin origin, TracedText& out) {
    const bool is_layout = code == '\t' || code == '\n' || code == '\r';
    if (!is_layout && (code == 0xFFFD || is_control(code))) return;
    out.append(is_white_space(code) ? U' ' : code, origin);
  });
}

// The blocks as `tokenizers` lists them, with its late start of extension E.
bool is_ideograph(char32_t code) {
  const auto in = [code](char32_t first, char32_t last) { return code >= first && code <= last; };
  return in(0x3400, 0x4DBF) || in(0x4E00, 0x9FFF) || in(0xF900, 0xFAFF) || in(0x20000, 0x2A6DF) ||
         in(0x2A700, 0x2B81F) || in(0x2B920, 0x2CEAF) || in(0x2F800, 0x2FA1F);
}

Transform compile(normalize::PadIdeographs /*step*/) {
  return by_character([](char32_t code, Origin origin, TracedText& out) {
    const bool padded = is_ideograph(code);
    if (padded) out.append(U' ', origin);
    out.append(code, origin);
    if (padded) out.append(U' ', origin);
  });
}

Transform compile(const normalize::MapCharacters& step) { return compile_character_map(step); }

}  // namespace

Normalizer::Normalizer(std::span<const normalize::Step> steps) {
  for (const normalize::Step& step : steps) {
    steps_.push_back(std::visit([](const auto& kind) { return compile(kind); }, step));
  }
}

TracedText Normalizer::apply(TracedView text) const {
  TracedText result;
  result.append(text);
  for (const Transform& step : steps_) {
    result = step(result.view());
    check_growth(text.size(), result.bytes.size());
  }
  return result;
}

}  // namespace nybble::text
