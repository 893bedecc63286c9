#include "checkpoint/torch/pickle.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "base/error.h"

namespace nybble::torch {
namespace {

using Kind = Pickle::Kind;
using Value = Pickle::Value;

// As Python's pickletools names them. Those left out make objects, or belong to protocols 0 and 1.
enum class Code : std::uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  pop = '0',
  pop_mark = '1',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8A,
  short_binunicode = 0x8C,
  empty_set = 0x8F,
  additems = 0x90,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
};

constexpr std::size_t kLongestName = 200;

// No call that is allowed takes more. It keeps a reused tuple from being copied without end.
constexpr std::size_t kMaxArguments = 16;

class Machine {
 public:
  Machine(Cursor& cursor, std::span<const std::string_view> allowed, std::deque<Value>& values)
      : cursor_(cursor), allowed_(allowed), values_(values) {}

  const Value* run() {
    for (std::size_t count = 0; count < kMaxPickleInstructions; ++count) {
      const auto code = cursor_.number<Code>();
      if (code == Code::stop) return pop();
      step(code);
    }
    fail(ErrorKind::unsupported,
         "{} has a pickle of over {} instructions, far more than a model's weights need",
         cursor_.file(), kMaxPickleInstructions);
  }

 private:
  void step(Code code);

  [[noreturn]] void damaged(std::string_view cause) const {
    fail_as_damaged(cursor_.file(), fmt::format("its pickle {}", cause));
  }

  void push(Value value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void push_integer(std::int64_t value) { push({.kind = Kind::integer, .integer = value}); }
  void push_text(std::size_t bytes) { push({.kind = Kind::text, .text = cursor_.text(bytes)}); }
  void push_long();
  void push_global(std::string_view module, std::string_view name);
  void push_memo(std::size_t index);
  void push_call();

  void require(std::size_t count) const {
    if (stack_.size() < (marks_.empty() ? 0 : marks_.back()) + count) {
      damaged("takes a value that it never gave");
    }
  }

  Value* top() const {
    require(1);
    return stack_.back();
  }

  Value* top(Kind kind) const {
    if (top()->kind != kind) damaged("gives an instruction the wrong kind of value");
    return top();
  }

  const Value* pop() { return pop_last(1).front(); }

  const Value* pop(Kind kind) {
    top(kind);
    return pop();
  }

  std::vector<const Value*> pop_last(std::size_t count) {
    require(count);
    std::vector<const Value*> items(stack_.end() - static_cast<std::ptrdiff_t>(count),
                                    stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<const Value*> pop_marked() {
    if (marks_.empty()) damaged("ends a run of values that it never began");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop_last(count);
  }

  std::vector<const Value*> pop_arguments() {
    const Value* arguments = pop(Kind::sequence);
    if (arguments->items.size() > kMaxArguments) damaged("has too many arguments in a call");
    return arguments->items;
  }

  void extend(Kind kind, const std::vector<const Value*>& items) {
    if (kind == Kind::dictionary && items.size() % 2 != 0) damaged("has a key with no value");
    std::vector<const Value*>& target = top(kind)->items;
    target.insert(target.end(), items.begin(), items.end());
  }

  std::string_view line() {
    const std::span<const std::byte> rest = cursor_.rest();
    const auto length =
        static_cast<std::size_t>(std::ranges::find(rest, std::byte{'\n'}) - rest.begin());
    return cursor_.text(length + 1).substr(0, length);
  }

  Cursor& cursor_;
  std::span<const std::string_view> allowed_;
  std::deque<Value>& values_;
  std::vector<Value*> stack_;
  std::vector<std::size_t> marks_;  // heights of the stack
  std::map<std::size_t, Value*> memo_;
  std::size_t copied_pairs_ = 0;
};

// Little-endian two's complement, of any length.
void Machine::push_long() {
  const std::span<const std::byte> bytes = cursor_.take(cursor_.number<std::uint8_t>());
  if (bytes.size() > sizeof(std::int64_t)) return push({});
  const bool negative = !bytes.empty() && std::to_integer<int>(bytes.back()) >= 0x80;
  std::uint64_t bits = negative ? ~std::uint64_t{0} : 0;
  for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) {
    bits = bits << 8 | std::to_integer<std::uint64_t>(*byte);
  }
  push_integer(static_cast<std::int64_t>(bits));
}

void Machine::push_global(std::string_view module, std::string_view name) {
  std::string dotted =
      fmt::format("{}.{}", module.substr(0, kLongestName), name.substr(0, kLongestName));
  const auto found = std::ranges::find(allowed_, dotted);
  if (found == allowed_.end()) {
    std::ranges::replace_if(dotted, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
    fail(ErrorKind::unsupported,
         "{} holds more than tensors: it needs Python's {}, and Nybble runs no code from a model. "
         "If you trust the file, load it in PyTorch and save only the model's state_dict()",
         cursor_.file(), dotted);
  }
  push({.kind = Kind::global, .text = *found});
}

void Machine::push_memo(std::size_t index) {
  const auto found = memo_.find(index);
  if (found == memo_.end()) damaged("recalls a value that it never stored");
  stack_.push_back(found->second);
}

void Machine::push_call() {
  std::vector<const Value*> arguments = pop_arguments();
  const std::string_view name = pop(Kind::global)->text;
  if (name != "collections.OrderedDict") {
    return push({.kind = Kind::call, .text = name, .items = std::move(arguments)});
  }
  push({.kind = Kind::dictionary});
  if (arguments.empty()) return;
  // Python 2 passes the entries as a list of pairs, where Python 3 sets them afterwards.
  if (arguments.front()->kind != Kind::sequence) damaged("makes a dictionary of no list");
  for (const Value* pair : arguments.front()->items) {
    if (pair->kind != Kind::sequence || pair->items.size() != 2 ||
        ++copied_pairs_ > kMaxPickleInstructions) {
      damaged("makes a dictionary of something else than pairs");
    }
    extend(Kind::dictionary, pair->items);
  }
}

void Machine::step(Code code) {
  switch (code) {
    case Code::proto:
      cursor_.take(1);
      return;
    case Code::frame:
      cursor_.take(8);
      return;
    case Code::mark:
      return marks_.push_back(stack_.size());
    case Code::pop:
      pop();
      return;
    case Code::pop_mark:
      pop_marked();
      return;

    case Code::binfloat:
      cursor_.take(8);
      return push({});
    case Code::none:
      return push({});
    case Code::newtrue:
    case Code::newfalse:
      return push_integer(code == Code::newtrue ? 1 : 0);
    case Code::binint1:
      return push_integer(cursor_.number<std::uint8_t>());
    case Code::binint2:
      return push_integer(cursor_.number<std::uint16_t>());
    case Code::binint:
      return push_integer(cursor_.number<std::int32_t>());
    case Code::long1:
      return push_long();
    case Code::short_binstring:
    case Code::short_binbytes:
    case Code::short_binunicode:
      return push_text(cursor_.number<std::uint8_t>());
    case Code::binstring:
    case Code::binbytes:
    case Code::binunicode:
      return push_text(cursor_.number<std::uint32_t>());

    case Code::empty_tuple:
    case Code::empty_list:
    case Code::empty_set:
      return push({.kind = Kind::sequence});
    case Code::tuple1:
      return push({.kind = Kind::sequence, .items = pop_last(1)});
    case Code::tuple2:
      return push({.kind = Kind::sequence, .items = pop_last(2)});
    case Code::tuple3:
      return push({.kind = Kind::sequence, .items = pop_last(3)});
    case Code::tuple:
      return push({.kind = Kind::sequence, .items = pop_marked()});
    case Code::append:
      return extend(Kind::sequence, pop_last(1));
    case Code::appends:
    case Code::additems:
      return extend(Kind::sequence, pop_marked());
    case Code::empty_dict:
      return push({.kind = Kind::dictionary});
    case Code::setitem:
      return extend(Kind::dictionary, pop_last(2));
    case Code::setitems:
      return extend(Kind::dictionary, pop_marked());

    case Code::binput:
      memo_[cursor_.number<std::uint8_t>()] = top();
      return;
    case Code::long_binput:
      memo_[cursor_.number<std::uint32_t>()] = top();
      return;
    case Code::memoize:
      memo_[memo_.size()] = top();
      return;
    case Code::binget:
      return push_memo(cursor_.number<std::uint8_t>());
    case Code::long_binget:
      return push_memo(cursor_.number<std::uint32_t>());

    case Code::global: {
      const std::string_view module = line();
      return push_global(module, line());
    }
    case Code::stack_global: {
      const std::string_view name = pop(Kind::text)->text;
      return push_global(pop(Kind::text)->text, name);
    }
    case Code::reduce:
      return push_call();
    case Code::binpersid:
      return push({.kind = Kind::persistent, .items = pop_arguments()});
    case Code::build:  // a state dict's _metadata, which holds its modules' versions
      pop();
      top(Kind::dictionary);
      return;
    case Code::stop:
      break;
  }
  damaged(fmt::format("has the instruction {:#04x}, which no file of tensors needs",
                      static_cast<int>(code)));
}

}  // namespace

Pickle::Pickle(Cursor& cursor, std::span<const std::string_view> allowed) {
  root_ = Machine(cursor, allowed, values_).run();
}

}  // namespace nybble::torch
