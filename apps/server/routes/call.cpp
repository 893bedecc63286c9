#include "server/routes/call.h"

#include <cstddef>
#include <optional>
#include <utility>

namespace nybble::server {
namespace {

constexpr double kHeartbeatSeconds = 10;
constexpr std::size_t kFullWriteBytes = 32 << 10;

}  // namespace

const Offer& Call::choose_model(const Fields& body, Task task) {
  offer = &catalog.find(body.text("model"), task);
  return *offer;
}

double Call::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Response typed_response(std::string_view content_type, std::string body) {
  return {.head = {.headers = {{"Content-Type", std::string(content_type)}}},
          .body = std::move(body)};
}

Response json_response(const Json& value) {
  return typed_response("application/json", dump_json(value) + "\n");
}

Response stream_response(Call& call, StreamForm form) {
  Response response = typed_response(form.content_type, "");
  response.head.streamed = true;
  response.head.headers.emplace_back("Cache-Control", "no-cache");
  response.head.headers.emplace_back("X-Accel-Buffering", "no");  // or nginx holds the pieces back
  if (std::optional<Piece> first = call.choices.next(kHeartbeatSeconds)) {
    response.body += form.piece(std::move(*first));
  }
  // A reader that is behind gets all that waits in one write.
  response.more = [&choices = call.choices, shape = std::move(form)](std::string& text) {
    while (!choices.finished() && text.size() < kFullWriteBytes) {
      std::optional<Piece> piece = choices.next(text.empty() ? kHeartbeatSeconds : 0);
      if (!piece) {
        if (text.empty()) text = shape.heartbeat;
        return true;
      }
      text += shape.piece(std::move(*piece));
    }
    if (!choices.finished()) return true;
    if (shape.closing) text += shape.closing();
    return false;
  };
  return response;
}

}  // namespace nybble::server
