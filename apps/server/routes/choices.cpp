#include "server/routes/choices.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "options/checks.h"
#include "server/routes/refusal.h"

namespace nybble::server {
namespace {

// The most replies of one HTTP request that run at once, so that other clients get their turn.
constexpr std::size_t kMostRunning = 16;
// Only one stream can be waited for. They step together, so this seldom adds any delay.
constexpr double kGlanceSeconds = 0.02;

bool is_stop_token(TokenId token, const Request& request, const ModelInfo& info) {
  return std::ranges::count(request.stop_tokens, token) > 0 ||
         (!request.ignore_eos && std::ranges::count(info.stop_tokens, token) > 0);
}

// What a piece adds to a whole response, as values of JSON and as its text.
std::size_t bytes_in_response(const Piece& piece) {
  constexpr std::size_t kCopiesOfText = 8;
  constexpr std::size_t kBytesPerObject = 1024;  // a token's score, or a tool call
  std::size_t text = piece.text.size() + piece.reasoning.size();
  std::size_t objects = 0;
  for (const ToolCallPiece& call : piece.tool_calls) {
    text += call.name.size() + call.arguments.size();
    objects += call.name.empty() ? 0 : 1;
  }
  for (const ScoredToken& scored : piece.scores) objects += 1 + scored.likeliest.size();
  return kCopiesOfText * text + kBytesPerObject * objects;
}

// A small file can hold many pixels.
std::size_t bytes_to_decode(const Image& image) {
  constexpr std::size_t kBytesPerPixel = 4;
  return kBytesPerPixel * image.width() * image.height();
}

}  // namespace

void Piece::append(Piece next) {
  index = next.index;
  text += next.text;
  reasoning += next.reasoning;
  for (ToolCallPiece& part : next.tool_calls) {
    const auto call = std::ranges::find(tool_calls, part.index, &ToolCallPiece::index);
    if (call == tool_calls.end()) {
      tool_calls.push_back(std::move(part));
    } else {
      call->arguments += part.arguments;
    }
  }
  std::ranges::move(next.scores, std::back_inserter(scores));
  summary = std::move(next.summary);
}

void Choices::start(const Model& model, std::vector<Request> requests, int copies) {
  model_ = &model;
  requests_ = std::move(requests);
  charge_.drop_scratch();
  for (Request& request : requests_) {
    fill_unset(request.sampling, sampling_);
    request.cache_scope.insert(0, client_key + '\n');  // no header can hold a line's end
    // A model decodes one image at a time, whoever sent it, so the requests do not add up.
    for (const Image& image : request.images) charge_.check_room(bytes_to_decode(image));
  }
  copies_ = copies;
  count_ = copies * static_cast<int>(requests_.size());
  submit_more();
}

// Further replies to a prompt wait until the first has read it, and then find it in the cache.
void Choices::submit_more() {
  for (; submitted_ < count_ && running_.size() < kMostRunning; ++submitted_) {
    const int copy = submitted_ % copies_;
    const auto first = std::ranges::find(running_, submitted_ - copy, &Running::index);
    if (first != running_.end() && !first->begun) return;
    if (cancelled_) fail(ErrorKind::cancelled, "the request was cancelled");

    Request request = requests_[submitted_ / copies_];
    if (request.sampling.seed) *request.sampling.seed += copy;
    // One reply at a time has the same right to a place as another client's only one.
    const bool extra = !std::ranges::all_of(running_, &Running::extra_choice);
    request.extra_choice = extra;
    Stream stream = model_->submit(std::move(request));
    const std::scoped_lock lock(mutex_);
    if (cancelled_) stream.cancel();
    running_.push_back({.index = submitted_, .stream = std::move(stream), .extra_choice = extra});
  }
}

Piece Choices::take(std::size_t place) {
  Running& running = running_[place];
  const Request& request = requests_[running.index / copies_];
  Event event;
  try {
    event = running.stream.next().value();
  } catch (const Error& error) {
    // An image's pixels are decoded only now.
    if (error.kind() != ErrorKind::bad_file || request.images.empty()) throw;
    throw Refusal(400, error.what());
  }
  const bool first = !std::exchange(running.begun, true);
  if (usage.first_token_seconds == 0) usage.first_token_seconds = event.seconds;

  Piece piece{.index = running.index,
              .text = std::move(event.text),
              .reasoning = std::move(event.reasoning),
              .tool_calls = std::move(event.tool_calls)};
  if (event.kind == Event::Kind::token) {
    ++usage.output_tokens;
    if (request.logprobs && !is_stop_token(event.token, request, model_->info())) {
      piece.scores.push_back({{event.token, event.logprob}, std::move(event.top_logprobs)});
    }
  } else {
    if (running.index % copies_ == 0) {
      usage.prompt_tokens += event.summary.prompt_tokens;
      usage.cached_tokens += event.summary.cached_tokens;
    }
    usage.drafted_tokens += event.summary.drafted_tokens;
    usage.accepted_tokens += event.summary.accepted_tokens;
    piece.summary = std::move(event.summary);
    ++finished_;
    const std::scoped_lock lock(mutex_);
    running_.erase(running_.begin() + static_cast<std::ptrdiff_t>(place));
  }
  if (first || piece.summary) submit_more();
  return piece;
}

std::optional<Piece> Choices::next(double seconds) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  while (!finished()) {
    if (cancelled_) fail(ErrorKind::cancelled, "the request was cancelled");
    for (std::size_t tried = 0; tried < running_.size(); ++tried) {
      turn_ = (turn_ + 1) % running_.size();
      if (running_[turn_].stream.wait(0)) return take(turn_);
    }
    const double left = seconds - std::chrono::duration<double>(Clock::now() - start).count();
    if (left <= 0) break;
    running_.front().stream.wait(running_.size() == 1 ? left : std::min(left, kGlanceSeconds));
  }
  return std::nullopt;
}

std::vector<Piece> Choices::collect() {
  std::vector<Piece> replies(count_);
  while (!finished()) {
    if (std::optional<Piece> piece = next(60)) {
      charge_.add(bytes_in_response(*piece));
      Piece& reply = replies[piece->index];
      reply.append(std::move(*piece));
    }
  }
  return replies;
}

void Choices::cancel() {
  const std::scoped_lock lock(mutex_);
  cancelled_ = true;
  for (Running& running : running_) running.stream.cancel();
}

void Choices::close() {
  const std::scoped_lock lock(mutex_);
  running_.clear();
}

}  // namespace nybble::server
