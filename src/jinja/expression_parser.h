#pragma once

#include <string_view>
#include <vector>

#include "jinja/syntax.h"
#include "jinja/token_stream.h"

namespace nybble::text::jinja {

// Recursive descent, from the loosest binding to the tightest.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  // Expressions with commas between them. Without `choices`, stops at an `if`.
  Expression tuple(bool choices = true);
  Expression expression();
  // What can be assigned to: names, in tuples or not, or a namespace's attribute.
  Expression target();
  // `name` or `name=default`.
  Expression parameter();
  // One filter, its bar already read.
  Expression filter(Expression subject);
  Expression leaf(Expression::Kind kind, Value value = {}) const;

 private:
  Expression disjunction();
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression arithmetic(std::size_t level = 0);
  Expression signed_operand();
  Expression filtered(Expression subject);
  Expression test(Expression subject);
  Expression postfix(Expression object);
  Expression subscript(Expression object);
  Expression call(Expression callee);
  Expression primary();
  Expression number();
  Expression collection(Expression::Kind kind, std::string_view closer);
  void arguments(Expression& call);

  TokenStream& tokens_;
};

}  // namespace nybble::text::jinja
