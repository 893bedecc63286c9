// The routes of encoders: embeddings and reranking.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "base/base64.h"
#include "base/error.h"
#include "server/routes/call.h"
#include "server/routes/foreign_fields.h"

namespace nybble::server {
namespace {

constexpr std::size_t kMaxTexts = 2048;  // as OpenAI's
// Each value of a vector is held as floats, as JSON and as the reply's text.
constexpr std::size_t kBytesPerEmbeddedValue = 64;

EncodeOptions read_encode_options(Call& call, const Fields& body) {
  refuse_foreign_encoder_fields(body);
  std::optional<bool> truncate = body.flag("truncate");
  if (!truncate && call.options.truncate_texts) truncate = true;
  return {.truncate = truncate,
          .prefix = body.text("prefix"),
          .on_progress = [&call](std::size_t /*done*/, std::size_t /*total*/) {
            if (call.choices.cancelled()) fail(ErrorKind::cancelled, "the request was cancelled");
          }};
}

int embedding_width(const Offer& offer) { return offer.encoder().embed({}).width; }

Encoded embed_texts(Call& call, const Fields& body, const std::vector<std::string>& texts) {
  call.charge.add(texts.size() * embedding_width(*call.offer) * kBytesPerEmbeddedValue);
  Encoded encoded = call.offer->encoder().embed(texts, read_encode_options(call, body));
  call.choices.usage.prompt_tokens = encoded.tokens;
  return encoded;
}

int read_dimensions(const Fields& body, const Offer& offer) {
  const int width = embedding_width(offer);
  return body.whole("dimensions", 1, width).value_or(width);
}

// Both APIs promise a length of 1, also of a vector that is cut to "dimensions".
std::vector<std::vector<float>> unit_vectors(const Encoded& encoded, int width) {
  std::vector<std::vector<float>> vectors;
  for (auto first = encoded.values.begin(); first != encoded.values.end(); first += encoded.width) {
    std::vector<float>& vector = vectors.emplace_back(first, first + width);
    const double length = std::sqrt(std::inner_product(first, first + width, first, 0.0));
    if (length == 0) continue;
    for (float& value : vector) value = static_cast<float>(value / length);
  }
  return vectors;
}

Json encoding_usage(const Encoded& encoded) {
  return {{"prompt_tokens", encoded.tokens}, {"total_tokens", encoded.tokens}};
}

Json encoding_summary(const Call& call, const Encoded& encoded) {
  return {{"device", call.offer->info().prefill_device},
          {"truncated_texts", encoded.truncated_texts},
          {"windowed_texts", encoded.windowed_texts}};
}

std::vector<std::string> read_documents(const Fields& body) {
  const Json* given = body.find("documents");
  if (given == nullptr || !given->is_array() || given->empty() || given->size() > kMaxTexts) {
    body.reject("documents", fmt::format("a list of 1 to {} texts", kMaxTexts));
  }
  if (!given->front().is_object()) return body.texts("documents", kMaxTexts);
  std::vector<std::string> texts;
  for (const Fields& item : body.objects("documents")) texts.push_back(item.required_text("text"));
  return texts;
}

}  // namespace

Response openai_embeddings(Call& call, const Fields& body) {
  const Offer& offer = call.choose_model(body, Task::embed);
  const std::string format = body.text("encoding_format").value_or("float");
  if (format != "float" && format != "base64") body.reject("encoding_format", "float or base64");
  if (const Json* input = body.find("input");
      input != nullptr && input->is_array() && !input->empty() &&
      (input->front().is_number() || input->front().is_array())) {
    body.reject("input",
                "text, since a client's token ids are those of OpenAI's models (in LangChain, set "
                "check_embedding_ctx_length=False)");
  }
  const std::vector<std::string> texts = body.texts("input", kMaxTexts);
  if (texts.empty()) body.reject("input", "a string or a list of at least one");
  const int width = read_dimensions(body, offer);

  const Encoded encoded = embed_texts(call, body, texts);
  Json data = Json::array();
  for (const std::vector<float>& vector : unit_vectors(encoded, width)) {
    data.push_back(
        {{"object", "embedding"},
         {"index", data.size()},
         {"embedding", format == "float" ? Json(vector)
                                         : Json(encode_base64(std::as_bytes(std::span(vector))))}});
  }
  return json_response({{"object", "list"},
                        {"data", std::move(data)},
                        {"model", offer.name},
                        {"usage", encoding_usage(encoded)},
                        {"nybble", encoding_summary(call, encoded)}});
}

Response ollama_embed(Call& call, const Fields& body) {
  const Offer& offer = call.choose_model(body, Task::embed);
  std::vector<std::string> texts = body.texts("input", kMaxTexts);
  // With no input, a client only wants the model loaded.
  if (const Json* input = body.find("input"); input != nullptr && *input == "") texts.clear();
  const int width = read_dimensions(body, offer);
  const Encoded encoded = embed_texts(call, body, texts);
  return json_response({{"model", offer.name},
                        {"embeddings", unit_vectors(encoded, width)},
                        {"total_duration", nanoseconds(call.seconds())},
                        {"load_duration", 0},
                        {"prompt_eval_count", encoded.tokens},
                        {"nybble", encoding_summary(call, encoded)}});
}

// The older route: one text, and the vector as the model gives it.
Response ollama_embeddings(Call& call, const Fields& body) {
  call.choose_model(body, Task::embed);
  std::vector<std::string> texts = {body.text("prompt").value_or("")};
  if (texts.front().empty()) texts.clear();
  const Encoded encoded = embed_texts(call, body, texts);
  return json_response(
      {{"embedding", encoded.values}, {"nybble", encoding_summary(call, encoded)}});
}

// In the shape of Cohere's and Jina's.
Response rerank_documents(Call& call, const Fields& body) {
  const Offer& offer = call.choose_model(body, Task::rerank);
  const std::string query = body.required_text("query");
  const std::vector<std::string> documents = read_documents(body);
  const std::size_t most = body.whole("top_n", 1).value_or(kMaxTexts);
  const bool with_texts = body.flag("return_documents").value_or(false);
  if (const int width = offer.encoder().rerank("", {}).width; width != 1) {
    body.refuse("model", fmt::format("{} gives {} scores for a text, and a reranker gives one",
                                     offer.name, width));
  }
  const Encoded encoded = offer.encoder().rerank(query, documents, read_encode_options(call, body));
  call.choices.usage.prompt_tokens = encoded.tokens;

  std::vector<std::size_t> order(documents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return std::pair(-encoded.values[i], i); });
  order.resize(std::min(order.size(), most));
  Json results = Json::array();
  for (const std::size_t index : order) {
    const double logit = encoded.values[index];
    results.push_back({{"index", index}, {"relevance_score", 1 / (1 + std::exp(-logit))}});
    if (with_texts) results.back()["document"] = {{"text", documents[index]}};
  }
  return json_response({{"model", offer.name},
                        {"results", std::move(results)},
                        {"usage", encoding_usage(encoded)},
                        {"nybble", encoding_summary(call, encoded)}});
}

}  // namespace nybble::server
