#include "prompt/tools/reply_planner.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "base/error.h"
#include "prompt/tools/reply_grammar.h"
#include "prompt/tools/tool.h"
#include "prompt/tools/tool_habits.h"
#include "tokenizer/characters.h"

namespace nybble::text {
namespace {

// Not every vocabulary calls its markers special: DeepSeek's that open a turn are not.
bool is_marker(const Tokenizer& tokenizer, TokenId token) {
  if (token < 0) return false;  // the place of an image
  const std::string bytes = tokenizer.token_bytes(token);
  return tokenizer.is_special(token) ||
         (bytes.size() > 4 && bytes.starts_with('<') && bytes.ends_with('>'));
}

}  // namespace

ReplyPlanner::ReplyPlanner(Tokenizer tokenizer, std::optional<ChatTemplate> chat_template,
                           int tokens)
    : tokenizer_(std::move(tokenizer)), chat_template_(std::move(chat_template)), tokens_(tokens) {}

ReplyPlan ReplyPlanner::plan(const Request& request,
                             const std::vector<TokenId>& stop_tokens) const {
  const bool constrained = request.require_tool_call || !request.json_schema.empty();
  ReplyLayout layout{.splits_reasoning = request.split_reasoning};
  read_thinking(request, layout);
  read_tools(request, layout);
  if (constrained) {
    layout.shaped = Shaped::whole_answer;
    // The text of a constrained reply has no room for the thinking that its prompt began.
    if (layout.thinking == ReplyLayout::Thinking::begun) layout.splits_reasoning = true;
  } else if (layout.tools && std::ranges::any_of(*layout.tools, &Tool::strict)) {
    layout.shaped = Shaped::begun_calls;
  }

  ReplyPlan plan;
  if (layout.shaped != Shaped::nothing) {
    // A required call leaves no text for the schema to bind, though it must still be a schema.
    if (request.require_tool_call && !request.json_schema.empty()) {
      reply_matcher({}, request.json_schema, tokenizer_);
    }
    schema::Matcher matcher = reply_matcher(
        layout, request.require_tool_call ? std::string_view() : request.json_schema, tokenizer_);
    plan.constraint = std::make_unique<schema::Constraint>(std::move(matcher), trie(), stop_tokens);
  }
  if (!layout.tools && !layout.splits_reasoning) return plan;

  std::vector<std::string_view> markers = layout.format.markers();
  markers.insert(markers.end(), {layout.think_open, layout.think_close});
  std::vector<TokenId> spelled;
  for (const std::string_view marker : markers) {
    if (const auto token = marker_token(tokenizer_, marker)) spelled.push_back(*token);
  }
  plan.detokenizer = tokenizer_.detokenizer(request.prompt, std::move(spelled));
  plan.splitter = std::make_unique<ReplySplitter>(std::move(layout));
  return plan;
}

void ReplyPlanner::read_thinking(const Request& request, ReplyLayout& layout) const {
  if (marker_token(tokenizer_, "[THINK]")) {  // Mistral's
    layout.think_open = "[THINK]";
    layout.think_close = "[/THINK]";
  }
  const auto last =
      std::span(request.prompt).last(std::min<std::size_t>(request.prompt.size(), 16));
  const std::string tail = tokenizer_.decode(last, /*skip_special=*/false);
  if (trim_right(tail).ends_with(layout.think_open)) layout.thinking = ReplyLayout::Thinking::begun;
  if (trim_right(tail).ends_with(layout.think_close)) layout.thinking = ReplyLayout::Thinking::over;
  // A message that is continued may end within its thinking.
  const auto marker = std::find_if(request.prompt.rbegin(), request.prompt.rend(),
                                   [&](TokenId token) { return is_marker(tokenizer_, token); });
  if (layout.thinking == ReplyLayout::Thinking::possible && marker != request.prompt.rend() &&
      *marker == marker_token(tokenizer_, layout.think_open)) {
    layout.thinking = ReplyLayout::Thinking::begun;
    layout.mid_thought = true;
  }
}

void ReplyPlanner::read_tools(const Request& request, ReplyLayout& layout) const {
  std::vector<Tool> tools;
  if (!request.tools.empty()) tools = parse_tools(request.tools);
  if (tools.empty()) {
    if (request.require_tool_call)
      fail(ErrorKind::invalid_argument, "require_tool_call needs tools");
    return;
  }
  if (!chat_template_) {
    fail(ErrorKind::unsupported, "tools need a chat template, and this model has none");
  }
  const ToolHabits habits = ToolHabits::of(*chat_template_);
  if (!habits.format) {
    fail(ErrorKind::unsupported, "the chat template {}; give another with --chat-template",
         habits.place >= ToolHabits::Place::ignored
             ? "has no place for tools"
             : "has the model call tools in a format that Nybble cannot read");
  }
  layout.format = *habits.format;
  layout.one_call = !request.parallel_tool_calls;
  layout.tools = std::make_shared<const std::vector<Tool>>(std::move(tools));
}

std::shared_ptr<const schema::TokenTrie> ReplyPlanner::trie() const {
  const std::scoped_lock lock(mutex_);
  if (trie_) return trie_;
  std::vector<std::string> bytes(tokens_);
  for (TokenId token = 0; token < tokens_; ++token) {
    if (!tokenizer_.is_special(token)) bytes[token] = tokenizer_.token_bytes(token);
  }
  trie_ = std::make_shared<const schema::TokenTrie>(bytes);
  return trie_;
}

}  // namespace nybble::text
