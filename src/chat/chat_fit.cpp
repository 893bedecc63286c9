
#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "load/model_state.h"
#include "nybble/conversation.h"
#include "prompt/conversation.h"

namespace nybble {
namespace {

constexpr std::int64_t kUncounted = INT64_MAX;  // tokens, far past the context

// A conversation, and its prompts with the turns before some message left out.
class ChatCutter {
 public:
  ChatCutter(const Model& model, const Conversation& conversation)
      : model_(model),
        tokenizer_(Model::State::of(model).tokenizer.require().within(model.info().context)),
        frame_(parse_conversation(conversation.json)),
        images_(conversation.images) {
    text::check_conversation(frame_);
    messages_ = std::exchange(frame_["messages"], nlohmann::ordered_json::array());
    first_image_.push_back(0);
    for (const auto& message : messages_) {
      first_image_.push_back(first_image_.back() + count_image_parts(message));
    }
    if (first_image_.back() != std::ssize(images_)) {
      fail(ErrorKind::invalid_argument, "the conversation has {} image parts, but {} images",
           first_image_.back(), images_.size());
    }
    while (head_ + 1 < count() && (has_role(head_, "system") || has_role(head_, "developer"))) {
      frame_["messages"].push_back(messages_[head_++]);
    }
  }

  struct Cuts {
    std::vector<int> regular;  // half of the room apart; the first drops nothing
    std::vector<int> later;    // every turn after the last of those
  };

  Cuts find_cuts() const {
    const int room = model_.info().context - estimate(frame_, 0, head_);
    const int step = std::max(1, room / 2);
    Cuts cuts{.regular = {head_}};
    std::int64_t since_cut = 0;
    for (int index = head_ + 1; index < count(); ++index) {
      since_cut += estimate(messages_[index - 1], index - 1, index);
      if (!has_role(index, "user")) continue;
      cuts.later.push_back(index);
      if (since_cut < step) continue;
      cuts.regular.push_back(index);
      cuts.later.clear();
      since_cut = 0;
    }
    return cuts;
  }

  struct Rendered {
    FittedChat chat;
    std::int64_t tokens = 0;  // with the images'
  };

  Rendered render_from(int cut) const try {
    nlohmann::ordered_json kept = frame_;
    for (int index = cut; index < count(); ++index) kept["messages"].push_back(messages_[index]);
    ChatPrompt prompt = tokenizer_.chat(std::move(kept));
    prompt.images.assign(images_.begin(), images_.begin() + first_image_[head_]);
    prompt.images.insert(prompt.images.end(), images_.begin() + first_image_[cut], images_.end());
    const std::int64_t tokens = std::ssize(prompt.ids) - std::ssize(prompt.images) +
                                image_tokens(0, head_) + image_tokens(cut, count());
    return {{std::move(prompt), head_, cut - head_}, tokens};
  } catch (const ContextOverflow&) {
    return {.tokens = kUncounted};
  }

 private:
  int count() const { return static_cast<int>(messages_.size()); }
  bool has_role(int index, const char* role) const { return messages_[index].at("role") == role; }

  // Of the messages [begin, end).
  int image_tokens(int begin, int end) const {
    const Model::State& state = Model::State::of(model_);
    int tokens = 0;
    for (int index = first_image_[begin]; index < first_image_[end]; ++index) {
      Request alone{.images = {images_[index]}};
      place_images(alone, state.image_encoder().tower(), state.tokenizer, state.info);
      tokens += static_cast<int>(alone.prompt.size());
    }
    return tokens;
  }

  // JSON's punctuation costs about as much as a template's markers.
  int estimate(const nlohmann::ordered_json& part, int begin, int end) const try {
    const auto tokens = tokenizer_.vocabulary.encode(dump_json(part), /*add_special=*/false).size();
    return static_cast<int>(tokens) + image_tokens(begin, end);
  } catch (const ContextOverflow&) {
    return model_.info().context;
  }

  const Model& model_;
  Tokenizer::State tokenizer_;
  nlohmann::ordered_json frame_;  // the conversation with only its first system messages
  nlohmann::ordered_json messages_;
  std::vector<Image> images_;
  std::vector<int> first_image_;  // of each message, and then their count
  int head_ = 0;                  // system messages at the start
};

}  // namespace

FittedChat fit_chat(const Model& model, const Conversation& conversation,
                    std::optional<int> reply_tokens) {
  const int context = model.info().context;
  if (reply_tokens && *reply_tokens < 0) {
    fail(ErrorKind::invalid_argument, "max_tokens is {}, but must be at least 0", *reply_tokens);
  }
  const int room = context - std::max(1, std::min(reply_tokens.value_or(context / 8), context / 2));
  const ChatCutter cutter(model, conversation);
  const ChatCutter::Cuts cuts = cutter.find_cuts();

  // From the end, so that a long history is never rendered whole.
  ChatCutter::Rendered best = cutter.render_from(cuts.regular.back());
  for (auto cut = cuts.regular.rbegin() + 1; best.tokens <= room && cut != cuts.regular.rend();
       ++cut) {
    ChatCutter::Rendered longer = cutter.render_from(*cut);
    if (longer.tokens > room) break;
    best = std::move(longer);
  }
  if (best.tokens > room && !cuts.later.empty()) {
    best = cutter.render_from(
        *std::partition_point(cuts.later.begin(), cuts.later.end() - 1,
                              [&](int cut) { return cutter.render_from(cut).tokens > room; }));
  }
  if (best.tokens == kUncounted) throw ContextOverflow(context);
  if (best.tokens >= context) {
    fail(ErrorKind::invalid_argument,
         "even without earlier turns the prompt has {} tokens, but the context holds {}; shorten "
         "it or raise the context",
         best.tokens, context);
  }
  return std::move(best.chat);
}

}  // namespace nybble
