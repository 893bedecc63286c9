// Jinja's tests: what may follow `is`.
#include "jinja/builtins.h"
#include "jinja/operators.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace nybble::text::jinja {
namespace {

template <Type... types>
Value has_type(const Call& call) {
  return Value::boolean((call.self().is(types) || ...));
}

Value compare(std::string_view symbol, const Call& call) {
  return Value::boolean(apply_comparison(symbol, call.self(), call[0]));
}

Value leaves(const Value& dividend, const Value& divisor, std::int64_t rest) {
  return Value::boolean(equal(apply_arithmetic("%", dividend, divisor), Value::integer(rest)));
}

// Undefined passes for an empty sequence.
Value is_sequence(const Call& call) {
  const Value& self = call.self();
  return Value::boolean(self.is_indexable() || self.is(Type::dict) || self.is(Type::undefined));
}

Value is_iterable(const Call& call) {
  return Value::boolean(is_sequence(call).truthy() || call.self().has_items() ||
                        call.self().is(Type::loop));
}

Value is_same(const Value& left, const Value& right) {
  return Value::boolean(left.type() == right.type() && !left.is(Type::undefined) &&
                        left.bits() == right.bits() && left.is_same_object(right));
}

template <Case wanted>
Value is_in_case(const Call& call) {
  return Value::boolean(has_case(to_string(call.self()).view(), wanted));
}

Value is_test(const Call& call);

constexpr auto kTests = std::to_array<Builtin>({
    {"defined", "",
     [](const Call& call) { return Value::boolean(!call.self().is(Type::undefined)); }},
    {"undefined", "", has_type<Type::undefined>},
    {"none", "", has_type<Type::none>},
    {"string", "", has_type<Type::string, Type::markup>},
    {"mapping", "", has_type<Type::dict>},
    {"== eq equalto", "b", [](const Call& call) { return compare("==", call); }},
    {"iterable", "", is_iterable},
    {"sequence", "", is_sequence},
    {"boolean", "", has_type<Type::boolean>},
    {"integer", "", has_type<Type::integer, Type::wide_integer>},
    {"float", "", has_type<Type::real>},
    {"number", "", [](const Call& call) { return Value::boolean(call.self().is_number()); }},
    {"callable", "", has_type<Type::function, Type::loop, Type::undefined>},
    {"escaped", "", has_type<Type::markup>},
    {"true", "", [](const Call& call) { return is_same(call.self(), Value::boolean(true)); }},
    {"false", "", [](const Call& call) { return is_same(call.self(), Value::boolean(false)); }},
    {"sameas", "other", [](const Call& call) { return is_same(call.self(), call[0]); }},
    {"!= ne", "b", [](const Call& call) { return compare("!=", call); }},
    {"< lt lessthan", "b", [](const Call& call) { return compare("<", call); }},
    {"<= le", "b", [](const Call& call) { return compare("<=", call); }},
    {"> gt greaterthan", "b", [](const Call& call) { return compare(">", call); }},
    {">= ge", "b", [](const Call& call) { return compare(">=", call); }},
    {"in", "seq", [](const Call& call) { return compare("in", call); }},
    {"odd", "", [](const Call& call) { return leaves(call.self(), Value::integer(2), 1); }},
    {"even", "", [](const Call& call) { return leaves(call.self(), Value::integer(2), 0); }},
    {"divisibleby", "num", [](const Call& call) { return leaves(call.self(), call[0], 0); }},
    {"lower", "", is_in_case<Case::lower>},
    {"upper", "", is_in_case<Case::upper>},
    {"filter", "", [](const Call& call) { return Value::boolean(is_filter(call.self().view())); }},
    {"test", "", is_test},
});

Value is_test(const Call& call) {
  return Value::boolean(find_builtin(kTests, call.self().view()) != nullptr);
}

}  // namespace

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments) {
  const Builtin* test = find_builtin(kTests, name);
  if (test == nullptr) refuse("the test '{}'", name);
  return test->run(Call(name, test->parameters, subject, arguments)).truthy();
}

}  // namespace nybble::text::jinja
