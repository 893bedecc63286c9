#include <gtest/gtest.h>

#include <array>
#include <string>

#include "checkpoint/tiny_model.h"
#include "nybble/nybble.h"

namespace nybble::testing {
namespace {

// Its tokens can spell one thought and one call.
class CReplies : public ::testing::Test {
 protected:
  void SetUp() override {
    const std::string source = tiny_llama().write(folder_ / "model");
    write_file(folder_ / "model/tokenizer.json", R"({"decoder": {"type": "Fuse"},
      "model": {"type": "BPE", "merges": [], "vocab": {"a": 0, "<think>": 1, "</think>": 2,
        "<tool_call>": 3, "{\"name\": \"f\", \"arguments\": {}}": 4, "</tool_call>": 5, "7": 6}}})");
    write_file(folder_ / "model/chat_template.jinja", "{{ tools }}<tool_call>");
    ASSERT_EQ(nybble_model_load(source.c_str(), nullptr, &model_), NYBBLE_OK)
        << nybble_last_error();
    nybble_request_init(&request_, sizeof request_);
    request_.prompt = prompt_.data();
    request_.prompt_count = 1;
    request_.max_tokens = 40;
  }

  void TearDown() override { nybble_model_free(model_); }

  // "REASONING|TEXT|CALLS|REASON"
  std::string reply() {
    nybble_stream* stream = nullptr;
    if (nybble_submit(model_, &request_, &stream) != NYBBLE_OK) return nybble_last_error();
    std::array<std::string, 4> parts;
    const nybble_event* event = nullptr;
    while (nybble_stream_next(stream, &event) == NYBBLE_OK && event != nullptr) {
      parts[0].append(event->reasoning, event->reasoning_size);
      parts[1] += event->text;
      for (std::size_t at = 0; at < event->tool_call_count; ++at) {
        parts[2].append(event->tool_calls[at].name).append(event->tool_calls[at].arguments);
      }
      if (event->summary != nullptr) parts[3] = std::to_string(event->summary->reason);
      top_logprobs_ += event->top_logprob_count;
    }
    nybble_stream_free(stream);
    return parts[0] + "|" + parts[1] + "|" + parts[2] + "|" + parts[3];
  }

  TemporaryFolder folder_;
  nybble_model* model_ = nullptr;
  std::array<nybble_token, 2> prompt_{0, 1};
  nybble_request request_{};
  std::size_t top_logprobs_ = 0;
};

TEST_F(CReplies, FollowASchema) {
  request_.json_schema = R"({"const": 77})";
  request_.logprobs = true;
  request_.top_logprobs = 3;
  EXPECT_EQ(reply(), "|77||0");
  EXPECT_EQ(top_logprobs_, 6);
}

TEST_F(CReplies, ThinkAndCallATool) {
  // The penalty makes the first biased token give way to the second.
  const std::array<nybble_token_score, 2> bias{{{0, 100}, {2, 80}}};
  request_.logit_bias = bias.data();
  request_.logit_bias_count = bias.size();
  request_.frequency_penalty = 2;
  request_.prompt_count = 2;
  request_.tools = R"([{"name": "f"}])";
  request_.require_tool_call = request_.one_tool_call = request_.split_reasoning = true;
  const std::string parts = reply();
  EXPECT_TRUE(parts.starts_with("aa") && parts.ends_with("a||f{}|2")) << parts;
}

TEST_F(CReplies, TokenBytesAndSampling) {
  nybble_tokenizer* tokenizer = nullptr;
  nybble_text* bytes = nullptr;
  ASSERT_EQ(nybble_model_tokenizer(model_, &tokenizer), NYBBLE_OK);
  ASSERT_EQ(nybble_token_bytes(tokenizer, 1, &bytes), NYBBLE_OK);
  EXPECT_STREQ(bytes->text, "<think>");
  nybble_text_free(bytes);
  nybble_tokenizer_free(tokenizer);

  const std::array<float, 2> logits{1, 0};
  const nybble_token_score bias{1, 2};
  request_.logit_bias = &bias;
  request_.logit_bias_count = 1;
  nybble_token token = 0;
  EXPECT_EQ(nybble_sample(logits.data(), logits.size(), &request_, &token), NYBBLE_OK);
  EXPECT_EQ(token, 1);
  request_.presence_penalty = 1;
  EXPECT_EQ(nybble_sample(logits.data(), logits.size(), &request_, &token),
            NYBBLE_ERROR_UNSUPPORTED);
}

}  // namespace
}  // namespace nybble::testing
