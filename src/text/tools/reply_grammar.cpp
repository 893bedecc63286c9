#include "text/tools/reply_grammar.h"

#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/schema/json_rules.h"
#include "text/schema/regex.h"
#include "text/tools/tool_list.h"

namespace nybble::text {
namespace {

using schema::Rule;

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
    std::vector<Rule> answers;
    if (!json_schema.empty()) {
      const schema::Json root = schema::parse_request_json(json_schema, "json_schema");
      schema::Document document(root, "json_schema", grammar_.budget());
      answers.push_back(needed(schema::JsonRules(grammar_, document).any_value(), document));
    }
    if (layout_.tools) answers.push_back(calls(/*enforced=*/json_schema.empty()));
    const Rule root = grammar_.sequence({thinking(), lead_, grammar_.choice(std::move(answers))});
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

  // After free text, in which the marker may also have been begun letter by letter.
  Rule end_marker(std::string_view text) { return grammar_.choice({marker(text), word(text)}); }

  Rule thinking() {
    using enum ReplyLayout::Thinking;
    const bool may_begin = layout_.thinking == possible && layout_.splits_reasoning &&
                           marker_token(tokenizer_, layout_.think_open);
    if (layout_.thinking != begun && !may_begin) return grammar_.sequence({});
    const Rule rest = grammar_.sequence(
        {grammar_.text(schema::text_without(layout_.think_close, grammar_.budget())),
         end_marker(layout_.think_close)});
    return may_begin
               ? grammar_.optional(grammar_.sequence({line_, marker(layout_.think_open), rest}))
               : rest;
  }

  Rule calls(bool enforced) {
    const schema::Json anything = schema::Json::object();
    std::vector<Rule> bodies;
    std::optional<Rule> free;
    for (const Tool& tool : *layout_.tools) {
      if (!enforced && !free) free = arguments(anything, tool.name);
      bodies.push_back(body(tool.name, free ? *free : arguments(tool.parameters, tool.name)));
    }
    const int most = layout_.one_call ? 1 : schema::kUnbounded;
    Rule one = grammar_.choice(std::move(bodies));
    if (format_.bare) return one;
    if (format_.body == CallFormat::Body::list) {
      const Rule comma = grammar_.sequence({word(","), space_});
      return grammar_.sequence({marker(format_.open), space_, word("["), space_,
                                grammar_.list(one, comma, 1, most), space_, word("]"),
                                marker(format_.close)});
    }
    if (format_.body != CallFormat::Body::named) one = grammar_.sequence({line_, one});
    if (!format_.close.empty()) one = grammar_.sequence({one, line_, marker(format_.close)});
    return grammar_.list(grammar_.sequence({marker(format_.open), one}), line_, 1, most);
  }

  Rule arguments(const schema::Json& parameters, const std::string& tool) {
    schema::Document document(parameters, "the schema of the tool " + tool, grammar_.budget());
    schema::JsonRules rules(grammar_, document);
    if (format_.body != CallFormat::Body::tagged) return needed(rules.object(), document);
    const Rule gap = format_.before_value.empty() ? word("") : line_;
    return needed(
        rules.tagged_object({.before_key = marker(format_.before_key),
                             .before_value = grammar_.sequence({end_marker(format_.after_key), gap,
                                                                marker(format_.before_value),
                                                                word(format_.padding)}),
                             .after_value = grammar_.sequence(
                                 {word(format_.padding), end_marker(format_.after_value), line_}),
                             .key_end = std::string(format_.after_key),
                             .value_end = std::string(format_.after_value)}),
        document);
  }

  Rule body(const std::string& name, Rule given) {
    if (format_.body == CallFormat::Body::tagged) {
      return grammar_.sequence({word(format_.before_name), word(name), word(format_.after_name),
                                line_, given, marker(format_.end)});
    }
    if (format_.body == CallFormat::Body::named) {
      return grammar_.sequence({word(name), call_id(), marker(format_.after_name), given});
    }
    const std::string head =
        fmt::format(R"({{"name": {}, "{}": )", schema::Json(name).dump(), format_.arguments_key);
    return grammar_.sequence({word(head), given, word("}")});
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
