#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

#include "server/routes/catalog.h"
#include "server/routes/choices.h"
#include "server/routes/fields.h"
#include "server/routes/request_memory.h"
#include "server/routes/routes.h"

// The arguments and results of the routes' handlers. A handler throws a Refusal or an Error if it
// fails.
namespace nybble::server {

struct Call {
  // Finds the model that the body names, and makes it this call's model.
  const Offer& choose_model(const Fields& body, Task task);
  double seconds() const;

  const Catalog& catalog;
  const RouteOptions& options;
  Charge& charge;            // has the body; a handler adds what grows beyond a few copies of that
  std::string rest_of_path;  // after a route that ends in a slash, decoded
  const Offer* offer = nullptr;
  Choices choices{options.sampling, charge};
  const std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

struct Response {
  ResponseHead head;
  std::string body;  // of a stream, its beginning
  // Set for a stream. It waits, appends to the text, and returns whether there is more. The
  // request's JSON no longer exists when it is called.
  std::function<bool(std::string&)> more;
};

Response typed_response(std::string_view content_type, std::string body);
Response json_response(const Json& value);

// Ollama gives times as in RFC 3339, in UTC, and durations in nanoseconds.
std::string ollama_time(std::time_t time);
inline std::int64_t nanoseconds(double seconds) { return static_cast<std::int64_t>(seconds * 1e9); }

// How the pieces of Call::choices are written.
struct StreamForm {
  std::string_view content_type;
  std::function<std::string(Piece)> piece;
  std::function<std::string()> closing;
  std::string_view heartbeat;  // shows a client that a long wait is not a dead connection
};

// Waits a while for the first piece, so that an early failure still gets its own status.
Response stream_response(Call& call, StreamForm form);

// The handlers.
Response openai_chat(Call& call, const Fields& body);
Response openai_completions(Call& call, const Fields& body);
Response openai_embeddings(Call& call, const Fields& body);
Response openai_models(Call& call, const Fields& body);
Response openai_model(Call& call, const Fields& body);
Response rerank_documents(Call& call, const Fields& body);
Response ollama_chat(Call& call, const Fields& body);
Response ollama_generate(Call& call, const Fields& body);
Response ollama_embed(Call& call, const Fields& body);
Response ollama_embeddings(Call& call, const Fields& body);
Response ollama_tags(Call& call, const Fields& body);
Response ollama_show(Call& call, const Fields& body);
Response ollama_version(Call& call, const Fields& body);

}  // namespace nybble::server
