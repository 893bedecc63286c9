#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "jinja/value.h"

namespace nybble::text::jinja {

struct Expression {
  enum class Kind : std::uint8_t {
    literal,      // `value`
    variable,     // named `value`
    hole,         // the text that a `set` or `filter` block gives to its filters
    list,         // items...
    tuple,        // items...
    dict,         // key, value, key, value...
    attribute,    // object; named `value`
    item,         // object, key
    slice,        // object, start, stop, step
    call,         // callee, arguments...
    filter,       // subject, arguments...; named `value`
    test,         // subject, arguments...; named `value`
    named,        // argument or parameter; named `value`
    spread,       // *argument
    spread_dict,  // **argument
    sign,         // operand; the operator is `value`
    negation,     // operand
    arithmetic,   // left, right; the operator is `value`
    comparison,   // left, then a `named` right side for each operator of the chain
    both,         // left, right
    either,       // left, right
    choice,       // condition, if true, if false
  };

  Kind kind = Kind::literal;
  int line = 0;
  int height = 0;
  Value value;
  std::vector<Expression> operands;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  // Each with its expressions; then its blocks.
  enum class Kind : std::uint8_t {
    output,     // value
    branch,     // conditions...; one for each, and perhaps `else`
    loop,       // target, items, perhaps a condition; body, perhaps `else`
    assign,     // target, value
    capture,    // target, filters around a hole; body
    filter,     // filters around a hole; body
    with,       // target, value, target, value...; body
    macro,      // name, parameters (`variable`, or `named` with a default)...; body
    call,       // call, parameters...; body
    stop_loop,  // break
    next_item,  // continue
  };

  Kind kind = Kind::output;
  int line = 0;
  bool takes_varargs = false;  // a macro whose body names `varargs`
  bool takes_kwargs = false;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
};

// `line` follows the work, so that it places an error.
Block parse(std::string_view source, int& line);

// Runs a parsed template under the thread's Budget, and updates `line` in the same way.
MarkedText evaluate(const Block& body, Entries variables, int& line);

}  // namespace nybble::text::jinja
