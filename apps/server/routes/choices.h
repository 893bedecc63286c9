#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "nybble/model.h"
#include "server/routes/metrics.h"
#include "server/routes/request_memory.h"

namespace nybble::server {

inline constexpr int kMaxChoices = 128;  // prompts times n

struct ScoredToken {
  TokenScore chosen;
  std::vector<TokenScore> likeliest;
};

// A part of one reply, or all of it.
struct Piece {
  int index = 0;  // of the choice
  std::string text;
  std::string reasoning;
  std::vector<ToolCallPiece> tool_calls;
  std::vector<ScoredToken> scores;  // if the request asks; a stop token has none
  std::optional<Summary> summary;   // in the last

  bool says_nothing() const {
    return text.empty() && reasoning.empty() && tool_calls.empty() && scores.empty();
  }
  // The pieces of a tool call become one.
  void append(Piece next);
};

// The replies to one HTTP request. One thread reads them, and any may cancel.
class Choices {
 public:
  // `sampling` fills the fields that a request leaves unset. Both must outlive this.
  Choices(const Sampling& sampling, Charge& charge) : sampling_(sampling), charge_(charge) {}

  // `copies` replies to each of `requests`, in their order.
  void start(const Model& model, std::vector<Request> requests, int copies);

  // Empty if none comes within `seconds`. Throws if a reply failed or all were cancelled.
  std::optional<Piece> next(double seconds);
  bool finished() const { return finished_ == count_; }
  // The whole replies, which are charged for as they grow.
  std::vector<Piece> collect();

  void cancel();
  bool cancelled() const { return cancelled_; }

  // Ends what is still running.
  void close();

  std::string client_key;  // set before start(); different keys share no cached tokens
  Usage usage;

 private:
  struct Running {
    int index;
    Stream stream;
    bool extra_choice = false;
    bool begun = false;
  };

  void submit_more();
  Piece take(std::size_t place);

  const Sampling& sampling_;
  Charge& charge_;
  const Model* model_ = nullptr;
  std::vector<Request> requests_;
  int copies_ = 1;
  int count_ = 0;
  int submitted_ = 0;
  int finished_ = 0;
  std::size_t turn_ = 0;

  std::mutex mutex_;  // held to change running_, and by other threads to read it
  std::vector<Running> running_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace nybble::server
