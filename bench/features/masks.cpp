// masks_bench MODEL: what a schema costs for each token, with that model's vocabulary.
//
// It walks one document, token by token, through a fresh constraint and masks the logits at each
// place, as sampling with top-k or top-p does. Greedy decoding needs a mask only after a miss.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "load/read_tokenizer.h"
#include "prompt/tools/reply_planner.h"

namespace {

constexpr const char* kSchema =
    R"({"type": "object", "required": ["name", "people"], "properties": {
  "name": {"type": "string"}, "people": {"type": "array", "items": {"type": "object", "properties": {
    "email": {"type": "string", "format": "email"}, "age": {"type": "integer", "minimum": 0},
    "role": {"enum": ["author", "editor"]}, "about": {"type": "string", "maxLength": 200}}}}}})";

constexpr const char* kDocument =
    R"({"name": "A short history of the harbour and its lights", "people": [)"
    R"({"email": "first@example.org", "age": 41, "role": "author", "about": )"
    R"("Kept the northern light for twenty years, and wrote down every storm that passed."}, )"
    R"({"email": "second@example.org", "age": 35, "role": "editor", "about": )"
    R"("Read the logs, checked the dates against the town's records, and drew the maps."}]})";

template <typename Work>
double milliseconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

}  // namespace

int main(int count, char** arguments) try {
  using namespace nybble;
  if (count != 2) fail(ErrorKind::invalid_argument, "usage: masks_bench FOLDER-OR-GGUF");
  const text::Tokenizer tokenizer = read_tokenizer(arguments[1], {})->vocabulary;
  const text::ReplyPlanner planner(tokenizer, std::nullopt, static_cast<int>(tokenizer.size()));
  const double trie = milliseconds([&] { planner.plan({.json_schema = "true"}, {}); });
  text::ReplyPlan plan;
  const double compile = milliseconds([&] { plan = planner.plan({.json_schema = kSchema}, {}); });

  std::vector<double> times;
  std::vector<float> logits(tokenizer.size());
  for (const TokenId token : tokenizer.encode(kDocument, false)) {
    if (!plan.constraint->allows(token)) fail(ErrorKind::internal, "token {} is refused", token);
    times.push_back(milliseconds([&] {
      plan.constraint->mask(logits);
      plan.constraint->advance(token);
    }));
  }
  std::ranges::sort(times);
  fmt::print(
      "{} tokens: trie {:.0f} ms, schema {:.1f} ms; {} masks: median {:.3f} ms, mean {:.3f} ms, "
      "worst {:.2f} ms\n",
      tokenizer.size(), trie, compile, times.size(), times[times.size() / 2],
      std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size()),
      times.back());
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
