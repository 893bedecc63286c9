#include <string>
#include <utility>

#include "jinja/expression_parser.h"
#include "jinja/syntax.h"

namespace nybble::text::jinja {
namespace {

class StatementParser {
 public:
  explicit StatementParser(TokenStream& tokens) : tokens_(tokens), expressions_(tokens) {}

  // Stops before the name of a tag in `closers`, or at the template's end.
  Block block(std::string_view closers) {
    const Nesting nesting = tokens_.descend();
    Block result;
    while (tokens_.peek().kind != Token::Kind::end) {
      Statement statement{.line = tokens_.peek().line};
      if (tokens_.peek().kind == Token::Kind::text) {
        statement.expressions.push_back(expressions_.leaf(Expression::Kind::literal));
        statement.expressions.back().value = Value::string(tokens_.take().spelling);
      } else if (tokens_.accept("{{")) {
        statement.expressions.push_back(expressions_.tuple());
        tokens_.expect("}}");
      } else {
        tokens_.expect("{%");
        if (is_one_of(tokens_.peek().spelling, closers)) break;
        tag(statement);
        tokens_.expect("%}");
      }
      result.push_back(std::move(statement));
    }
    return result;
  }

 private:
  // Reads from the end of an opening tag to the name of a closing one, which it returns.
  std::string body(Statement& statement, std::string_view closers) {
    tokens_.accept(":");
    tokens_.expect("%}");
    statement.blocks.push_back(block(closers));
    if (tokens_.peek().kind == Token::Kind::end) {
      reject("the tag on line {} has no '{}'", statement.line,
             closers.substr(closers.rfind(' ') + 1));
    }
    return tokens_.expect_name();
  }

  // A body that `break` and `continue` cannot leave.
  void closed_body(Statement& statement, std::string_view closer) {
    const int loops = std::exchange(loops_, 0);
    body(statement, closer);
    loops_ = loops;
  }

  void tag(Statement& statement) {
    const std::string& name = tokens_.expect_name();
    if (name == "if") {
      branch(statement);
    } else if (name == "for") {
      loop(statement);
    } else if (name == "set") {
      assignment(statement);
    } else if (name == "macro" || name == "call") {
      macro(statement, name);
    } else if (name == "with") {
      with(statement);
    } else if (name == "filter" || name == "generation") {  // the latter only labels its body
      statement.kind = Statement::Kind::filter;
      statement.expressions.push_back(filters(name == "filter"));
      closed_body(statement, "end" + name);
    } else if (name == "break" || name == "continue") {
      if (loops_ == 0) reject("'{}' is not directly inside a loop", name);
      statement.kind = name == "break" ? Statement::Kind::stop_loop : Statement::Kind::next_item;
    } else if (name.starts_with("end") || name == "else" || name == "elif") {
      reject("'{}' does not belong to the tag that is open", name);
    } else {
      refuse("the tag '{}'", name);
    }
  }

  void branch(Statement& statement) {
    statement.kind = Statement::Kind::branch;
    std::string next = "elif";
    while (next == "elif") {
      statement.expressions.push_back(expressions_.tuple(false));
      next = body(statement, "elif else endif");
    }
    if (next == "else") body(statement, "endif");
  }

  void loop(Statement& statement) {
    statement.kind = Statement::Kind::loop;
    statement.expressions.push_back(expressions_.target());
    tokens_.expect("in");
    statement.expressions.push_back(expressions_.tuple(false));
    if (tokens_.accept("if")) statement.expressions.push_back(expressions_.expression());
    if (tokens_.sees("recursive")) refuse("a 'recursive' loop");
    ++loops_;
    const std::string next = body(statement, "else endfor");
    --loops_;
    if (next == "else") body(statement, "endfor");
  }

  Expression filters(bool starts_without_bar) {
    Expression result = expressions_.leaf(Expression::Kind::hole);
    if (starts_without_bar) result = expressions_.filter(std::move(result));
    while (tokens_.accept("|")) result = expressions_.filter(std::move(result));
    return result;
  }

  void assignment(Statement& statement) {
    statement.expressions.push_back(expressions_.target());
    statement.kind = tokens_.accept("=") ? Statement::Kind::assign : Statement::Kind::capture;
    if (statement.kind == Statement::Kind::assign) {
      statement.expressions.push_back(expressions_.tuple());
    } else {
      statement.expressions.push_back(filters(false));
      body(statement, "endset");
    }
  }

  void with(Statement& statement) {
    statement.kind = Statement::Kind::with;
    while (!tokens_.sees("%}")) {
      if (!statement.expressions.empty()) tokens_.expect(",");
      statement.expressions.push_back(expressions_.target());
      tokens_.expect("=");
      statement.expressions.push_back(expressions_.expression());
    }
    body(statement, "endwith");
  }

  void macro(Statement& statement, const std::string& tag) {
    statement.kind = tag == "macro" ? Statement::Kind::macro : Statement::Kind::call;
    statement.expressions.push_back(expressions_.leaf(Expression::Kind::variable));
    if (tag == "macro") statement.expressions[0].value = Value::string(tokens_.expect_name());
    if (tag == "macro" || tokens_.sees("(")) {
      tokens_.expect("(");
      while (!tokens_.accept(")")) {
        if (statement.expressions.size() > 1) tokens_.expect(",");
        statement.expressions.push_back(expressions_.parameter());
      }
    }
    if (tag == "call") {
      statement.expressions[0] = expressions_.expression();
      if (statement.expressions[0].kind != Expression::Kind::call) reject("'call' needs a call");
    }
    const std::size_t start = tokens_.position();
    closed_body(statement, "end" + tag);
    statement.takes_varargs = tokens_.has_name_since(start, "varargs");
    statement.takes_kwargs = tokens_.has_name_since(start, "kwargs");
  }

  TokenStream& tokens_;
  ExpressionParser expressions_;
  int loops_ = 0;
};

}  // namespace

Block parse(std::string_view source, int& line) {
  TokenStream tokens(source, line);
  return StatementParser(tokens).block("");
}

}  // namespace nybble::text::jinja
