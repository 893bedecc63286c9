#include <forward_list>
#include <memory>

#include "jinja/builtins.h"
#include "jinja/numbers.h"
#include "jinja/operators.h"
#include "jinja/printing.h"
#include "jinja/syntax.h"

namespace nybble::text::jinja {
namespace {

constexpr std::size_t kEntryBytes = 2 * sizeof(Entries::value_type);  // a vector doubles

// The variables of the template, of one turn of a loop or of one call of a macro.
struct Scope {
  std::shared_ptr<Scope> outer;
  Entries variables;
  Reservation memory;
};

using ScopePointer = std::shared_ptr<Scope>;

enum class Flow : std::uint8_t { proceed, stop_loop, next_item };

ScopePointer inside(const ScopePointer& outer) {
  Budget::spend(4);
  auto scope = std::make_shared<Scope>();
  scope->outer = outer;
  scope->memory.grow(sizeof(Scope));
  return scope;
}

void store(Entries& entries, const Value& name, Value value, Reservation& memory) {
  const std::size_t before = entries.size();
  set_entry(entries, name, std::move(value));
  memory.grow((entries.size() - before) * kEntryBytes);
}

void define(Scope& scope, const Value& name, Value value) {
  store(scope.variables, name, std::move(value), scope.memory);
}

class Evaluator {
 public:
  explicit Evaluator(int& line) : line_(line) {}

  Flow run(const Block& block, const ScopePointer& scope, Text& out) {
    const Nesting nesting(depth_, kMaxEvaluationDepth);
    for (const Statement& statement : block) {
      line_ = statement.line;
      Budget::spend();
      if (const Flow flow = run(statement, scope, out); flow != Flow::proceed) return flow;
    }
    return Flow::proceed;
  }

 private:
  Flow run(const Statement& statement, const ScopePointer& scope, Text& out) {
    using Kind = Statement::Kind;
    const std::vector<Expression>& expressions = statement.expressions;
    switch (statement.kind) {
      case Kind::output:
        append_str(out, value_of(expressions[0], *scope));
        break;
      case Kind::branch:
        for (std::size_t i = 0; i < statement.blocks.size(); ++i) {
          if (i == expressions.size() || value_of(expressions[i], *scope).truthy()) {
            return run(statement.blocks[i], scope, out);
          }
        }
        break;
      case Kind::loop:
        return run_loop(statement, scope, out);
      case Kind::assign:
        assign(expressions[0], value_of(expressions[1], *scope), *scope);
        break;
      case Kind::capture:
      case Kind::filter:
        return run_filtered(statement, scope, out);
      case Kind::with:
        return run_with(statement, scope, out);
      case Kind::macro:
        define(*scope, expressions[0].value, make_macro(statement, scope));
        break;
      case Kind::call:
        run_call(statement, scope, out);
        break;
      case Kind::stop_loop:
        return Flow::stop_loop;
      case Kind::next_item:
        return Flow::next_item;
    }
    return Flow::proceed;
  }

  Flow run_loop(const Statement& statement, const ScopePointer& scope, Text& out) {
    const Expression& target = statement.expressions[0];
    const auto loop = std::make_shared<Loop>();
    loop->items = value_of(statement.expressions[1], *scope).iterate();
    if (statement.expressions.size() > 2) {
      const ScopePointer trial = inside(scope);
      Items kept;
      for (const Value& item : loop->items.items()) {
        assign(target, item, *trial);
        if (value_of(statement.expressions[2], *trial).truthy()) kept.push_back(item);
      }
      loop->items = Value::list(std::move(kept));
    }
    bool finished_a_turn = false;  // Jinja runs `else` also when every turn was cut short
    for (std::size_t index = 0; index < loop->items.length(); ++index) {
      loop->index = index;
      const ScopePointer turn = inside(scope);
      assign(target, loop->items.items()[index], *turn);
      define(*turn, loop_name_, Value::loop(loop));
      const Flow flow = run(statement.blocks[0], turn, out);
      if (flow == Flow::stop_loop) break;
      finished_a_turn = finished_a_turn || flow == Flow::proceed;
    }
    if (finished_a_turn || statement.blocks.size() == 1) return Flow::proceed;
    return run(statement.blocks[1], inside(scope), out);
  }

  Flow run_filtered(const Statement& statement, const ScopePointer& scope, Text& out) {
    Text body;
    const Flow flow = run(statement.blocks[0], inside(scope), body);
    if (flow != Flow::proceed) return flow;
    // The hole is the first thing that the filters evaluate, so no other block can get between.
    hole_ = Value::string(std::move(body));
    const Value result = value_of(statement.expressions.back(), *scope);
    if (statement.kind == Statement::Kind::capture) {
      assign(statement.expressions[0], result, *scope);
    } else {
      append_str(out, result);
    }
    return flow;
  }

  Flow run_with(const Statement& statement, const ScopePointer& scope, Text& out) {
    const ScopePointer inner = inside(scope);
    for (std::size_t i = 0; i < statement.expressions.size(); i += 2) {
      assign(statement.expressions[i], value_of(statement.expressions[i + 1], *scope), *inner);
    }
    return run(statement.blocks[0], inner, out);
  }

  void run_call(const Statement& statement, const ScopePointer& scope, Text& out) {
    const Expression& call = statement.expressions[0];
    const Value callee = callee_of(call.operands[0], *scope);
    Arguments arguments = arguments_of(call, *scope);
    arguments.named.emplace_back(Value::string("caller"), make_macro(statement, scope));
    append_str(out, callee.call(arguments));
  }

  void assign(const Expression& target, const Value& value, Scope& scope) {
    if (target.kind == Expression::Kind::variable) {
      define(scope, target.value, value);
    } else if (target.kind == Expression::Kind::attribute) {
      store(value_of(target.operands[0], scope).namespace_entries(), target.value, value, memory_);
    } else {
      const Value list = value.iterate();
      if (list.length() != target.operands.size()) {
        reject("cannot unpack {} values into {} names", list.length(), target.operands.size());
      }
      for (std::size_t i = 0; i < list.length(); ++i) {
        assign(target.operands[i], list.items()[i], scope);
      }
    }
  }

  Value make_macro(const Statement& macro, const ScopePointer& scope) {
    memory_.grow(kEntryBytes);
    const ScopePointer& kept = closures_.emplace_front(scope);
    return Value::function([this, &macro, &kept](const Arguments& arguments) {
      const ScopePointer inner = inside(kept);
      bind(macro, arguments, *inner);
      const int line = line_;
      Text out;
      run(macro.blocks[0], inner, out);
      line_ = line;
      return Value::string(std::move(out));
    });
  }

  void bind(const Statement& macro, const Arguments& arguments, Scope& scope) {
    const std::size_t count = macro.expressions.size() - 1;
    Entries named = arguments.named;
    for (std::size_t i = 0; i < count; ++i) {
      const Expression& parameter = macro.expressions[i + 1];
      Value value = Value::undefined(parameter.value);
      if (i < arguments.positional.size()) {
        value = arguments.positional[i];
      } else if (const Value* given = find_entry(named, parameter.value)) {
        value = *given;
        std::erase_if(named, [&](const auto& each) { return equal(each.first, parameter.value); });
      } else if (!parameter.operands.empty()) {
        value = value_of(parameter.operands[0], scope);
      }
      define(scope, parameter.value, std::move(value));
    }
    Entries extra;
    for (const auto& [name, value] : named) {
      if (name.view() == "caller") {
        define(scope, name, value);
      } else if (macro.takes_kwargs) {
        extra.emplace_back(name, value);
      } else {
        reject("a macro got the unknown or repeated argument '{}'", name.view());
      }
    }
    if (macro.takes_kwargs) define(scope, Value::string("kwargs"), Value::dict(std::move(extra)));
    if (macro.takes_varargs) {
      const Value all = Value::list(arguments.positional, Type::tuple);
      define(scope, Value::string("varargs"),
             get_slice(all, Value::count(count), Value::none(), Value::none()));
    } else if (arguments.positional.size() > count) {
      reject("a macro of {} arguments got {}", count, arguments.positional.size());
    }
  }

  Value look_up(const Value& name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer.get()) {
      if (const Value* found = find_entry(scope->variables, name.view())) return *found;
    }
    if (name.view() != "namespace") return find_function(name);
    return Value::function([this](const Arguments& arguments) {
      Entries& entries = namespaces_.emplace_front(make_entries(arguments));
      Budget::spend(entries.size());
      memory_.grow((entries.size() + 1) * kEntryBytes);
      return Value::name_space(entries);
    });
  }

  Value callee_of(const Expression& callee, const Scope& scope) {
    if (callee.kind != Expression::Kind::attribute) return value_of(callee, scope);
    const Value object = value_of(callee.operands[0], scope);
    if (is_mutator(object, callee.value.view())) {
      reject("'{}' would change a {}, which a chat template may not do", callee.value.view(),
             object.type_name());
    }
    Value method = get_attribute(object, callee.value);
    if (method.is(Type::undefined)) {
      reject("{} has no method '{}'", object.type_name(), callee.value.view());
    }
    return method;
  }

  Arguments arguments_of(const Expression& call, const Scope& scope) {
    using Kind = Expression::Kind;
    Arguments arguments;
    for (std::size_t i = 1; i < call.operands.size(); ++i) {
      const Expression& argument = call.operands[i];
      const Value value = value_of(argument, scope);
      if (argument.kind == Kind::named) {
        arguments.named.emplace_back(argument.value, value);
      } else if (argument.kind == Kind::spread) {
        const Value list = value.iterate();
        Budget::spend(list.length());
        arguments.memory.grow(list.length() * kEntryBytes);
        for (const Value& item : list.items()) arguments.positional.push_back(item);
      } else if (argument.kind == Kind::spread_dict) {
        arguments.memory.grow(value.entries().size() * kEntryBytes);
        for (const auto& [name, item] : value.entries()) set_entry(arguments.named, name, item);
      } else {
        arguments.memory.grow(kEntryBytes);
        arguments.positional.push_back(value);
      }
    }
    line_ = call.line;
    return arguments;
  }

  Value invoke(const Expression& call, const Scope& scope) {
    const bool is_call = call.kind == Expression::Kind::call;
    const Value subject =
        is_call ? callee_of(call.operands[0], scope) : value_of(call.operands[0], scope);
    const Arguments arguments = arguments_of(call, scope);
    if (is_call) return subject.call(arguments);
    if (call.kind == Expression::Kind::filter) {
      return apply_filter(call.value.view(), subject, arguments);
    }
    return Value::boolean(apply_test(call.value.view(), subject, arguments));
  }

  Value compare(const Expression& chain, const Scope& scope) {
    Value left = value_of(chain.operands[0], scope);
    for (std::size_t i = 1; i < chain.operands.size(); ++i) {
      Value right = value_of(chain.operands[i], scope);
      if (!apply_comparison(chain.operands[i].value.view(), left, right)) {
        return Value::boolean(false);
      }
      left = std::move(right);
    }
    return Value::boolean(true);
  }

  // An expression that evaluates all of its operands, from left to right.
  Value combine(const Expression& expression, const Scope& scope) {
    using Kind = Expression::Kind;
    Reservation memory;
    memory.grow(expression.operands.size() * sizeof(Value));
    Items values;
    values.reserve(expression.operands.size());
    for (const Expression& operand : expression.operands)
      values.push_back(value_of(operand, scope));
    line_ = expression.line;
    switch (expression.kind) {
      case Kind::attribute:
        return get_attribute(values[0], expression.value);
      case Kind::item:
        return get_item(values[0], values[1]);
      case Kind::slice:
        return get_slice(values[0], values[1], values[2], values[3]);
      case Kind::sign:
        return compute("*", values[0], Value::integer(expression.value.view() == "-" ? -1 : 1));
      case Kind::negation:
        return Value::boolean(!values[0].truthy());
      case Kind::arithmetic:
        return apply_arithmetic(expression.value.view(), values[0], values[1]);
      case Kind::dict: {
        Entries entries;
        for (std::size_t i = 0; i < values.size(); i += 2) {
          set_entry(entries, values[i], values[i + 1]);
        }
        return Value::dict(std::move(entries));
      }
      default:
        return Value::list(std::move(values),
                           expression.kind == Kind::tuple ? Type::tuple : Type::list);
    }
  }

  Value value_of(const Expression& expression, const Scope& scope) {
    using Kind = Expression::Kind;
    const Nesting nesting(depth_, kMaxEvaluationDepth);
    line_ = expression.line;
    Budget::spend();
    const std::vector<Expression>& operands = expression.operands;
    switch (expression.kind) {
      case Kind::literal:
        return expression.value;
      case Kind::variable:
        return look_up(expression.value, scope);
      case Kind::hole:
        return std::exchange(hole_, Value());
      case Kind::named:
      case Kind::spread:
      case Kind::spread_dict:
        return value_of(operands[0], scope);
      case Kind::call:
      case Kind::filter:
      case Kind::test:
        return invoke(expression, scope);
      case Kind::comparison:
        return compare(expression, scope);
      case Kind::both:
      case Kind::either: {
        Value left = value_of(operands[0], scope);
        if (left.truthy() == (expression.kind == Kind::either)) return left;
        return value_of(operands[1], scope);
      }
      case Kind::choice:
        return value_of(operands[value_of(operands[0], scope).truthy() ? 1 : 2], scope);
      default:
        return combine(expression, scope);
    }
  }

  int& line_;
  int depth_ = 0;
  Value hole_;
  Value loop_name_ = Value::string("loop");
  // A namespace can hold itself, and a scope a macro that sees it. Owning both here, until the
  // rendering ends, leaves no cycle of owners.
  std::forward_list<Entries> namespaces_;
  std::forward_list<ScopePointer> closures_;
  Reservation memory_;
};

}  // namespace

MarkedText evaluate(const Block& body, Entries variables, int& line) {
  const ScopePointer scope = inside(nullptr);
  scope->variables = std::move(variables);
  Text out;
  Evaluator(line).run(body, scope, out);
  return out.marked();
}

}  // namespace nybble::text::jinja
