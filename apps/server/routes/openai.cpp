// /v1/chat/completions and /v1/completions.
#include <fmt/core.h>

#include <ctime>
#include <utility>

#include "base/unicode.h"
#include "server/routes/call.h"
#include "server/routes/chat_input.h"
#include "server/routes/reply_options.h"

namespace nybble::server {
namespace {

constexpr int kUsualCompletionTokens = 16;  // OpenAI's default

std::string read_response_format(const Fields& body) {
  const Fields format = body.object("response_format");
  const std::string type = format.json().empty() ? "text" : format.required_text("type");
  if (type == "text") return "";
  if (type != "json_object" && type != "json_schema") {
    format.reject("type", "text, json_object or json_schema");
  }
  if (type == "json_schema" && format.find(type) == nullptr) format.reject(type, "an object");
  // llama.cpp's clients put a schema beside "json_object".
  const Fields owner = type == "json_schema" ? format.object(type) : format;
  if (owner.find("schema") == nullptr) return R"({"type": "object"})";
  return dump_json(owner.object("schema").json());
}

Request read_openai_options(const Call& call, const Fields& body) {
  Request request = read_reply_options(body, *call.offer, call.options.sampling);
  request.json_schema = read_response_format(body);
  body.refuse_unless("format", nullptr, "use response_format");
  return request;
}

Json usage_json(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.output_tokens},
          {"total_tokens", usage.prompt_tokens + usage.output_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}};
}

std::string server_event(const Json& value) { return "data: " + dump_json(value) + "\n\n"; }

// What the two routes' replies differ in.
struct ReplyShape {
  std::string id_prefix;
  std::string object;
  std::string chunk_object;
  // A choice, but for its index and finish reason.
  std::function<Json(const Piece&, bool streamed)> choice;
  int dropped_messages = 0;
};

Json choice_json(const ReplyShape& shape, const Piece& piece, bool streamed) {
  Json choice = {{"index", piece.index}};
  choice.update(shape.choice(piece, streamed));
  choice["finish_reason"] =
      piece.summary ? Json(finish_reason_name(piece.summary->reason)) : Json();
  return choice;
}

// The finish reason gets a chunk of its own, since some clients read no text beside it.
std::string chunks_of(Piece piece, const ReplyShape& shape, const Json& envelope) {
  const Piece end{.index = piece.index, .summary = std::exchange(piece.summary, std::nullopt)};
  std::string text;
  for (const Piece* part : {&std::as_const(piece), &end}) {
    if (part->says_nothing() && !part->summary) continue;
    Json chunk = envelope;
    chunk["choices"].push_back(choice_json(shape, *part, true));
    if (part->summary) chunk["nybble"] = summary_json(*part->summary, shape.dropped_messages);
    text += server_event(chunk);
  }
  return text;
}

Response answer_openai(Call& call, const Fields& body, std::vector<Request> requests, int copies,
                       ReplyShape shape) {
  const bool streamed = body.flag("stream").value_or(false);
  const bool with_usage = body.object("stream_options").flag("include_usage").value_or(false);
  call.choices.start(call.offer->model(), std::move(requests), copies);

  Json envelope = {{"id", shape.id_prefix + random_letters(24)},
                   {"object", streamed ? shape.chunk_object : shape.object},
                   {"created", std::time(nullptr)},
                   {"model", call.offer->name},
                   {"choices", Json::array()}};
  if (!streamed) {
    const std::vector<Piece> replies = call.choices.collect();
    for (const Piece& reply : replies) {
      envelope["choices"].push_back(choice_json(shape, reply, false));
    }
    envelope["usage"] = usage_json(call.choices.usage);
    envelope["nybble"] = summary_json(replies.front().summary.value(), shape.dropped_messages);
    return json_response(envelope);
  }

  if (with_usage) envelope["usage"] = nullptr;
  const auto write_piece = [form = std::move(shape), envelope](Piece piece) {
    return chunks_of(std::move(piece), form, envelope);
  };
  const auto write_end = [&call, envelope, with_usage] {
    Json chunk = envelope;
    chunk["usage"] = usage_json(call.choices.usage);
    return (with_usage ? server_event(chunk) : "") + "data: [DONE]\n\n";
  };
  return stream_response(call, {.content_type = "text/event-stream",
                                .piece = write_piece,
                                .closing = write_end,
                                .heartbeat = ": working\n\n"});
}

// In a stream, only a choice's first delta has the role, and only a call's first has its id.
struct ChatChoices {
  Json operator()(const Piece& piece, bool streamed) {
    Json message = Json::object();
    const bool first = !begun[piece.index];
    begun[piece.index] = true;
    if (first) message["role"] = "assistant";
    if (first || !piece.text.empty()) {
      message["content"] =
          piece.text.empty() && !piece.tool_calls.empty() ? Json() : Json(piece.text);
    }
    if (!piece.reasoning.empty()) message["reasoning_content"] = piece.reasoning;
    for (const ToolCallPiece& part : piece.tool_calls) {
      Json call = Json::object();
      if (streamed) call["index"] = part.index;
      if (!part.name.empty()) {
        call.update({{"id", new_call_id()}, {"type", "function"}});
        call["function"]["name"] = part.name;
      }
      call["function"]["arguments"] = part.arguments;
      message["tool_calls"].push_back(std::move(call));
    }
    Json scores;
    if (logprobs && (!streamed || !piece.scores.empty())) {
      scores = {{"content", logprobs_json(piece, tokenizer)}, {"refusal", nullptr}};
    }
    return {{streamed ? "delta" : "message", std::move(message)}, {"logprobs", std::move(scores)}};
  }

  const Tokenizer& tokenizer;
  bool logprobs;
  std::vector<bool> begun;  // for each choice
};

// Offsets count characters from the start of the prompt.
class TextChoices {
 public:
  TextChoices(const Offer& offer, bool logprobs) : offer_(&offer), logprobs_(logprobs) {}

  void add(const std::string& prompt, bool echo) {
    choices_.push_back({echo ? prompt : "", count_characters(prompt)});
  }

  Json operator()(const Piece& piece, bool /*streamed*/) {
    Progress& progress = choices_[piece.index];
    return {{"text", std::exchange(progress.echo, {}) + piece.text},
            {"logprobs", logprobs_ ? scores_json(piece, progress.offset) : Json()}};
  }

 private:
  struct Progress {
    std::string echo;
    std::size_t offset;
  };

  // A part of a character is spelled as OpenAI spells it, so that no two keys become the same.
  static std::string spelled(const std::string& bytes) {
    if (find_invalid_utf8(bytes) == std::string::npos) return bytes;
    std::string text = "bytes:";
    for (const unsigned char byte : bytes) text += fmt::format("\\x{:02x}", byte);
    return text;
  }

  Json scores_json(const Piece& piece, std::size_t& offset) const {
    const Tokenizer& tokenizer = offer_->model().tokenizer();
    Json lists;
    for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
      lists[name] = Json::array();
    }
    for (const ScoredToken& scored : piece.scores) {
      const std::string bytes = tokenizer.token_bytes(scored.chosen.token);
      Json likeliest = Json::object();
      for (const TokenScore score : scored.likeliest) {
        likeliest.emplace(spelled(tokenizer.token_bytes(score.token)), finite_logprob(score.value));
      }
      likeliest.emplace(spelled(bytes), finite_logprob(scored.chosen.value));
      lists["tokens"].push_back(spelled(bytes));
      lists["token_logprobs"].push_back(finite_logprob(scored.chosen.value));
      lists["top_logprobs"].push_back(std::move(likeliest));
      lists["text_offset"].push_back(offset);
      offset += count_characters(bytes);
    }
    return lists;
  }

  const Offer* offer_;
  bool logprobs_;
  std::vector<Progress> choices_;
};

// A string or a list of ids is one prompt, and a list of either is several.
std::vector<const Json*> list_prompts(const Fields& body, int copies) {
  const Json* given = body.find("prompt");
  if (given == nullptr) body.reject("prompt", "a string");
  if (!given->is_array() || given->empty() || given->front().is_number()) return {given};
  if (given->size() * copies > kMaxChoices) {
    body.reject("prompt", fmt::format("a list whose length times n is at most {}", kMaxChoices));
  }
  std::vector<const Json*> prompts;
  for (const Json& prompt : *given) prompts.push_back(&prompt);
  return prompts;
}

std::vector<TokenId> prompt_tokens(const Json& prompt, const Fields& body, const Model& model) {
  if (prompt.is_string()) {
    return encode_prompt(model, prompt.get_ref<const std::string&>(),
                         body.flag("add_special_tokens").value_or(true));
  }
  const int count = model.info().vocabulary;
  if (!is_token_list(prompt, count)) {
    body.reject("prompt",
                fmt::format("text, token ids from 0 to {}, or a list of such", count - 1));
  }
  return prompt.get<std::vector<TokenId>>();
}

int read_copies(const Fields& body) {
  const int copies = body.whole("n", 1, kMaxChoices).value_or(1);
  body.refuse_unless("best_of", copies, "ask for n replies with logprobs, and choose among them");
  return copies;
}

}  // namespace

Response openai_chat(Call& call, const Fields& body) {
  const Offer& offer = call.choose_model(body, Task::generate);
  Request request = read_openai_options(call, body);
  read_logprob_options(body, request);
  const int copies = read_copies(body);
  ChatInput chat(call, request);
  chat.read(body, LastReply::ends);
  const int dropped =
      chat.render(body.flag("drop_old_turns").value_or(call.options.drop_old_turns), "messages");

  ReplyShape shape{
      .id_prefix = "chatcmpl-",
      .object = "chat.completion",
      .chunk_object = "chat.completion.chunk",
      .choice = ChatChoices{offer.model().tokenizer(), request.logprobs, std::vector<bool>(copies)},
      .dropped_messages = dropped};
  return answer_openai(call, body, {std::move(request)}, copies, std::move(shape));
}

Response openai_completions(Call& call, const Fields& body) {
  const Offer& offer = call.choose_model(body, Task::generate);
  const Model& model = offer.model();
  Request usual = read_openai_options(call, body);
  usual.max_tokens = usual.max_tokens.value_or(kUsualCompletionTokens);
  if (const auto likeliest = body.whole("logprobs", 0, kMaxTopLogprobs)) {
    usual.logprobs = true;
    usual.top_logprobs = *likeliest;
  }
  const bool echo = body.flag("echo").value_or(false);
  if (echo && usual.logprobs)
    body.refuse("echo", "with logprobs, only a reply's tokens are scored");
  body.refuse_unless("suffix", nullptr, "write the model's own fill-in markers in the prompt");
  body.refuse_unless("tools", nullptr, "use /v1/chat/completions");

  const int copies = read_copies(body);
  std::vector<Request> requests;
  TextChoices choices(offer, usual.logprobs);
  for (const Json* prompt : list_prompts(body, copies)) {
    call.charge.add(usual.json_schema.size());
    Request& request = requests.emplace_back(usual);
    request.prompt = prompt_tokens(*prompt, body, model);
    check_prompt(request, offer, "prompt");
    std::string text;
    if (echo || usual.logprobs) {
      text = prompt->is_string() ? prompt->get<std::string>()
                                 : model.tokenizer().decode(request.prompt);
    }
    if (echo) call.charge.add(copies * text.size());
    for (int copy = 0; copy < copies; ++copy) choices.add(text, echo);
  }
  return answer_openai(call, body, std::move(requests), copies,
                       {.id_prefix = "cmpl-",
                        .object = "text_completion",
                        .chunk_object = "text_completion",
                        .choice = std::move(choices)});
}

}  // namespace nybble::server
