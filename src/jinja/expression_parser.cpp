#include "jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <string>

#include "jinja/numbers.h"

namespace nybble::text::jinja {
namespace {

using Kind = Expression::Kind;

constexpr std::array<std::string_view, 4> kOperatorsByLevel = {"+ -", "~", "* / // %", "**"};

void adopt(Expression& parent, Expression child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > kMaxExpressionHeight) {
    refuse("an expression of more than {} chained operators", kMaxExpressionHeight);
  }
  parent.operands.push_back(std::move(child));
}

Expression wrap(Kind kind, Expression operand, std::string_view name = {}) {
  Expression parent{.kind = kind, .line = operand.line};
  if (!name.empty()) parent.value = Value::string(name);
  adopt(parent, std::move(operand));
  return parent;
}

bool is_symbol(const Token& token, std::string_view symbols) {
  return token.kind == Token::Kind::symbol && is_one_of(token.spelling, symbols);
}

}  // namespace

Expression ExpressionParser::leaf(Kind kind, Value value) const {
  return {.kind = kind, .line = tokens_.peek().line, .value = std::move(value)};
}

Expression ExpressionParser::tuple(bool choices) {
  Expression result = choices ? expression() : disjunction();
  if (!tokens_.sees(",")) return result;
  result = wrap(Kind::tuple, std::move(result));
  while (tokens_.accept(",") && !is_symbol(tokens_.peek(), ") }} %}")) {
    adopt(result, choices ? expression() : disjunction());
  }
  return result;
}

Expression ExpressionParser::target() {
  const Nesting nesting = tokens_.descend();
  Expression targets = leaf(Kind::tuple);
  do {
    if (!targets.operands.empty() && tokens_.sees(")")) return targets;
    Expression one;
    if (tokens_.accept("(")) {
      one = target();
      tokens_.expect(")");
    } else {
      one = leaf(Kind::variable, Value::string(tokens_.expect_name()));
      if (tokens_.accept(".")) one = wrap(Kind::attribute, std::move(one), tokens_.expect_name());
    }
    if (targets.operands.empty() && !tokens_.sees(",")) return one;
    adopt(targets, std::move(one));
  } while (tokens_.accept(","));
  return targets;
}

Expression ExpressionParser::parameter() {
  const std::string& name = tokens_.expect_name();
  if (tokens_.accept("=")) return wrap(Kind::named, expression(), name);
  return leaf(Kind::variable, Value::string(name));
}

Expression ExpressionParser::expression() {
  const Nesting nesting = tokens_.descend();
  Expression result = disjunction();
  while (tokens_.accept("if")) {
    Expression choice = wrap(Kind::choice, disjunction());
    adopt(choice, std::move(result));
    adopt(choice, tokens_.accept("else") ? expression() : leaf(Kind::literal));
    result = std::move(choice);
  }
  return result;
}

Expression ExpressionParser::disjunction() {
  Expression result = conjunction();
  while (tokens_.accept("or")) {
    result = wrap(Kind::either, std::move(result));
    adopt(result, conjunction());
  }
  return result;
}

Expression ExpressionParser::conjunction() {
  Expression result = negation();
  while (tokens_.accept("and")) {
    result = wrap(Kind::both, std::move(result));
    adopt(result, negation());
  }
  return result;
}

Expression ExpressionParser::negation() {
  if (!tokens_.accept("not")) return comparison();
  const Nesting nesting = tokens_.descend();
  return wrap(Kind::negation, negation());
}

Expression ExpressionParser::comparison() {
  Expression result = arithmetic();
  for (bool first = true;; first = false) {
    std::string name;
    if (is_symbol(tokens_.peek(), "== != < <= > >=") || tokens_.sees("in")) {
      name = tokens_.take().spelling;
    } else if (tokens_.sees("in", 1) && tokens_.accept("not")) {
      name = "not " + tokens_.take().spelling;
    } else {
      return result;
    }
    if (first) result = wrap(Kind::comparison, std::move(result));
    adopt(result, wrap(Kind::named, arithmetic(), name));
  }
}

Expression ExpressionParser::arithmetic(std::size_t level) {
  if (level == kOperatorsByLevel.size()) return filtered(signed_operand());
  Expression result = arithmetic(level + 1);
  while (is_symbol(tokens_.peek(), kOperatorsByLevel.at(level))) {
    const Token& symbol = tokens_.take();
    result = wrap(Kind::arithmetic, std::move(result), symbol.spelling);
    result.line = symbol.line;
    adopt(result, arithmetic(level + 1));
  }
  return result;
}

Expression ExpressionParser::signed_operand() {
  if (!is_symbol(tokens_.peek(), "+ -")) return postfix(primary());
  const Nesting nesting = tokens_.descend();
  const std::string& sign = tokens_.take().spelling;
  return wrap(Kind::sign, signed_operand(), sign);
}

Expression ExpressionParser::filtered(Expression subject) {
  while (true) {
    if (tokens_.accept("|")) {
      subject = filter(std::move(subject));
    } else if (tokens_.accept("is")) {
      subject = test(std::move(subject));
    } else if (tokens_.sees("(")) {
      subject = call(std::move(subject));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::filter(Expression subject) {
  const int line = tokens_.peek().line;
  Expression result = wrap(Kind::filter, std::move(subject), tokens_.expect_name());
  result.line = line;
  if (tokens_.sees("(")) arguments(result);
  return result;
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = tokens_.accept("not");
  Expression result = wrap(Kind::test, std::move(subject), tokens_.expect_name());
  const Token& next = tokens_.peek();
  const bool ends = next.kind == Token::Kind::symbol
                        ? !is_symbol(next, "[ {")
                        : tokens_.sees("else") || tokens_.sees("or") || tokens_.sees("and");
  if (tokens_.sees("(")) {
    arguments(result);
  } else if (!ends) {
    adopt(result, postfix(primary()));
  }
  if (negated) return wrap(Kind::negation, std::move(result));
  return result;
}

Expression ExpressionParser::postfix(Expression object) {
  while (true) {
    if (tokens_.accept("[")) {
      object = subscript(std::move(object));
      tokens_.expect("]");
    } else if (tokens_.sees("(")) {
      object = call(std::move(object));
    } else if (!tokens_.accept(".")) {
      return object;
    } else if (tokens_.peek().kind == Token::Kind::integer) {
      object = wrap(Kind::item, std::move(object));
      adopt(object, number());
    } else {
      object = wrap(Kind::attribute, std::move(object), tokens_.expect_name());
    }
  }
}

Expression ExpressionParser::subscript(Expression object) {
  const auto bound = [&] {
    return is_symbol(tokens_.peek(), ": ]") ? leaf(Kind::literal, Value::none()) : expression();
  };
  Expression result = wrap(Kind::item, std::move(object));
  adopt(result, tokens_.sees(":") ? bound() : expression());
  if (tokens_.accept(":")) {
    result.kind = Kind::slice;
    adopt(result, bound());
    adopt(result, tokens_.accept(":") ? bound() : leaf(Kind::literal, Value::none()));
  }
  return result;
}

Expression ExpressionParser::call(Expression callee) {
  Expression result = wrap(Kind::call, std::move(callee));
  arguments(result);
  return result;
}

void ExpressionParser::arguments(Expression& call) {
  tokens_.expect("(");
  while (!tokens_.sees(")")) {
    if (tokens_.accept("*")) {
      adopt(call, wrap(Kind::spread, expression()));
    } else if (tokens_.accept("**")) {
      adopt(call, wrap(Kind::spread_dict, expression()));
    } else {
      adopt(call, tokens_.sees("=", 1) ? parameter() : expression());
    }
    if (!tokens_.accept(",")) break;
  }
  tokens_.expect(")");
}

Expression ExpressionParser::primary() {
  const Token& token = tokens_.peek();
  if (token.kind == Token::Kind::integer || token.kind == Token::Kind::real) return number();
  if (tokens_.accept("[")) return collection(Kind::list, "]");
  if (tokens_.accept("{")) return collection(Kind::dict, "}");
  if (tokens_.accept("(")) {
    Expression result = tokens_.sees(")") ? leaf(Kind::tuple) : tuple();
    tokens_.expect(")");
    return result;
  }
  Expression result = leaf(Kind::literal);
  if (token.kind == Token::Kind::string) {
    Text text;
    while (tokens_.peek().kind == Token::Kind::string) text.append(tokens_.take().spelling);
    result.value = Value::string(std::move(text));
    return result;
  }
  if (token.kind != Token::Kind::name) tokens_.reject_next("an expression");
  const std::string& name = tokens_.take().spelling;
  if (is_one_of(name, "true True false False")) {
    result.value = Value::boolean(is_one_of(name, "true True"));
  } else if (is_one_of(name, "none None")) {
    result.value = Value::none();
  } else {
    result.kind = Kind::variable;
    result.value = Value::string(name);
  }
  return result;
}

Expression ExpressionParser::number() {
  const Token& token = tokens_.peek();
  Expression result =
      leaf(Kind::literal, token.kind == Token::Kind::real ? parse_real(token.spelling)
                                                          : parse_integer(token.spelling, 0));
  if (!result.value.is_number()) tokens_.reject_next("a number");
  tokens_.take();
  return result;
}

Expression ExpressionParser::collection(Kind kind, std::string_view closer) {
  Expression result = leaf(kind);
  while (!tokens_.sees(closer)) {
    adopt(result, expression());
    if (kind == Kind::dict) {
      tokens_.expect(":");
      adopt(result, expression());
    }
    if (!tokens_.accept(",")) break;
  }
  tokens_.expect(closer);
  return result;
}

}  // namespace nybble::text::jinja
