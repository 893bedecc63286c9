#include "tokenizer/huggingface/model_tables.h"

#include <optional>

#include "base/error.h"
#include "tokenizer/huggingface/json_cursor.h"

namespace nybble::text::huggingface {
namespace {

void read_vocabulary(JsonCursor& cursor, Vocabulary& vocabulary) {
  cursor.each_member([&](std::string_view token) { vocabulary.add(token, cursor.token_id()); });
}

// Unigram's: [[spelling, score], ...], in the order of the ids.
void read_scored_vocabulary(JsonCursor& cursor, TokenizerSpec& spec) {
  std::string scratch;
  cursor.each_element([&] {
    cursor.expect('[');
    spec.vocabulary.add(cursor.string(scratch),
                        static_cast<std::int32_t>(spec.model.scores.size()));
    cursor.expect(',');
    spec.model.scores.push_back(cursor.number());
    cursor.expect(']');
  });
}

void add_merge(std::string_view left, std::string_view right, TokenizerSpec& spec) {
  const auto id_of = [&](std::string_view token) {
    const std::int32_t id = spec.vocabulary.find(token);
    if (id == kNoToken) {
      fail(ErrorKind::bad_file, R"(the merge "{} {}" needs "{}", which is not in the vocabulary)",
           left, right, token);
    }
    return id;
  };
  spec.model.merges.push_back({id_of(left), id_of(right), id_of(std::string(left).append(right))});
}

void read_merges(JsonCursor& cursor, TokenizerSpec& spec) {
  std::string left_scratch;
  std::string right_scratch;
  cursor.each_element([&] {
    if (cursor.peek() != '[') {
      add_merge_line(cursor.string(left_scratch), spec);
      return;
    }
    cursor.expect('[');
    const std::string_view left = cursor.string(left_scratch);
    cursor.expect(',');
    add_merge(left, cursor.string(right_scratch), spec);
    cursor.expect(']');
  });
}

}  // namespace

void add_merge_line(std::string_view line, TokenizerSpec& spec) {
  if (line.starts_with("#version")) return;
  const std::size_t space = line.find(' ');
  if (space == std::string_view::npos || space != line.rfind(' ')) {
    fail(ErrorKind::bad_file, "the merge \"{}\" is not two tokens with a space between", line);
  }
  add_merge(line.substr(0, space), line.substr(space + 1), spec);
}

void read_vocabulary_object(std::string_view json, Vocabulary& vocabulary) {
  JsonCursor cursor(json);
  read_vocabulary(cursor, vocabulary);
  if (cursor.position() != json.size()) fail(ErrorKind::bad_file, "text follows the JSON object");
}

std::string extract_model_tables(std::string_view json, TokenizerSpec& spec) {
  JsonCursor cursor(json);
  std::string rest;
  std::size_t copied = 0;
  std::optional<std::size_t> early_merges;  // they need the vocabulary, so are read after it
  const auto model_member = [&](std::string_view key) {
    const std::size_t begin = cursor.position();
    const char opening = cursor.peek();
    if (key == "vocab" && opening == '{') {
      read_vocabulary(cursor, spec.vocabulary);
    } else if (key == "vocab" && opening == '[') {
      read_scored_vocabulary(cursor, spec);
    } else if (key == "merges" && spec.vocabulary.count() > 0) {
      read_merges(cursor, spec);
    } else {
      cursor.skip_value();
      if (key == "merges") early_merges = begin;
      if (key != "vocab" && key != "merges") return;
    }
    rest.append(json.substr(copied, begin - copied));
    rest += opening == '{' ? R"("object")" : opening == '[' ? R"("list")" : R"("other")";
    copied = cursor.position();
  };
  cursor.each_member([&](std::string_view key) {
    if (key == "model") {
      cursor.each_member(model_member);
    } else {
      cursor.skip_value();
    }
  });
  if (early_merges) {
    JsonCursor merges(json, *early_merges);
    read_merges(merges, spec);
  }
  return rest.append(json.substr(copied));
}

}  // namespace nybble::text::huggingface
