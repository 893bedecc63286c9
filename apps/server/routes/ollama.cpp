// /api/chat and /api/generate.
#include <fmt/chrono.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "server/routes/chat_input.h"
#include "server/routes/reply_options.h"

namespace nybble::server {
namespace {

std::string read_format(const Fields& body) {
  const Json* format = body.find("format");
  if (format == nullptr || *format == "") return "";
  if (*format == "json") return R"({"type": "object"})";
  if (!format->is_object()) body.reject("format", "\"json\" or a JSON schema");
  return dump_json(*format);
}

// Ollama would load a model anew to suit num_ctx, num_thread, num_gpu and the like. They do not
// change a reply that fits, so here they are only hints.
Request read_ollama_options(Call& call, const Fields& body) {
  const Offer& offer = call.choose_model(body, Task::generate);
  Request request = read_reply_options(body, offer, call.options.sampling);
  read_logprob_options(body, request);
  request.json_schema = read_format(body);
  body.refuse_unless("response_format", nullptr, "use format");
  body.refuse_unless("n", 1, "use /v1/chat/completions");
  return request;
}

// Null if the text is no JSON.
Json arguments_of(const ToolCallPiece& call) try {
  return parse_exact_json(call.arguments, "a tool call");
} catch (const Error&) {
  return nullptr;
}

// A call that the reply's length cut short has no object to give.
Json whole_calls(const std::vector<ToolCallPiece>& parts) {
  Json calls = Json::array();
  for (const ToolCallPiece& part : parts) {
    Json arguments = arguments_of(part);
    if (!arguments.is_object()) continue;
    calls.push_back(
        {{"id", new_call_id()},
         {"function",
          {{"index", part.index}, {"name", part.name}, {"arguments", std::move(arguments)}}}});
  }
  return calls;
}

// One line of a stream, or a whole reply.
struct OllamaLine {
  Json operator()(const Piece& piece) const {
    Json line = {{"model", call.offer->name}, {"created_at", ollama_time(std::time(nullptr))}};
    if (chat) line["message"] = {{"role", "assistant"}};
    Json& owner = chat ? line["message"] : line;
    owner[chat ? "content" : "response"] = piece.text;
    if (!piece.reasoning.empty()) owner["thinking"] = piece.reasoning;
    if (Json calls = whole_calls(piece.tool_calls); !calls.empty()) {
      owner["tool_calls"] = std::move(calls);
    }
    if (!piece.scores.empty()) {
      line["logprobs"] = logprobs_json(piece, call.offer->model().tokenizer());
    }
    line["done"] = piece.summary.has_value();
    if (!piece.summary) return line;

    const Summary& summary = *piece.summary;
    line.update({{"done_reason", summary.reason == FinishReason::length ? "length" : "stop"},
                 {"total_duration", nanoseconds(call.seconds())},
                 {"load_duration", 0},
                 {"prompt_eval_count", summary.prompt_tokens},
                 {"prompt_eval_duration", nanoseconds(summary.first_token_seconds)},
                 {"eval_count", summary.output_tokens},
                 // Clients divide by it.
                 {"eval_duration",
                  nanoseconds(std::max(summary.total_seconds - summary.first_token_seconds, 1e-6))},
                 {"nybble", summary_json(summary, dropped_messages)}});
    return line;
  }

  const Call& call;
  bool chat;
  int dropped_messages = 0;
};

Response answer_ollama(Call& call, const Fields& body, Request request, OllamaLine line) {
  const bool streamed = body.flag("stream").value_or(true);
  call.choices.start(call.offer->model(), {std::move(request)}, 1);
  if (!streamed) return json_response(line(call.choices.collect().front()));

  // Tool calls come whole, on a line before the last, whose message some clients do not read.
  auto write_piece = [line, held = Piece()](Piece piece) mutable {
    held.append({.tool_calls = std::exchange(piece.tool_calls, {})});
    const Piece end{.summary = std::exchange(piece.summary, std::nullopt)};
    if (end.summary) piece.tool_calls = held.tool_calls;
    std::string text = piece.says_nothing() ? "" : dump_json(line(piece)) + "\n";
    if (end.summary) text += dump_json(line(end)) + "\n";
    return text;
  };
  return stream_response(call,
                         {.content_type = "application/x-ndjson", .piece = std::move(write_piece)});
}

// A number of seconds, or a duration such as "0s" or "0h0m".
bool is_no_time(const Json* duration) {
  if (duration == nullptr) return false;
  if (!duration->is_string()) return *duration == 0;
  const auto& text = duration->get_ref<const std::string&>();
  return text.find('0') != std::string::npos &&
         text.find_first_of("123456789") == std::string::npos;
}

// A request with nothing to answer asks that a model of any kind be loaded or, with a keep_alive of
// 0, let go. As in Ollama, done_reason only names what was asked. The model stays loaded.
Response answer_load(Call& call, const Fields& body, bool chat) {
  const std::string name = body.text("model").value_or("");
  call.offer = name.empty() ? &call.catalog.offers().front() : &call.catalog.named(name);
  Json line = OllamaLine{.call = call, .chat = chat}({});
  line.update({{"done", true},
               {"done_reason", is_no_time(body.find("keep_alive")) ? "unload" : "load"},
               {"nybble", {{"loaded", true}}}});
  return json_response(line);
}

}  // namespace

std::string ollama_time(std::time_t time) {
  return fmt::format("{:%Y-%m-%dT%H:%M:%S}Z", fmt::gmtime(time));
}

Response ollama_chat(Call& call, const Fields& body) {
  if (body.objects("messages").empty()) return answer_load(call, body, /*chat=*/true);
  Request request = read_ollama_options(call, body);
  OllamaLine line{.call = call, .chat = true};
  ChatInput chat(call, request);
  chat.read(body, LastReply::continues);
  const bool usual = body.flag("truncate").value_or(call.options.drop_old_turns);
  line.dropped_messages = chat.render(body.flag("drop_old_turns").value_or(usual), "messages");
  return answer_ollama(call, body, std::move(request), line);
}

Response ollama_generate(Call& call, const Fields& body) {
  const std::string prompt = body.text("prompt").value_or("");
  const Json* listed = body.find("images");
  if (prompt.empty() && (listed == nullptr || listed->empty())) {
    return answer_load(call, body, /*chat=*/false);
  }
  Request request = read_ollama_options(call, body);
  body.refuse_unless("suffix", nullptr, "write the model's own fill-in markers in a raw prompt");
  body.refuse_unless("context", nullptr, "use /api/chat, whose earlier turns are cached");
  body.refuse_unless("tools", nullptr, "use /api/chat");
  const Offer& offer = *call.offer;
  std::vector<Image> images = read_image_list(body, offer);

  if (body.flag("raw").value_or(false) || !offer.chats) {
    body.refuse_unless("system", nullptr, "the prompt goes through no chat template");
    body.refuse_unless("think", false, "the prompt goes through no chat template");
    request.prompt = encode_prompt(offer.model(), prompt, /*add_special=*/true);
    request.images = std::move(images);
    check_prompt(request, offer, "prompt");
  } else {
    ChatInput chat(call, request);
    chat.read_system(body);
    chat.add_message("user", prompt, std::move(images));
    chat.read_thinking(body);
    chat.render(false, "prompt");
  }
  return answer_ollama(call, body, std::move(request), {.call = call, .chat = false});
}

}  // namespace nybble::server
