#include "server/routes/catalog.h"

#include <algorithm>
#include <set>

#include "base/ascii.h"
#include "base/error.h"
#include "base/unicode.h"
#include "server/routes/fields.h"
#include "server/routes/refusal.h"

namespace nybble::server {
namespace {

constexpr std::string_view kProbedTools = R"("tools": [{"type": "function", "function": {
    "name": "probed_tool", "description": "Probes.", "parameters": {"type": "object",
    "properties": {"x": {"type": "string", "description": "Text."}}, "required": ["x"]}}}])";
constexpr std::string_view kProbedCall = R"(, {"role": "assistant", "content": "", "tool_calls": [
    {"id": "a1b2c3d4e", "type": "function", "function": {"name": "probed_call", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "a1b2c3d4e", "name": "probed_tool", "content": "Done"})";

// Empty if the template refuses these variables, or the `later` messages.
std::string try_template(const Tokenizer& tokenizer, std::string_view variables,
                         std::string_view later = "") {
  try {
    return tokenizer
        .chat_json(fmt::format(R"({{"messages": [{{"role": "user", "content": "Hi"}}{}],
                                     "adapt_messages": false, "adapt_tools": true, {}}})",
                               later, variables))
        .text;
  } catch (const Error&) {
    return "";
  }
}

bool is_classifier(const Encoder& encoder) {
  try {
    encoder.embed({});
    return false;
  } catch (const Error&) {
    return true;
  }
}

std::string_view describe_task(Task task) {
  if (task == Task::generate) return "generates text";
  return task == Task::embed ? "gives embeddings" : "reranks";
}

}  // namespace

Offer::Offer(const ServedModel& served) : ServedModel(served) {
  if (std::holds_alternative<Encoder>(engine)) {
    task = is_classifier(encoder()) ? Task::rerank : Task::embed;
    return;
  }
  sees = info().image_tokens > 0;
  chats = model().has_tokenizer() && model().tokenizer().has_chat_template();
  if (!chats) return;

  // Most templates pass over a variable that they do not know, so only the text can tell.
  const Tokenizer& tokenizer = model().tokenizer();
  takes_tools = try_template(tokenizer, kProbedTools).find("probed_tool") != std::string::npos;
  shows_calls =
      try_template(tokenizer, kProbedTools, kProbedCall).find("probed_call") != std::string::npos;
  std::string on = try_template(tokenizer, R"("enable_thinking": true)");
  switches_thinking = on != try_template(tokenizer, R"("enable_thinking": false)");
  on.erase(on.find_last_not_of(" \n") + 1);
  always_thinks = !switches_thinking && on.ends_with("<think>");
}

Placement Offer::placement() const {
  if (task == Task::generate) return current_placement(model());
  return {.prefill_device = info().prefill_device, .decode_device = info().decode_device};
}

std::vector<std::string> Offer::capabilities() const {
  std::vector<std::string> words;
  for (const auto& [has, word] : {std::pair(task == Task::generate, "completion"),
                                  {chats, "chat"},
                                  {takes_tools, "tools"},
                                  {switches_thinking || always_thinks, "thinking"},
                                  {sees, "vision"},
                                  {task == Task::embed, "embedding"},
                                  {task == Task::rerank, "rerank"}}) {
    if (has) words.emplace_back(word);
  }
  return words;
}

std::string name_key(std::string_view name) {
  constexpr std::string_view kTag = ":latest";
  std::string key = lowercased(name);
  if (key.ends_with(kTag)) key.resize(key.size() - kTag.size());
  return key;
}

void check_model_names(const std::vector<std::string>& names) {
  if (names.empty()) fail(ErrorKind::invalid_argument, "there is no model to serve");
  std::set<std::string> keys;
  for (const std::string& name : names) {
    if (name_key(name).empty() || find_invalid_utf8(name) != std::string::npos) {
      fail(ErrorKind::invalid_argument, "{} cannot be a model's name; give one as NAME=MODEL",
           excerpt(name));
    }
    if (!keys.insert(name_key(name)).second) {
      fail(ErrorKind::invalid_argument, "two models are named {}; tell them apart as NAME=MODEL",
           excerpt(name));
    }
  }
}

Catalog::Catalog(const std::vector<ServedModel>& models) : offers_(models.begin(), models.end()) {
  std::vector<std::string> names;
  for (const ServedModel& served : models) names.push_back(served.name);
  check_model_names(names);
}

const Offer& Catalog::named(std::string_view name) const {
  const std::string key = name_key(name);
  std::vector<const Offer*> without_owner;
  std::string names;
  for (const Offer& offer : offers_) {
    const std::string own = name_key(offer.name);
    if (own == key) return offer;
    if (own.ends_with("/" + key)) without_owner.push_back(&offer);
    names += (names.empty() ? "" : ", ") + offer.name;
  }
  if (without_owner.size() == 1) return *without_owner.front();
  throw Refusal(404, fmt::format("model {} not found; this server has {}", excerpt(name), names),
                "model", "model_not_found");
}

const Offer& Catalog::find(const std::optional<std::string>& name, Task task) const {
  if (!name || name->empty()) {
    const auto first = std::ranges::find(offers_, task, &Offer::task);
    if (first != offers_.end()) return *first;
    throw Refusal(404, fmt::format("this server has no model that {}", describe_task(task)),
                  "model", "model_not_found");
  }
  const Offer& offer = named(*name);
  if (offer.task == task) return offer;
  throw Refusal(400,
                fmt::format("this route needs a model that {}, and {} only {}", describe_task(task),
                            offer.name, describe_task(offer.task)),
                "model", "invalid_value");
}

}  // namespace nybble::server
