#include "grammar/distinct.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "base/json.h"

namespace nybble::text::schema {
namespace {

bool is_json_space(unsigned char byte) { return byte == ' ' || byte == '\n' || byte == '\t'; }

// True if in doubt.
bool number_may_become(const std::string& start, const Json& target) {
  if (start.size() > kExactDigits || start.find_first_of("eE") != std::string::npos ||
      start.ends_with('-') || start.ends_with('.')) {
    return true;
  }
  const Decimal whole = Decimal::of(target);
  const std::string spelled = (whole.negative ? "-" : "") + whole.whole + "." + whole.fraction;
  return spelled.starts_with(start) || same_value(Json::parse(start), target);
}

}  // namespace

void DistinctState::read(Matcher& matcher, unsigned char byte) {
  const Matcher::State before = std::exchange(state, matcher.next(state, byte));
  if (state == Matcher::kDead) return;
  if (!open_.empty() && !matcher.is_within_marks(state) && !matcher.is_marked(before, byte)) {
    *this = DistinctState(state);  // the alternatives that are left may not even be JSON
  }
  if (in_string_) return read_in_string(byte);
  if (byte == '[' || byte == '{') {
    const bool distinct = matcher.is_marked(before, byte);
    if (open_.size() == kMaxJsonDepth) state = Matcher::kDead;  // comparing values recurses
    if (!distinct && open_.empty()) return;
    open_.push_back({.done = std::make_shared<Json>(byte == '[' ? Json::array() : Json::object()),
                     .distinct = distinct && byte == '['});
    return;
  }
  if (open_.empty()) return;
  const bool ends_child = byte == ',' || byte == ']' || byte == '}';
  if (!ends_child && !is_json_space(byte)) {
    in_string_ = byte == '"';
    if (!in_string_ && byte != ':') text_ += static_cast<char>(byte);
    return;
  }
  Container& inner = open_.back();
  if (!text_.empty()) inner.last = std::make_shared<Json>(Json::parse(std::exchange(text_, {})));
  if (!ends_child) return;
  const auto is_last = [&](const Json& item) { return same_value(item, *inner.last); };
  if (inner.distinct && inner.last &&
      std::any_of(inner.done->begin(), inner.done->end(), is_last)) {
    state = matcher.next_unmarked(before, byte);
    if (state == Matcher::kDead) return;
    inner.distinct = false;  // only the alternatives that allow repeats are left
  }
  end_child();
  if (byte == ',') return;
  std::shared_ptr<const Json> whole = std::move(inner.done);
  open_.pop_back();
  if (!open_.empty()) open_.back().last = std::move(whole);
}

void DistinctState::read_in_string(unsigned char byte) {
  if (byte == '\\' || !escape_.empty()) {
    escape_ += static_cast<char>(byte);
    if (escape_.size() < (escape_.starts_with("\\u") ? 6U : 2U)) return;
    text_ += Json::parse('"' + std::exchange(escape_, {}) + '"').get<std::string>();
    return;
  }
  if (byte != '"') {
    text_ += static_cast<char>(byte);
    return;
  }
  in_string_ = false;
  Container& inner = open_.back();
  if (inner.done->is_array() || inner.key) {
    inner.last = std::make_shared<Json>(std::exchange(text_, {}));
    return;
  }
  inner.key = std::exchange(text_, {});
  if (inner.done->contains(*inner.key)) state = Matcher::kDead;
}

void DistinctState::end_child() {
  Container& inner = open_.back();
  if (!inner.last) return;
  auto longer = std::make_shared<Json>(*inner.done);
  if (inner.key) {
    (*longer)[*inner.key] = *inner.last;
  } else {
    longer->push_back(*inner.last);
  }
  inner = {.done = std::move(longer), .distinct = inner.distinct};
}

// Whether the container at `depth` may turn out to be `target`. True if in doubt.
bool DistinctState::may_become(std::size_t depth, const Json& target) const {
  const Container& container = open_[depth];
  const Json& done = *container.done;
  if (target.type() != done.type() || target.size() < done.size()) return false;
  if (done.is_array()) {
    if (target.size() == done.size()) {
      const bool has_child =
          depth + 1 < open_.size() || container.last || in_string_ || !text_.empty();
      return done.empty() && !has_child;
    }
    return std::equal(done.begin(), done.end(), target.begin(), same_value) &&
           child_may_become(depth, target[done.size()]);
  }
  for (const auto& [key, value] : done.get_ref<const Json::object_t&>()) {
    if (!target.contains(key) || !same_value(value, target[key])) return false;
  }
  if (container.key) {
    return target.contains(*container.key) && child_may_become(depth, target[*container.key]);
  }
  const auto begins_so = [&](const auto& entry) { return entry.first.starts_with(text_); };
  return !in_string_ || std::ranges::any_of(target.get_ref<const Json::object_t&>(), begins_so);
}

// The same for its open child, which may not have begun yet.
bool DistinctState::child_may_become(std::size_t depth, const Json& target) const {
  if (depth + 1 < open_.size()) return may_become(depth + 1, target);
  if (open_[depth].last) return same_value(*open_[depth].last, target);
  if (in_string_) {
    return target.is_string() && target.get_ref<const std::string&>().starts_with(text_);
  }
  if (text_.empty()) return true;
  if (text_[0] > '9') return target.is_primitive() && dump_json(target).starts_with(text_);
  return is_any_number(target) && number_may_become(text_, target);
}

bool DistinctState::may_repeat() const {
  for (std::size_t depth = 0; depth < open_.size(); ++depth) {
    const Container& container = open_[depth];
    if (container.distinct) {
      for (const Json& item : *container.done) {
        if (child_may_become(depth, item)) return true;
      }
    } else if (container.done->is_object() && !container.key) {
      for (const auto& entry : container.done->get_ref<const Json::object_t&>()) {
        if (entry.first.starts_with(text_)) return true;
      }
    }
  }
  return false;
}

// An exponent can turn any number into any other.
bool DistinctState::needs_watching() const {
  return (!in_string_ && !text_.empty()) || may_repeat();
}

// Searches for bytes after which nothing can be a repeat. Only the values written so far can keep
// it going. It leaves out white space, and the escapes that only spell a character another way.
bool DistinctState::can_go_on(Matcher& matcher) const {
  if (state == Matcher::kDead) return false;
  if (!may_repeat()) return true;
  std::vector<DistinctState> doubtful{*this};
  while (!doubtful.empty()) {
    const DistinctState from = std::move(doubtful.back());
    doubtful.pop_back();
    matcher.spend(64);
    for (int code = 255; code >= 0; --code) {
      const auto byte = static_cast<unsigned char>(code ^ 0x80);  // ASCII first
      const bool is_respelling = from.in_string_
                                     ? from.escape_ == "\\" && (byte == 'u' || byte == '/')
                                     : is_json_space(byte);
      if (is_respelling || matcher.next(from.state, byte) == Matcher::kDead) continue;
      DistinctState next = from;
      next.read(matcher, byte);
      if (next.state == Matcher::kDead) continue;
      if (!next.may_repeat()) return true;
      doubtful.push_back(std::move(next));
    }
  }
  return false;
}

}  // namespace nybble::text::schema
