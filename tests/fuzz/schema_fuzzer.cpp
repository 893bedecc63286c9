// The input is a JSON schema. A random reply within it must never get stuck, and must fit it.

#include <nlohmann/json.hpp>

#include "fuzz/target.h"
#include "grammar/validation.h"
#include "support/random_reply.h"

namespace nybble::fuzz {

void read_input(std::string_view input) {
  using text::schema::Json;
  static const text::Tokenizer kTokenizer = testing::straddling_tokenizer();
  static const text::ReplyPlanner kPlanner(kTokenizer, std::nullopt,
                                           static_cast<int>(kTokenizer.size()));
  const Json schema = text::schema::parse_request_json(input, "the input");
  const auto plan = kPlanner.plan({.json_schema = std::string(input)}, {testing::kEndOfReply});

  std::mt19937 random(input.size());
  std::optional<std::vector<TokenId>> reply;
  try {
    reply = testing::random_reply(*plan.constraint, kTokenizer.size(), random, 200);
  } catch (const Error& error) {
    const std::string_view cause = error.what();
    require(cause.find("too complex") != cause.npos || cause.find("distinct values") != cause.npos,
            "there is no dead end");
    throw;
  }
  if (!reply) return;
  std::string bytes;
  for (const TokenId token : *reply) bytes += kTokenizer.token_bytes(token);
  require(Json::accept(bytes), "the reply is JSON in UTF-8");
  text::schema::Budget budget("the input");
  text::schema::Document document(schema, "the input", budget);
  require(admits({&schema}, Json::parse(bytes), document), "the reply fits the schema");
}

}  // namespace nybble::fuzz
