#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tokenizer/tokenizer_spec.h"

namespace nybble::text {

// Collects the added tokens of a spec that has its vocabulary, from the several places that list
// them.
class AddedTokenList {
 public:
  // `next_id` is for the first token that is new and comes with no id.
  AddedTokenList(TokenizerSpec& spec, std::size_t next_id)
      : spec_(&spec), next_id_(static_cast<std::int32_t>(next_id)) {}

  bool has(std::string_view content) const { return indices_.contains(content); }

  // Among the added tokens, then in the vocabulary.
  std::optional<std::int32_t> find(std::string_view content) const {
    const auto found = indices_.find(content);
    const std::int32_t id = found == indices_.end() ? spec_->vocabulary.find(content)
                                                    : spec_->added_tokens[found->second].id;
    return id == kNoToken ? std::nullopt : std::optional(id);
  }

  // A token with no id keeps the one that it has, or takes the next. Replaces the flags of a token
  // that is there, which stays special or for templates only if it was.
  void put(AddedToken token) {
    if (token.content.empty()) return;
    if (token.id == kNoToken) token.id = find(token.content).value_or(next_id_);
    next_id_ = std::max(next_id_, token.id + 1);
    const auto [place, is_new] = indices_.try_emplace(token.content, spec_->added_tokens.size());
    if (is_new) spec_->added_tokens.emplace_back();
    AddedToken& slot = spec_->added_tokens[place->second];
    token.special = token.special || slot.special;
    token.template_only = token.template_only || slot.template_only;
    slot = std::move(token);
  }

 private:
  TokenizerSpec* spec_;
  std::int32_t next_id_;
  std::map<std::string, std::size_t, std::less<>> indices_;
};

}  // namespace nybble::text
