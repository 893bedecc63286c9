// The routes that describe the models.
#include <fmt/core.h>

#include <functional>
#include <utility>

#include "nybble/placement.h"
#include "server/routes/call.h"

namespace nybble::server {
namespace {

// The release of Ollama whose API this follows. Clients turn features on by it.
constexpr const char* kOllamaVersion = "0.12.11";
constexpr const char* kNever = "9999-01-01T00:00:00Z";

Json offer_json(const Offer& offer) {
  const Placement placement = offer.placement();
  return {{"capabilities", offer.capabilities()},
          {"context", offer.info().context},
          {"low_bit", offer.info().low_bit},
          {"prefill_device", placement.prefill_device},
          {"decode_device", placement.decode_device}};
}

Json openai_entry(const Catalog& catalog, const Offer& offer) {
  return {{"id", offer.name},
          {"object", "model"},
          {"created", catalog.created()},
          {"owned_by", "nybble"},
          {"max_model_len", offer.info().context},  // where vLLM's clients look
          {"nybble", offer_json(offer)}};
}

Json ollama_details(const ModelInfo& info) {
  const auto parameters = static_cast<double>(info.parameters);
  return {{"parent_model", ""},
          {"format", info.folder.extension() == ".gguf" ? "gguf" : "safetensors"},
          {"family", info.family},
          {"families", Json::array({info.family})},
          {"parameter_size", parameters >= 1e9 ? fmt::format("{:.1f}B", parameters / 1e9)
                                               : fmt::format("{:.2f}M", parameters / 1e6)},
          {"quantization_level", info.low_bit}};
}

// Clients want 64 hex digits to tell models apart by. They are no checksum of the weights.
std::string ollama_digest(const Offer& offer) {
  std::string digits;
  while (digits.size() < 64) {
    const std::string key = fmt::format("{} {} {} {}", offer.name, offer.info().parameters,
                                        offer.info().low_bit, digits);
    digits += fmt::format("{:016x}", std::hash<std::string>()(key));
  }
  return digits;
}

}  // namespace

Response openai_models(Call& call, const Fields& /*body*/) {
  Json data = Json::array();
  for (const Offer& offer : call.catalog.offers())
    data.push_back(openai_entry(call.catalog, offer));
  return json_response({{"object", "list"}, {"data", std::move(data)}});
}

Response openai_model(Call& call, const Fields& /*body*/) {
  return json_response(openai_entry(call.catalog, call.catalog.named(call.rest_of_path)));
}

// Every model is loaded, so this is /api/ps too.
Response ollama_tags(Call& call, const Fields& /*body*/) {
  Json models = Json::array();
  for (const Offer& offer : call.catalog.offers()) {
    const ModelInfo& info = offer.info();
    const std::string tagged =
        offer.name + (offer.name.find(':') == std::string::npos ? ":latest" : "");
    models.push_back(
        {{"name", tagged},
         {"model", tagged},
         {"modified_at", ollama_time(call.catalog.created())},
         {"size", info.weight_bytes},
         {"digest", ollama_digest(offer)},
         {"details", ollama_details(info)},
         {"expires_at", kNever},
         {"size_vram", is_cpu(offer.placement().decode_device) ? 0 : info.weight_bytes},
         {"context_length", info.context}});
  }
  return json_response({{"models", std::move(models)}});
}

Response ollama_show(Call& call, const Fields& body) {
  // Go's clients send both fields, and leave one empty.
  const bool older = body.text("model").value_or("").empty() && body.find("name") != nullptr;
  const Offer& offer = call.catalog.named(body.required_text(older ? "name" : "model"));
  const ModelInfo& info = offer.info();
  return json_response({{"modelfile", ""},
                        {"parameters", fmt::format("num_ctx {}", info.context)},
                        {"template", ""},
                        {"details", ollama_details(info)},
                        {"model_info",
                         {{"general.architecture", info.family},
                          {"general.basename", offer.name},
                          {"general.parameter_count", info.parameters},
                          {info.family + ".context_length", info.context},
                          {info.family + ".embedding_length", info.hidden_size},
                          {info.family + ".block_count", info.layers}}},
                        {"capabilities", offer.capabilities()},
                        {"modified_at", ollama_time(call.catalog.created())},
                        {"nybble", offer_json(offer)}});
}

Response ollama_version(Call& /*call*/, const Fields& /*body*/) {
  return json_response({{"version", kOllamaVersion}, {"nybble", NYBBLE_VERSION}});
}

}  // namespace nybble::server
