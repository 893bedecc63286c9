#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "grammar/constraint.h"
#include "nybble/request.h"
#include "prompt/chat_template.h"
#include "prompt/tools/reply_splitter.h"
#include "tokenizer/tokenizer.h"

namespace nybble::text {

// What one reply needs for its schema, tools and reasoning. Each is null if it has no use.
struct ReplyPlan {
  std::unique_ptr<schema::Constraint> constraint;
  std::unique_ptr<ReplySplitter> splitter;
  std::unique_ptr<Detokenizer> detokenizer;  // for the splitter: it spells the markers
};

// Makes the plans for one model's replies. Safe from several threads.
class ReplyPlanner {
 public:
  // Only tokens below `tokens` are ever picked.
  ReplyPlanner(Tokenizer tokenizer, std::optional<ChatTemplate> chat_template, int tokens);

  // Throws, naming the field, for what this model cannot do or a schema that cannot be enforced.
  ReplyPlan plan(const Request& request, const std::vector<TokenId>& stop_tokens) const;

 private:
  void read_thinking(const Request& request, ReplyLayout& layout) const;
  void read_tools(const Request& request, ReplyLayout& layout) const;
  std::shared_ptr<const schema::TokenTrie> trie() const;

  Tokenizer tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  int tokens_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const schema::TokenTrie> trie_;  // made for the first constraint
};

}  // namespace nybble::text
