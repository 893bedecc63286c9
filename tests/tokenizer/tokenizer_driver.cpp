// Answers a JSON list of requests on standard input with a list of results. Each request has a
// "folder" or GGUF file, and any of "encode" (texts), "marked" ([text,
// [[begin, end], ...]]), "input" ([text, text or null, length]) and "decode" (ids).

#include <exception>
#include <iostream>
#include <nlohmann/json.hpp>

#include "checkpoint/gguf/files.h"
#include "load/gguf_text.h"
#include "tokenizer/tokenizer.h"

namespace {

using nlohmann::json;
using nybble::text::Tokenizer;

json id_or_null(std::optional<std::int32_t> id) { return id ? json(*id) : json(); }

json decode(const Tokenizer& tokenizer, const std::vector<std::int32_t>& ids) {
  const auto stream = tokenizer.detokenizer({});
  std::vector<std::string> pieces;  // printing them fails unless each is valid UTF-8
  for (const std::int32_t id : ids) stream->push(id, pieces.emplace_back());
  stream->finish(pieces.emplace_back());
  return {{"all", tokenizer.decode(ids, false)},
          {"plain", tokenizer.decode(ids, true)},
          {"pieces", pieces}};
}

json answer(json& request) {
  const auto folder = request["folder"].get<std::string>();
  const Tokenizer tokenizer = nybble::gguf::is_gguf(folder)
                                  ? nybble::read_gguf_tokenizer(nybble::gguf::open(folder))
                                  : Tokenizer::load(folder);
  const nybble::text::NamedTokens& named = tokenizer.named_tokens();
  json result = {{"size", tokenizer.size()},     {"bos", id_or_null(named.bos)},
                 {"eos", id_or_null(named.eos)}, {"unk", id_or_null(named.unk)},
                 {"pad", id_or_null(named.pad)}, {"turn_ends", named.turn_ends}};
  for (const json& text : request["encode"]) {
    result["encode"].push_back(tokenizer.encode(text.get<std::string>(), true));
  }
  for (const json& item : request["marked"]) {
    nybble::text::MarkedText marked{.text = item[0].get<std::string>()};
    for (const json& range : item[1]) marked.quoted.push_back({range[0], range[1]});
    result["marked"].push_back(tokenizer.encode(marked));
  }
  for (const json& item : request["input"]) {
    const auto ids_of = [&](const json& text) {
      return tokenizer.encode_quoted(text.get<std::string>());
    };
    const auto second = item[1].is_null() ? std::nullopt : std::optional(ids_of(item[1]));
    const auto input = tokenizer.make_input(ids_of(item[0]), second, item[2]);
    result["input"].push_back(
        {{"ids", input.ids}, {"types", input.type_ids}, {"truncated", input.truncated}});
  }
  for (const json& ids : request["decode"]) result["decode"].push_back(decode(tokenizer, ids));
  return result;
}

}  // namespace

int main() {
  try {
    std::ios::sync_with_stdio(false);
    json results = json::array();
    for (json& request : json::parse(std::cin)) results.push_back(answer(request));
    std::cout << results.dump() << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
