#include "prompt/tools/reply_grammar.h"

#include <fmt/ranges.h>

#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "grammar/json_rules.h"
#include "grammar/regex.h"
#include "prompt/tools/tool.h"

namespace nybble::text {
namespace {

using schema::Rule;

// A pattern that matches just this text.
std::string literal_pattern(std::string_view text) {
  std::string pattern;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    pattern += byte < 0x80 ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return pattern;
}

class ReplyGrammar {
 public:
  ReplyGrammar(const ReplyLayout& layout, const Tokenizer& tokenizer, const char* subject)
      : layout_(layout),
        format_(layout.format),
        tokenizer_(tokenizer),
        grammar_(subject),
        space_(schema::white_space(grammar_)),
        lead_(grammar_.words({"", " ", "\n", "\n\n"})),
        line_(grammar_.words({"", "\n"})) {}

  schema::Matcher build(std::string_view json_schema) && {
    const Rule root =
        layout_.shaped == Shaped::begun_calls ? free_reply() : shaped_reply(json_schema);
    const std::vector<bool> matches = grammar_.prune();
    for (const auto& [rule, name] : needed_) {
      if (!matches[rule])
        fail(ErrorKind::invalid_argument, "{} allows no value that can be written", name);
    }
    return {std::move(grammar_), root};
  }

 private:
  Rule needed(Rule rule, const schema::Document& document) {
    needed_.emplace_back(rule, document.name());
    return rule;
  }

  Rule word(std::string_view text) { return grammar_.word(std::string(text)); }

  // A model that is made to write a marker writes its own token for it.
  Rule marker(std::string_view text) {
    const std::optional<std::int32_t> token = marker_token(tokenizer_, text);
    return token ? grammar_.token(*token) : word(text);
  }

  // After free text, in which the marker may also have been begun letter by letter. An ordinary
  // token is read as its letters, so that it may still turn out to be a part of that text.
  Rule end_marker(std::string_view text) {
    const std::optional<std::int32_t> token = marker_token(tokenizer_, text);
    if (!token || !tokenizer_.is_special(*token)) return word(text);
    return grammar_.choice({grammar_.token(*token), word(text)});
  }

  // The texts that have no match of any of the patterns.
  schema::Automaton texts_without(const std::vector<std::string>& patterns) {
    schema::Budget& budget = grammar_.budget();
    return subtract(schema::any_text(0, budget),
                    schema::compile_regex(fmt::format("{}", fmt::join(patterns, "|")),
                                          "the markers of a call", budget),
                    budget);
  }

  Rule thought() {
    return grammar_.text(schema::text_without(layout_.think_close, grammar_.budget()));
  }

  // `answer`, perhaps after thinking. `unclosed` is a reply's rest that never ends its thinking.
  Rule after_thinking(Rule answer, bool may_begin, Rule unclosed) {
    using enum ReplyLayout::Thinking;
    const Rule rest = grammar_.choice(
        {grammar_.sequence({thought(), end_marker(layout_.think_close), answer}), unclosed});
    if (layout_.thinking == begun) return rest;
    if (layout_.thinking == over || !may_begin || !marker_token(tokenizer_, layout_.think_open)) {
      return answer;
    }
    return grammar_.choice({answer, grammar_.sequence({line_, marker(layout_.think_open), rest})});
  }

  Rule shaped_reply(std::string_view json_schema) {
    std::vector<Rule> answers;
    if (!json_schema.empty()) {
      const schema::Json root = schema::parse_request_json(json_schema, "json_schema");
      schema::Document document(root, "json_schema", grammar_.budget());
      answers.push_back(needed(schema::json_value(grammar_, document), document));
    }
    if (layout_.tools) {
      const Rule one = any_body(/*all_enforced=*/json_schema.empty());
      const int most =
          layout_.one_call || format_.body == CallFormat::Body::list ? 1 : schema::kUnbounded;
      answers.push_back(
          format_.bare ? one : grammar_.list(call(marker(format_.open), one), line_, 1, most));
    }
    return after_thinking(grammar_.sequence({lead_, grammar_.choice(std::move(answers))}),
                          layout_.splits_reasoning, grammar_.choice({}));
  }

  // Any text, in which a marker that begins a call must go on as one. Thinking is wholly free, as a
  // model may speak of its markers there.
  Rule free_reply() {
    const Rule one = any_body(/*all_enforced=*/false);
    std::vector<std::string> starts{literal_pattern(format_.open)};
    Rule opening = end_marker(format_.open);
    if (!format_.before_name.empty()) {
      starts.push_back(literal_pattern(format_.before_name));
      opening = grammar_.optional(opening);
    }
    const Rule text = grammar_.text(texts_without(starts));
    Rule first = text;
    if (format_.bare) {
      for (const Tool& tool : *layout_.tools) {
        if (!tool.strict) continue;
        for (const std::string& head : heads(tool.name)) {
          starts.push_back(R"(^(?: |\n\n?)?)" + literal_pattern(head));
        }
      }
      first = grammar_.choice(
          {grammar_.text(texts_without(starts)), grammar_.sequence({lead_, one, text})});
    }
    const Rule later =
        grammar_.repeat(grammar_.sequence({call(opening, one), text}), 0, schema::kUnbounded);
    return after_thinking(grammar_.sequence({first, later}), /*may_begin=*/true, thought());
  }

  // The body of a call of any tool. Unless `all_enforced`, only strict tools' schemas count.
  Rule any_body(bool all_enforced) {
    const schema::Json anything = schema::Json::object();
    std::vector<Rule> bodies;
    std::optional<Rule> free;
    for (const Tool& tool : *layout_.tools) {
      const bool enforced = all_enforced || tool.strict;
      if (!enforced && !free) free = arguments(anything, tool.name);
      bodies.push_back(body(tool.name, enforced ? arguments(tool.parameters, tool.name) : *free));
    }
    return grammar_.choice(std::move(bodies));
  }

  // One call with its markers, or the format's list of them.
  Rule call(Rule opening, Rule one) {
    if (format_.body == CallFormat::Body::list) {
      const Rule comma = grammar_.sequence({word(","), space_});
      const int most = layout_.one_call ? 1 : schema::kUnbounded;
      return grammar_.sequence({opening, space_, word("["), space_,
                                grammar_.list(one, comma, 1, most), space_, word("]"),
                                marker(format_.close)});
    }
    if (format_.bare || format_.body == CallFormat::Body::named) {
      return grammar_.sequence({opening, one});
    }
    if (format_.close.empty()) return grammar_.sequence({opening, line_, one});
    return grammar_.sequence({opening, line_, one, line_, marker(format_.close)});
  }

  Rule arguments(const schema::Json& parameters, const std::string& tool) {
    schema::Document document(parameters, "the schema of the tool " + tool, grammar_.budget());
    if (format_.body == CallFormat::Body::tagged && !spelling_) spelling_ = tagged_spelling();
    return needed(schema::json_object(grammar_, document, spelling_ ? &*spelling_ : nullptr),
                  document);
  }

  schema::TaggedSpelling tagged_spelling() {
    // A string cannot hold what would end it, nor end so that its closing tag completes that.
    const std::string next = std::string(format_.padding) + "<";
    std::vector<std::string> ends;
    for (const std::string& end : format_.value_ends()) {
      ends.push_back(literal_pattern(end));
      if (end.ends_with(next)) {
        ends.push_back(literal_pattern(end.substr(0, end.size() - next.size())) + "$");
      }
    }
    const Rule gap = format_.before_value.empty() ? word("") : line_;
    const Rule closer = grammar_.sequence({end_marker(format_.after_value), line_});
    // The closing tag may be missing wherever CallFormat::value_ends() can tell so.
    const Rule after_last =
        format_.padding.empty()
            ? closer
            : grammar_.sequence({word(format_.padding), grammar_.optional(closer)});
    return {
        .before_key = end_marker(format_.before_key),
        .before_value = grammar_.sequence({end_marker(format_.after_key), gap,
                                           marker(format_.before_value), word(format_.padding)}),
        .between_members =
            format_.before_value.empty() ? after_last : grammar_.choice({closer, line_}),
        .after_members = after_last,
        .key_end = std::string(format_.after_key),
        .strings = texts_without(ends)};
  }

  // The ways in which a body of JSON, or a bare named one, starts: up to where the tool is known.
  std::vector<std::string> heads(const std::string& name) const {
    if (format_.body == CallFormat::Body::named) return {name + std::string(format_.after_name)};
    const std::string quoted = schema::Json(name).dump();
    std::vector<std::string> ways{R"({"name": )" + quoted};
    if (format_.bare) ways.push_back(R"({"type": "function", "name": )" + quoted);
    return ways;
  }

  Rule body(const std::string& name, Rule given) {
    if (format_.body == CallFormat::Body::tagged) {
      return grammar_.sequence({word(format_.before_name), word(name), word(format_.after_name),
                                line_, given, marker(format_.end)});
    }
    if (format_.body == CallFormat::Body::named) {
      return grammar_.sequence({word(name), call_id(), marker(format_.after_name), given});
    }
    return grammar_.sequence({grammar_.words(heads(name)),
                              word(fmt::format(R"(, "{}": )", format_.arguments_key)), given,
                              word("}")});
  }

  Rule call_id() {
    if (format_.before_id.empty()) return word("");
    return grammar_.sequence(
        {marker(format_.before_id),
         grammar_.text(schema::compile_regex("^[a-zA-Z0-9]{9}$", "an id", grammar_.budget()))});
  }

  const ReplyLayout& layout_;
  const CallFormat& format_;
  const Tokenizer& tokenizer_;
  schema::Grammar grammar_;
  Rule space_;
  Rule lead_;                                         // before the answer
  Rule line_;                                         // a line end or nothing
  std::optional<schema::TaggedSpelling> spelling_;    // made for the first tool
  std::vector<std::pair<Rule, std::string>> needed_;  // rules that must match something
};

}  // namespace

std::optional<std::int32_t> marker_token(const Tokenizer& tokenizer, std::string_view marker) {
  if (marker.size() < 2) return std::nullopt;
  const std::optional<std::int32_t> token = tokenizer.find(marker);
  return token && tokenizer.token_bytes(*token) == marker ? token : std::nullopt;
}

schema::Matcher reply_matcher(const ReplyLayout& layout, std::string_view json_schema,
                              const Tokenizer& tokenizer) {
  return ReplyGrammar(layout, tokenizer,
                      json_schema.empty() ? "the schema of the tools" : "json_schema")
      .build(json_schema);
}

}  // namespace nybble::text
