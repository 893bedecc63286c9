#include "nybble/encoder.h"

#include <utility>

#include "encoder/text_encoder.h"
#include "load/load.h"

namespace nybble {

Encoder::Encoder(std::shared_ptr<State> state) : state_(std::move(state)) {}

Encoder Encoder::load(const std::string& model, const LoadOptions& options) {
  return Encoder(load_encoder(model, resolve_options(options)));
}

const ModelInfo& Encoder::info() const { return state_->info; }

Encoded Encoder::embed(std::span<const std::string> texts, const EncodeOptions& options) const {
  return state_->encode(std::nullopt, texts, options);
}

Encoded Encoder::rerank(std::string_view query, std::span<const std::string> documents,
                        const EncodeOptions& options) const {
  return state_->encode(query, documents, options);
}

}  // namespace nybble
