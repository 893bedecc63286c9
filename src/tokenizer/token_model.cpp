#include "tokenizer/token_model.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace nybble::text {

TokenModel::TokenModel(ModelSpec spec, const Vocabulary& vocabulary,
                       const std::vector<bool>& special)
    : spec_(std::move(spec)), vocabulary_(vocabulary), special_(special) {
  for (std::size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    byte_ids_[byte] =
        spec_.byte_fallback ? vocabulary.find(fmt::format("<0x{:02X}>", byte)) : kNoToken;
  }
}

std::int32_t TokenModel::find(std::string_view spelling, TracedView text) const {
  const std::int32_t id = vocabulary_.find(spelling);
  // In this order, since few tokens are special and looking for a quote takes a pass.
  return id != kNoToken && is_forbidden(id, true) && text.has_quote() ? kNoToken : id;
}

bool TokenModel::has_bytes(std::string_view text) const {
  return std::ranges::all_of(text, [&](unsigned char byte) { return byte_ids_[byte] != kNoToken; });
}

void TokenModel::append_unknown(std::string_view text, std::vector<std::int32_t>& ids) const {
  if (has_bytes(text)) {
    for (const unsigned char byte : text) ids.push_back(byte_ids_[byte]);
  } else if (spec_.unknown != kNoToken) {
    ids.push_back(spec_.unknown);
  } else if (spec_.refuse_unknown) {
    fail(ErrorKind::invalid_argument,
         "the tokenizer has no token for \"{}\", and its unk_token is not in its vocabulary", text);
  }
}

}  // namespace nybble::text
