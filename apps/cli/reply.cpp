#include "reply.h"

#include <fmt/core.h>

#include <utility>

#include "base/error.h"
#include "base/terminal.h"
#include "base/unicode.h"
#include "console/console.h"
#include "nybble/placement.h"

namespace nybble::cli {
namespace {

constexpr double kInterruptPollSeconds = 0.05;

// Where the request really ran, unless that was the CPU alone.
std::string describe_work(const Summary& summary) {
  const bool decoded = !summary.decode_device.empty();
  if (is_cpu(summary.prefill_device) && (!decoded || is_cpu(summary.decode_device)) &&
      summary.handover_seconds == 0) {
    return "";
  }
  std::string text = "; prefilled on " + summary.prefill_device;
  if (decoded) text += ", decoded on " + summary.decode_device;
  if (summary.handover_seconds > 0) {
    text += fmt::format(", hand-over {:.1f} ms", 1e3 * summary.handover_seconds);
  }
  return text;
}

// Keeps the event's reasoning and calls, and shows the reasoning as a paragraph of its own.
void take_asides(const Event& event, Reply& reply, bool& is_thinking) {
  reply.reasoning += event.reasoning;
  if (!event.reasoning.empty()) {
    print_aside(event.reasoning);
    is_thinking = true;
  }
  if (is_thinking && (!event.text.empty() || event.kind == Event::Kind::finished)) {
    print_aside("\n\n");
    is_thinking = false;
  }
  for (const ToolCallPiece& piece : event.tool_calls) {
    if (std::cmp_less(piece.index, reply.tool_calls.size())) {
      reply.tool_calls[piece.index].arguments += piece.arguments;
    } else {
      reply.tool_calls.push_back(piece);
    }
  }
}

}  // namespace

std::optional<double> Reply::tokens_per_second() const {
  if (tokens.size() < 2 || last_token_seconds <= first_token_seconds) return std::nullopt;
  return static_cast<double>(tokens.size() - 1) / (last_token_seconds - first_token_seconds);
}

Reply stream_reply(const Model& model, Request request,
                   const std::function<void(std::string_view)>& show) {
  Reply reply;
  bool is_thinking = false;
  Stream stream = model.submit(std::move(request));
  while (!take_interrupt()) {
    if (!stream.wait(kInterruptPollSeconds)) continue;
    const std::optional<Event> event = stream.next();
    if (!event) break;
    take_asides(*event, reply, is_thinking);
    std::string piece = event->text;
    reply.text += piece;
    if (event->kind == Event::Kind::finished) reply.summary = event->summary;
    if (event->kind == Event::Kind::token) {
      if (reply.tokens.empty()) reply.first_token_seconds = event->seconds;
      if (!model.has_tokenizer()) {
        piece = fmt::format("{}{}", reply.tokens.empty() ? "" : ",", event->token);
      }
      reply.last_token_seconds = event->seconds;
      reply.tokens.push_back(event->token);
      reply.logprobs.push_back(event->logprob);
      if (!event->top_logprobs.empty()) reply.top_logprobs.push_back(event->top_logprobs);
    }
    if (!piece.empty()) {
      show(piece);
      reply.line_is_open = !piece.ends_with('\n');
    }
  }
  return reply;
}

std::string describe_timings(const Reply& reply) {
  const Summary summary = reply.summary.value_or(Summary{});
  std::string line;
  if (const int images = summary.encoded_images; images > 0) {
    line = fmt::format("{} {:.2f} s, ", images == 1 ? "image" : fmt::format("{} images", images),
                       summary.image_seconds);
  }
  line += reply.tokens.empty() ? "no tokens"
                               : fmt::format("first token {:.2f} s",
                                             reply.first_token_seconds - summary.image_seconds);
  if (reply.summary) {
    line += fmt::format(" ({} prompt tokens", reply.summary->prompt_tokens);
    if (const int cached = reply.summary->cached_tokens) line += fmt::format(", {} cached", cached);
    line += ")";
  }
  if (const std::optional<double> rate = reply.tokens_per_second()) {
    line += fmt::format(", then {:.1f} tokens/s ({} tokens)", *rate, reply.tokens.size());
  }
  if (summary.drafted_tokens > 0) {
    line +=
        fmt::format(", {} of {} guesses right", summary.accepted_tokens, summary.drafted_tokens);
  }
  return reply.summary ? line + describe_work(*reply.summary) : line;
}

void note_full_context(const Model& model, const Request& request, const Reply& reply) {
  if (reply.summary && reply.summary->reason == FinishReason::length &&
      request.max_tokens != reply.summary->output_tokens) {
    note(fmt::format("the reply was cut: the context of {} tokens is full (see --context)",
                     model.info().context));
  }
}

void require_vision(std::string_view option, std::string_view name, const Model& model) {
  if (model.info().image_tokens > 0) return;
  fail(ErrorKind::invalid_argument,
       "{} needs a vision model, and {} reads only text; a GGUF model gets its tower from --mmproj",
       option, name);
}

void require_utf8(std::string_view option, std::string_view text) {
  if (const std::size_t at = find_invalid_utf8(text); at != std::string_view::npos) {
    fail(ErrorKind::invalid_argument, "{} is not UTF-8 text (byte {} is 0x{:02X})", option, at,
         static_cast<unsigned char>(text[at]));
  }
}

}  // namespace nybble::cli
