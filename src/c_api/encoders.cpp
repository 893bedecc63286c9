#include <utility>

#include "base/error.h"
#include "c_api/boundary.h"
#include "c_api/handles.h"
#include "nybble/encoder.h"

using namespace nybble;
using namespace nybble::c_api;

struct nybble_encoder {
  Encoder encoder;
  OwnedInfo info{encoder.info()};
};

namespace {

struct OwnedEncoded : nybble_encoded {
  Encoded value;
};

nybble_encoded* make_encoded(Encoded value) {
  auto* owned = new OwnedEncoded{{}, std::move(value)};
  const Encoded& kept = owned->value;
  static_cast<nybble_encoded&>(*owned) = {.struct_size = sizeof(nybble_encoded),
                                          .values = kept.values.data(),
                                          .width = kept.width,
                                          .tokens = kept.tokens,
                                          .truncated_texts = kept.truncated_texts,
                                          .windowed_texts = kept.windowed_texts};
  return owned;
}

EncodeOptions options_of(const char* prefix, uint8_t long_texts) {
  if (long_texts > NYBBLE_LONG_TEXTS_WHOLE) {
    fail(ErrorKind::invalid_argument,
         "long_texts is {}, but must be NYBBLE_LONG_TEXTS_WHOLE, _CUT or _REFUSE", long_texts);
  }
  return {.truncate = long_texts == NYBBLE_LONG_TEXTS_WHOLE
                          ? std::nullopt
                          : std::optional(long_texts == NYBBLE_LONG_TEXTS_CUT),
          .prefix = prefix ? std::optional<std::string>(prefix) : std::nullopt};
}

}  // namespace

nybble_status nybble_encoder_load(const char* source, const nybble_load_options* options,
                                  nybble_encoder** encoder) {
  return produce(encoder, [&] {
    return new nybble_encoder{Encoder::load(string_of(source, "source"), load_options_of(options))};
  });
}

void nybble_encoder_free(nybble_encoder* encoder) { delete encoder; }

const nybble_info* nybble_encoder_info(const nybble_encoder* encoder) {
  return encoder ? &encoder->info : nullptr;
}

nybble_status nybble_embed(const nybble_encoder* encoder, const char* const* texts, size_t count,
                           const char* prefix, uint8_t long_texts, nybble_encoded** result) {
  return produce(result, [&] {
    return make_encoded(
        required(encoder, "encoder")
            .encoder.embed(strings_of(texts, count, "texts"), options_of(prefix, long_texts)));
  });
}

nybble_status nybble_rerank(const nybble_encoder* encoder, const char* query,
                            const char* const* documents, size_t count, const char* prefix,
                            uint8_t long_texts, nybble_encoded** result) {
  return produce(result, [&] {
    return make_encoded(required(encoder, "encoder")
                            .encoder.rerank(string_of(query, "query"),
                                            strings_of(documents, count, "documents"),
                                            options_of(prefix, long_texts)));
  });
}

void nybble_encoded_free(nybble_encoded* encoded) { delete static_cast<OwnedEncoded*>(encoded); }
