#include <algorithm>
#include <array>
#include <cmath>
#include <thread>
#include <utility>

#include "api/run_model.h"
#include "base/half.h"
#include "base/this_system.h"
#include "checkpoint/tiny_model.h"
#include "nybble/npu_llm.h"
#include "nybble/nybble.h"
#include "options/option.h"

namespace nybble::testing {
namespace {

#define ASSERT_OK(call) ASSERT_EQ(call, NYBBLE_OK) << nybble_last_error()

constexpr std::array<nybble_token, 4> kPrompt = {0, 2, 1, 2};
constexpr std::size_t kAbsurd = SIZE_MAX;

::testing::AssertionResult failed(nybble_status status, std::string_view part,
                                  nybble_status expected = NYBBLE_ERROR_INVALID_ARGUMENT) {
  const std::string message = nybble_last_error();
  if (status == expected && message.find(part) != std::string::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "status " << status << ": " << message;
}

class CApi : public ::testing::Test {
 protected:
  void SetUp() override {
    write_file(folder_ / "é/tokenizer.json", R"({
      "added_tokens": [{"id": 3, "content": "<end>", "special": true, "normalized": false}],
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "decoder": {"type": "ByteLevel"},
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2, "<end>": 3}, "merges": []}})");
    write_file(folder_ / "é/tokenizer_config.json",
               R"({"eos_token": "<end>", "chat_template": "c{{ messages[0].content }}<end>"})");
    ASSERT_OK(nybble_load_options_init(&options_, sizeof options_));
    options_.threads = 1;
    ASSERT_OK(nybble_model_load(source_.c_str(), &options_, &model_));
    ASSERT_OK(nybble_model_tokenizer(model_, &tokenizer_));
    ASSERT_OK(nybble_session_create(model_, &session_));
    ASSERT_OK(nybble_request_init(&request_, sizeof request_));
    request_.prompt = kPrompt.data();
    request_.prompt_count = kPrompt.size();
    request_.raw_prompt = true;
  }

  void TearDown() override {
    nybble_model_free(model_);
    nybble_tokenizer_free(tokenizer_);
    nybble_session_free(session_);
    nybble_stream_free(stream_);
    nybble_text_free(text_);
  }

  Output generate() {
    Output output;
    nybble_stream* stream = nullptr;
    EXPECT_EQ(nybble_submit(model_, &request_, &stream), NYBBLE_OK) << nybble_last_error();
    const nybble_event* event = nullptr;
    while (nybble_stream_next(stream, &event) == NYBBLE_OK && event) {
      if (event->kind == NYBBLE_EVENT_TOKEN) {
        output.tokens.push_back(event->token);
        logprob_ = event->logprob;
      }
      output.logits.insert(output.logits.end(), event->logits, event->logits + event->logit_count);
      output.text.append(event->text, event->text_size);
      EXPECT_EQ(event->summary != nullptr, event->kind == NYBBLE_EVENT_FINISHED);
      if (event->summary) summary_ = *event->summary;
    }
    nybble_stream_free(stream);
    return output;
  }

  template <typename Change>
  nybble_status submit_with(const Change& change) {
    nybble_request request = request_;
    change(request);
    return nybble_submit(model_, &request, &stream_);
  }

  std::vector<float> session_logits() {
    const float* logits = nullptr;
    if (nybble_session_logits(session_, &logits) != NYBBLE_OK) throw std::runtime_error("logits");
    return {logits, logits + 50};
  }

  TemporaryFolder folder_;
  std::string source_ = tiny_llama().write(folder_ / "é");
  nybble_load_options options_{};
  nybble_request request_{};
  nybble_model* model_ = nullptr;
  nybble_tokenizer* tokenizer_ = nullptr;
  nybble_session* session_ = nullptr;
  nybble_stream* stream_ = nullptr;
  nybble_text* text_ = nullptr;
  nybble_summary summary_{};
  float logprob_ = 0;
};

TEST_F(CApi, GeneratesWhatTheCppApiDoes) {
  const std::vector<float> rows(80, 0.25F);
  const nybble_splice splice{.rows = rows.data(), .row_count = 2, .first = 1};
  request_.splices = &splice;
  request_.splice_count = 1;
  request_.max_tokens = 60;
  request_.logits_from = 2;
  request_.temperature = 2;
  request_.top_k = 3;
  request_.top_p = 0.85F;
  request_.min_p = 0.3F;
  request_.repetition_penalty = 1.5F;
  request_.seed = 7;
  request_.ignore_eos = true;
  request_.logprobs = true;
  const Output expected =
      run(Model::load(source_, {.threads = 1}), {.prompt = {kPrompt.begin(), kPrompt.end()},
                                                 .splices = {{.first = 1, .rows = rows}},
                                                 .max_tokens = 60,
                                                 .sampling = {2.0F, 3, 0.85F, 0.3F, 1.5F, 7},
                                                 .ignore_eos = true,
                                                 .logits_from = 2});
  const Output output = generate();
  EXPECT_EQ(output.tokens, expected.tokens);
  EXPECT_EQ(output.logits, expected.logits);
  EXPECT_EQ(output.text, expected.text);
  EXPECT_LT(logprob_, 0);
  EXPECT_EQ(summary_.reason, NYBBLE_FINISH_LENGTH);
  EXPECT_EQ(summary_.output_tokens, 60);

  generate();
  EXPECT_EQ(summary_.cached_tokens, 2);
  request_.reuse_prefix = false;
  const char* const stop[] = {"a", "b", "c"};
  request_.stop = stop;
  request_.stop_count = 3;
  EXPECT_EQ(generate().text, "");
  EXPECT_EQ(summary_.cached_tokens, 0);
  EXPECT_EQ(summary_.reason, NYBBLE_FINISH_STOP);
  request_.stop_count = 0;
  request_.stop_tokens = expected.tokens.data();
  request_.stop_token_count = 1;
  EXPECT_EQ(generate().tokens.size(), 1);
}

TEST_F(CApi, CompressesTheCacheAsTheCppApiDoes) {
  std::vector<TokenId> prompt;
  while (prompt.size() < 45) prompt.insert(prompt.end(), kPrompt.begin(), kPrompt.end());
  request_.prompt = prompt.data();
  request_.prompt_count = prompt.size();
  request_.max_tokens = 3;
  request_.logits_from = 40;
  request_.ignore_eos = true;
  const Output whole = generate();
  request_.compress_cache = 33;
  const Request same{.prompt = prompt,
                     .max_tokens = 3,
                     .ignore_eos = true,
                     .logits_from = 40,
                     .compress_cache = 33,
                     .raw_prompt = true};
  EXPECT_EQ(generate().logits, run(Model::load(source_, {.threads = 1}), same).logits);
  EXPECT_NE(generate().logits, whole.logits);
}

TEST_F(CApi, ADraftChangesNoToken) {
  request_.max_tokens = 20;
  request_.ignore_eos = true;
  request_.lookahead = 0;
  nybble_model_free(std::exchange(model_, nullptr));
  options_.low_bit = "f32";
  options_.draft = source_.c_str();
  ASSERT_OK(nybble_model_load(source_.c_str(), &options_, &model_));
  EXPECT_EQ(nybble_model_info(model_)->draft, source_);
  const Output wide = generate();
  EXPECT_EQ(summary_.drafted_tokens, 0);
  request_.lookahead = NYBBLE_UNSET;
  EXPECT_EQ(generate().tokens, wide.tokens);
  EXPECT_GT(summary_.accepted_tokens, 0);
  request_.lookup_ngram = -2;
  EXPECT_TRUE(failed(nybble_submit(model_, &request_, &stream_), "lookup_ngram"));
}

TEST_F(CApi, APromptTokenizerRefusesAHugeText) {
  nybble_tokenizer_free(tokenizer_);
  ASSERT_OK(nybble_model_prompt_tokenizer(model_, &tokenizer_));
  const std::string huge(2 << 20, 'a');
  EXPECT_EQ(nybble_tokenize(tokenizer_, huge.data(), huge.size(), true, &text_),
            NYBBLE_ERROR_INVALID_ARGUMENT);
  ASSERT_OK(nybble_tokenize(tokenizer_, huge.data(), 3, true, &text_));
}

TEST_F(CApi, TokenizesAndRendersAChat) {
  const auto take = [&] {
    auto both = std::pair(std::string(text_->text),
                          std::vector(text_->tokens, text_->tokens + text_->token_count));
    nybble_text_free(std::exchange(text_, nullptr));
    return both;
  };
  ASSERT_OK(nybble_tokenize(tokenizer_, "cabbage", 3, true, &text_));
  EXPECT_EQ(take().second, (std::vector{2, 0, 1}));
  ASSERT_OK(nybble_tokenize(tokenizer_, nullptr, 0, true, &text_));
  EXPECT_EQ(take().first, "");
  const nybble_token ids[] = {1, 3};
  ASSERT_OK(nybble_detokenize(tokenizer_, ids, 2, false, &text_));
  EXPECT_EQ(take().first, "b<end>");

  nybble_tokenizer_free(tokenizer_);
  ASSERT_OK(nybble_tokenizer_load(source_.c_str(), nullptr, &tokenizer_));
  EXPECT_TRUE(nybble_has_chat_template(tokenizer_));
  const nybble_message message{"user", "ab"};
  ASSERT_OK(nybble_chat_prompt(tokenizer_, &message, 1, &text_));
  EXPECT_EQ(take(), std::pair(std::string("cab<end>"), std::vector{2, 0, 1, 3}));
  ASSERT_OK(nybble_chat_prompt_json(tokenizer_,
                                    R"({"messages": [{"role": "user", "content": "b"}]})", &text_));
  EXPECT_EQ(take().first, "cb<end>");
}

TEST_F(CApi, FitsSavesAndResumesAChat) {
  const std::string last = R"({"role": "user", "content": "ab"}]})";
  const std::string conversation =
      R"({"messages": [{"role": "user", "content": ")" + std::string(200, 'a') + R"("}, )" + last;
  nybble_chat* chat = nullptr;
  ASSERT_OK(nybble_chat_fit(model_, conversation.c_str(), nullptr, 0, NYBBLE_UNSET, &chat));
  EXPECT_EQ(std::vector(chat->tokens, chat->tokens + chat->token_count), (std::vector{2, 0, 1, 3}));
  EXPECT_EQ(std::pair(chat->first_dropped, chat->dropped_messages), std::pair(0, 1));
  nybble_chat_free(chat);

  const std::string file = (folder_ / "chat é").string();
  EXPECT_TRUE(failed(nybble_chat_save(model_, file.c_str(), "{}", nullptr, 0, 0), "messages"));
  ASSERT_OK(nybble_chat_save(model_, file.c_str(), conversation.c_str(), nullptr, 0, 0));
  ASSERT_OK(nybble_chat_resume(model_, file.c_str(), &chat));
  EXPECT_EQ(chat->conversation, conversation);
  EXPECT_EQ(chat->cached_tokens, 4);
  nybble_chat_free(chat);

  std::int32_t used = -1;
  ASSERT_OK(nybble_model_activity(model_, nullptr, nullptr, &used));
  EXPECT_EQ(used, 0);
}

TEST_F(CApi, CancelsSavingAndResumingAChat) {
  const std::string conversation = R"({"messages": [{"role": "user", "content": "ab"}]})";
  const std::string file = (folder_ / "chats/chat").string();
  nybble_chat_file_options options;
  ASSERT_OK(nybble_chat_file_options_init(&options, sizeof options));
  bool goes_on = false;
  options.user_data = &goes_on;
  options.on_wait = [](void* flag) { return *static_cast<bool*>(flag); };
  const auto save = [&] {
    return nybble_chat_save_with(model_, file.c_str(), conversation.c_str(), nullptr, 0, 0,
                                 &options);
  };
  EXPECT_TRUE(failed(save(), "on_wait", NYBBLE_ERROR_CANCELLED));
  EXPECT_TRUE(std::filesystem::is_empty(folder_ / "chats"));

  goes_on = true;
  ASSERT_OK(save());
  nybble_chat* chat = nullptr;
  ASSERT_OK(nybble_chat_resume_with(model_, file.c_str(), &options, &chat));
  EXPECT_EQ(chat->cached_tokens, 4);
  EXPECT_STREQ(chat->why_uncached, "");
  nybble_chat_free(chat);

  goes_on = false;
  EXPECT_TRUE(failed(nybble_chat_resume_with(model_, file.c_str(), &options, &chat), "on_wait",
                     NYBBLE_ERROR_CANCELLED));
}

TEST_F(CApi, ResumesAChatOfAnotherCacheType) {
  const std::string conversation = R"({"messages": [{"role": "user", "content": "ab"}]})";
  const std::string file = (folder_ / "chat").string();
  ASSERT_OK(nybble_chat_save(model_, file.c_str(), conversation.c_str(), nullptr, 0, 0));
  nybble_model_free(model_);
  options_.kv_cache = "int8";
  ASSERT_OK(nybble_model_load(source_.c_str(), &options_, &model_));
  nybble_chat* chat = nullptr;
  ASSERT_OK(nybble_chat_resume(model_, file.c_str(), &chat));
  EXPECT_EQ(chat->conversation, conversation);
  EXPECT_EQ(chat->cached_tokens, 0);
  EXPECT_TRUE(std::string_view(chat->why_uncached).ends_with("this model has int8"));
  nybble_chat_free(chat);
}

TEST_F(CApi, RefusesToSaveAModelUnderAFilesName) {
  const std::string name = (folder_ / "out.gguf").string();
  EXPECT_TRUE(failed(nybble_model_save(model_, name.c_str()), "writes a folder"));
  EXPECT_TRUE(
      failed(nybble_convert(source_.c_str(), name.c_str(), nullptr, nullptr), "writes a folder"));
  EXPECT_FALSE(std::filesystem::exists(name));
}

TEST_F(CApi, SharesCachedTokensOnlyWithinAScope) {
  request_.max_tokens = 1;
  const auto cached_in = [&](const char* scope) {
    request_.cache_scope = scope;
    generate();
    return summary_.cached_tokens;
  };
  EXPECT_EQ(cached_in("one"), 0);
  EXPECT_EQ(cached_in(nullptr), 0);
  EXPECT_EQ(cached_in("one"), 3);
}

TEST_F(CApi, ARawPromptTakesNoChatDefaults) {
  const nybble_info& info = *nybble_model_info(model_);
  ASSERT_EQ(info.temperature, 0);
  ASSERT_GT(info.chat_temperature, 0);
  request_.max_tokens = 40;
  request_.ignore_eos = true;
  request_.seed = 1;
  request_.raw_prompt = false;
  const Output chat = generate();
  request_.raw_prompt = true;
  const Output raw = generate();
  request_.temperature = 0;
  EXPECT_EQ(raw.tokens, generate().tokens);
  EXPECT_NE(raw.tokens, chat.tokens);
}

TEST_F(CApi, SamplesWithAPenaltyOnTheLatestTokens) {
  const std::array logits = {3.0F, 2.5F, 2.5F, 1.0F};
  request_.repetition_penalty = 10;
  const auto picked = [&](std::int32_t window) {
    request_.repetition_window = window;
    nybble_token token = -1;
    EXPECT_EQ(nybble_sample(logits.data(), logits.size(), &request_, &token), NYBBLE_OK);
    return token;
  };
  EXPECT_EQ(picked(3), 0);  // the prompt has it only four tokens back
  EXPECT_EQ(picked(0), 3);
  EXPECT_EQ(picked(INT32_MAX), 3);
}

TEST_F(CApi, GivesAPlacementThatOutlivesTheModel) {
  nybble_placement* placement = nullptr;
  EXPECT_TRUE(failed(nybble_model_placement(nullptr, &placement), "model"));
  options_.device = "reference";
  nybble_model* model = nullptr;
  ASSERT_OK(nybble_model_load(source_.c_str(), &options_, &model));
  ASSERT_OK(nybble_model_placement(model, &placement));
  nybble_model_free(model);
  EXPECT_STREQ(placement->prefill_device, "reference");
  EXPECT_STREQ(placement->decode_device, "reference");
  EXPECT_STREQ(placement->reason, "");
  EXPECT_TRUE(placement->settled);
  nybble_placement_free(placement);
}

TEST_F(CApi, ConvertsSavesAndDescribes) {
  options_.low_bit = "sym_int8";
  options_.context = 64;
  options_.kv_cache = "f32";
  const std::string converted = (folder_ / "converted é").string();
  nybble_info* info = nullptr;
  ASSERT_OK(nybble_convert(source_.c_str(), converted.c_str(), &options_, &info));
  EXPECT_STREQ(info->low_bit, "sym_int8");
  nybble_info_free(info);
  ASSERT_OK(nybble_inspect(converted.c_str(), &options_, &info));
  EXPECT_EQ(info->folder, converted);
  EXPECT_STREQ(info->family, "llama");
  EXPECT_STREQ(info->kv_cache, "f32");
  EXPECT_EQ((std::array{info->layers, info->hidden_size, info->vocabulary, info->trained_context,
                        info->context, info->threads, info->stop_tokens[0]}),
            (std::array{2, 40, 50, 128, 64, 1, 3}));
  nybble_info_free(info);

  request_.max_tokens = 0;
  request_.logits_from = 0;
  const std::vector<float> before = generate().logits;
  const std::string saved = (folder_ / "saved").string();
  ASSERT_OK(nybble_model_save(model_, saved.c_str()));
  nybble_model_free(model_);
  ASSERT_OK(nybble_model_load(saved.c_str(), nullptr, &model_));
  EXPECT_EQ(generate().logits, before);

  nybble_devices* devices = nullptr;
  ASSERT_OK(nybble_devices_list(&devices));
  EXPECT_TRUE(std::ranges::any_of(std::span(devices->items, devices->count), [](auto* device) {
    return device->name == std::string("cpu") && device->usable;
  }));
  nybble_devices_free(devices);
}

TEST_F(CApi, WarnsOnStandardErrorWithoutACallback) {
  write_file(folder_ / "é/generation_config.json", R"({"num_beams": 4})");
  nybble_model* model = nullptr;
  ::testing::internal::CaptureStderr();
  const nybble_status status = nybble_model_load(source_.c_str(), &options_, &model);
  const std::string said = ::testing::internal::GetCapturedStderr();
  nybble_model_free(model);
  EXPECT_EQ(status, NYBBLE_OK);
  EXPECT_NE(said.find("num_beams"), std::string::npos);
}

TEST_F(CApi, CallbacksWarnCancelAndMayThrow) {
  write_file(folder_ / "é/generation_config.json", R"({"num_beams": 4})");
  std::string heard;
  options_.user_data = &heard;
  options_.on_warning = [](const char* text, void* to) { *static_cast<std::string*>(to) += text; };
  options_.on_progress = [](const nybble_progress*, void*) { return true; };
  nybble_model* model = nullptr;
  ASSERT_OK(nybble_model_load(source_.c_str(), &options_, &model));
  nybble_model_free(model);
  EXPECT_NE(heard.find("num_beams"), std::string::npos);

  options_.on_progress = [](const nybble_progress* progress, void*) {
    return progress->stage != NYBBLE_STAGE_QUANTIZE || progress->done == 0;
  };
  EXPECT_TRUE(failed(nybble_model_load(source_.c_str(), &options_, &model), "on_progress",
                     NYBBLE_ERROR_CANCELLED));
  EXPECT_EQ(model, nullptr);
  options_.on_progress = [](const nybble_progress*, void*) -> bool { throw 1; };
  EXPECT_TRUE(failed(nybble_model_load(source_.c_str(), &options_, &model), "callback",
                     NYBBLE_ERROR_INTERNAL));
}

TEST_F(CApi, RefusesNullAndAbsurdArguments) {
  nybble_model* model = nullptr;
  nybble_tokenizer* tokenizer = nullptr;
  nybble_session* session = nullptr;
  const nybble_event* event = nullptr;
  const nybble_summary* summary = nullptr;
  const nybble_token* tokens = nullptr;
  const float* logits = nullptr;
  nybble_info* info = nullptr;
  const nybble_message no_content{"user", nullptr};
  const char* const no_string = nullptr;
  const float number = 0;
  nybble_token token = 0;
  std::size_t count = 0;
  bool ready = false;
  int call = 0;
  for (const nybble_status status : {
           nybble_devices_list(nullptr),
           nybble_load_options_init(nullptr, sizeof options_),
           nybble_load_options_init(&options_, kAbsurd),
           nybble_request_init(&request_, sizeof(void*)),
           nybble_model_load(nullptr, nullptr, &model),
           nybble_model_load(source_.c_str(), nullptr, nullptr),
           nybble_model_save(nullptr, "x"),
           nybble_model_save(model_, nullptr),
           nybble_convert(source_.c_str(), nullptr, nullptr, nullptr),
           nybble_inspect(nullptr, nullptr, &info),
           nybble_model_tokenizer(nullptr, &tokenizer),
           nybble_tokenizer_load(nullptr, nullptr, &tokenizer),
           nybble_tokenize(nullptr, "a", 1, true, &text_),
           nybble_tokenize(tokenizer_, nullptr, 1, true, &text_),
           nybble_tokenize(tokenizer_, "a", kAbsurd, true, &text_),
           nybble_tokenize(tokenizer_, "\xff", 1, true, &text_),
           nybble_detokenize(tokenizer_, &token, kAbsurd, true, &text_),
           nybble_chat_prompt(tokenizer_, &no_content, 1, &text_),
           nybble_chat_prompt(tokenizer_, &no_content, kAbsurd, &text_),
           nybble_chat_prompt_json(tokenizer_, nullptr, &text_),
           nybble_chat_prompt_json(tokenizer_, "{", &text_),
           nybble_submit(nullptr, &request_, &stream_),
           nybble_submit(model_, nullptr, &stream_),
           submit_with([](auto& r) { r.struct_size = 0; }),
           submit_with([](auto& r) { r.prompt = nullptr; }),
           submit_with([](auto& r) { r.prompt_count = 129; }),
           submit_with([](auto& r) { r.splice_count = 1; }),
           submit_with([](auto& r) { r.stop_token_count = kAbsurd; }),
           submit_with([&](auto& r) { r.stop = &no_string, r.stop_count = 1; }),
           submit_with([](auto& r) { r.temperature = NAN; }),
           submit_with([](auto& r) { r.max_tokens = INT32_MIN; }),
           nybble_stream_next(nullptr, &event),
           nybble_stream_wait(nullptr, 0, &ready),
           nybble_session_create(nullptr, &session),
           nybble_session_prefill(nullptr, &token, 1),
           nybble_session_prefill(session_, &token, INT32_MAX),
           nybble_session_decode(session_, INT32_MIN),
           nybble_session_prefill_embeddings(session_, nullptr, 1, NYBBLE_F32),
           nybble_session_prefill_embeddings(session_, &number, kAbsurd, NYBBLE_F16),
           nybble_session_prefill_embeddings(session_, &number, 1, 99),
           nybble_session_truncate(session_, std::size_t{1} << 32),
           nybble_session_logits(session_, &logits),
           nybble_session_tokens(session_, &tokens, nullptr),
           nybble_session_tokens(nullptr, &tokens, &count),
           nybble_session_last_step(nullptr, &summary),
           nybble_sample(&number, 0, &request_, &token),
           nybble_sample(&number, kAbsurd, &request_, &token),
           nybble_sample(&number, 1, nullptr, &token),
           nybble_sample(&number, 1, &request_, nullptr),
       }) {
    EXPECT_EQ(status, NYBBLE_ERROR_INVALID_ARGUMENT) << "call " << call;
    ++call;
  }
  EXPECT_EQ(nybble_model_info(nullptr), nullptr);
  EXPECT_FALSE(nybble_model_has_tokenizer(nullptr) || nybble_has_chat_template(nullptr));
  nybble_info_free(nullptr);
  nybble_devices_free(nullptr);

  EXPECT_TRUE(failed(nybble_model_load((folder_ / "absent").string().c_str(), nullptr, &model),
                     "absent", NYBBLE_ERROR_NOT_FOUND));
  std::thread([] { EXPECT_STREQ(nybble_last_error(), ""); }).join();
}

TEST_F(CApi, TakesALongerStructUnlessItSetsWhatIsNew) {
  struct {
    nybble_request request;
    std::uint64_t later = 9;
  } newer;
  ASSERT_OK(nybble_request_init(&newer.request, sizeof newer));
  newer.request.prompt = kPrompt.data();
  newer.request.prompt_count = 1;
  ASSERT_OK(nybble_submit(model_, &newer.request, &stream_));
  nybble_stream_free(stream_);
  newer.later = 1;
  EXPECT_TRUE(
      failed(nybble_submit(model_, &newer.request, &stream_), "upgrade", NYBBLE_ERROR_UNSUPPORTED));
}

TEST_F(CApi, AFieldThatAShorterStructLacksTakesItsDefault) {
  request_.prompt_count = 1;
  request_.max_tokens = 40;
  request_.ignore_eos = true;
  request_.temperature = 0;
  request_.raw_prompt = false;
  generate();
  ASSERT_GT(summary_.drafted_tokens, 0);
  request_.struct_size = offsetof(nybble_request, lookahead);
  request_.lookahead = 0;
  generate();
  EXPECT_GT(summary_.drafted_tokens, 0);
}

using OwnedOptions = std::unique_ptr<nybble_options, decltype(&nybble_options_free)>;

OwnedOptions by_name(const std::vector<std::pair<std::string, std::string>>& values) {
  nybble_options* options = nullptr;
  EXPECT_EQ(nybble_options_create(&options), NYBBLE_OK);
  for (const auto& [name, value] : values) {
    EXPECT_EQ(nybble_options_set(options, name.c_str(), value.c_str()), NYBBLE_OK)
        << nybble_last_error();
  }
  return {options, nybble_options_free};
}

std::string example_of(const Option& option) {
  if (std::holds_alternative<bool*>(option.member)) return "true";
  if (std::holds_alternative<std::size_t*>(option.member)) return "1G";
  return std::holds_alternative<std::vector<TokenScore>*>(option.member) ? "1=1" : "1";
}

TEST_F(CApi, EachRowOfTheTablesIsSetByNameAndOnlyWhereItBelongs) {
  const auto walk = [](const std::vector<Option>& rows, const auto& give_to_the_other) {
    for (const Option& row : rows) {
      const std::string name(row.name);
      const OwnedOptions options = by_name({{name, example_of(row)}});
      EXPECT_TRUE(failed(nybble_options_set(options.get(), name.c_str(), ""), name));
      EXPECT_TRUE(failed(give_to_the_other(options.get()), name + " is not an option of"));
    }
  };
  LoadOptions load;
  walk(options_of(load), [&](const nybble_options* options) {
    request_.by_name = options;
    return nybble_submit(model_, &request_, &stream_);
  });
  Request request;
  walk(options_of(request), [&](const nybble_options* options) {
    options_.by_name = options;
    nybble_info* info = nullptr;
    return nybble_inspect(source_.c_str(), &options_, &info);
  });
  EXPECT_TRUE(failed(nybble_options_set(by_name({}).get(), "top_z", "1"), "no option \"top_z\""));
  EXPECT_TRUE(failed(nybble_options_set(by_name({}).get(), "min_p", "2"), "from 0 to 1"));
}

TEST_F(CApi, OptionsByNameOverrideTheFields) {
  const OwnedOptions loading = by_name({{"context", "64"}, {"kv_cache", "int8"}});
  options_.context = 32;
  options_.by_name = loading.get();
  nybble_info* info = nullptr;
  ASSERT_OK(nybble_inspect(source_.c_str(), &options_, &info));
  EXPECT_EQ(info->context, 64);
  EXPECT_STREQ(info->kv_cache, "int8");
  nybble_info_free(info);

  const OwnedOptions asking = by_name({{"max_tokens", "3"}, {"logit_bias", "1=100"}});
  request_.max_tokens = 9;
  request_.by_name = asking.get();
  EXPECT_EQ(generate().tokens, (std::vector<TokenId>{1, 1, 1}));
}

TEST_F(CApi, SessionsTakeEachTypeAndOutliveTheModelsHandle) {
  nybble_model_free(std::exchange(model_, nullptr));
  std::vector<float> rows;
  std::vector<std::uint16_t> halves;
  std::vector<std::uint16_t> bfloats;
  for (int i = 0; i < 80; ++i) {
    rows.push_back(static_cast<float>(i % 7 - 3) / 8);
    halves.push_back(to_half(rows.back()));
    bfloats.push_back(to_bfloat(rows.back()));
  }
  ASSERT_OK(nybble_session_prefill_embeddings(session_, rows.data(), 2, NYBBLE_F32));
  const std::vector<float> expected = session_logits();
  for (const int type : {NYBBLE_F16, NYBBLE_BF16}) {
    ASSERT_OK(nybble_session_truncate(session_, 0));
    ASSERT_OK(nybble_session_prefill_embeddings(
        session_, (type == NYBBLE_F16 ? halves : bfloats).data(), 2, type));
    const nybble_summary* step = nullptr;
    ASSERT_OK(nybble_session_last_step(session_, &step));
    EXPECT_EQ(step->cached_tokens, 1) << "the first row is the same, bit for bit";
    const std::vector<float> logits = session_logits();
    for (int i = 0; i < 50; ++i) EXPECT_NEAR(logits[i], expected[i], 0.05);
  }
}

TEST_F(CApi, SamplesInProportionAndPenalizesTheHistory) {
  const float logits[] = {1, 1 + std::log(3.0F), -INFINITY};
  const std::vector<nybble_token> history(1000, -1);
  request_.prompt = history.data();
  request_.temperature = 1;
  request_.seed = 1;
  std::array<int, 3> counts{};
  nybble_token token = 0;
  for (request_.prompt_count = 0; request_.prompt_count < 1000; ++request_.prompt_count) {
    ASSERT_OK(nybble_sample(logits, 3, &request_, &token));
    ++counts.at(token);
  }
  EXPECT_NEAR(counts[1], 750, 50);
  EXPECT_EQ(counts[2], 0);

  const nybble_token seen[] = {1, 40};
  request_.prompt = seen;
  request_.prompt_count = 2;
  request_.temperature = 0;
  request_.repetition_penalty = 3;
  ASSERT_OK(nybble_sample(logits, 3, &request_, &token));
  EXPECT_EQ(token, 0);
}

TEST_F(CApi, TheNpuNamesStepAndSayWhereTheyRun) {
  ::testing::internal::CaptureStderr();
  void* model = load_model_from_file(source_.c_str());
  const std::string said = ::testing::internal::GetCapturedStderr();
  ASSERT_NE(model, nullptr) << said;
  const auto& self = *static_cast<nybble_npu_model*>(model);
  EXPECT_EQ(said.find("not the NPU") == std::string::npos,
            nybble_model_info(self.model)->decode_device == std::string("npu"));

  std::vector<float> raw(50);
  run_prefill_with_logits(model, kPrompt.data(), 3, raw.data(), 50, false);
  run_decode_with_logits(model, kPrompt[3], raw.data(), 50);
  const float* penalized = run_prefill(model, kPrompt.data(), 4, 2, false);
  for (int i = 0; i < 50; ++i) {
    EXPECT_NEAR(penalized[i], raw[i] * (i > 2 ? 1 : raw[i] < 0 ? 2 : 0.5), 1e-3) << i;
  }
  EXPECT_EQ(llm_sample_token(raw.data(), true, 50), std::ranges::max_element(raw) - raw.begin());
  const std::vector<std::uint16_t> halves(40, to_half(0.5F));
  EXPECT_NE(run_prefill(model, halves.data(), 1, 1, true), nullptr);

  EXPECT_EQ(run_decode(nullptr, 1, 1), nullptr);
  EXPECT_EQ(run_decode(model, 1, 0), nullptr);
  EXPECT_EQ(run_prefill(model, nullptr, 1, 1, false), nullptr);
  EXPECT_EQ(llm_sample_token(nullptr, true, -5), -1);
  run_decode_with_logits(model, 50, raw.data(), 50);
  EXPECT_TRUE(std::isnan(raw[49]));
  nybble_npu_free(model);
  EXPECT_EQ(load_model_from_file(nullptr), nullptr);
}

// What LeakSanitizer cannot see: mapped files, threads and descriptors.
TEST(CApiMemory, FiftyLoadsAndFreesLeaveNothing) {
  if (kThisSystem == System::windows || !fs::exists("/proc/self/maps")) {
    GTEST_SKIP() << "needs /proc";
  }
  const auto descriptors = [] {
    return std::distance(fs::directory_iterator("/proc/self/fd"), {});
  };
  const auto is_mapped = [] {
    return read_file("/proc/self/maps").find("saved-v1") != std::string::npos;
  };
  const auto threads = [] { return std::distance(fs::directory_iterator("/proc/self/task"), {}); };
  const auto descriptors_before = descriptors();
  const auto threads_before = threads();
  for (int round = 0; round < 50; ++round) {
    nybble_model* model = nullptr;
    nybble_stream* stream = nullptr;
    nybble_request request;
    ASSERT_OK(nybble_model_load("tests/api/saved-v1", nullptr, &model));
    ASSERT_TRUE(is_mapped());
    ASSERT_OK(nybble_request_init(&request, sizeof request));
    request.prompt = kPrompt.data();
    request.prompt_count = kPrompt.size();
    ASSERT_OK(nybble_submit(model, &request, &stream));
    nybble_model_free(model);
    bool ready = false;
    ASSERT_OK(nybble_stream_wait(stream, round % 2 == 0 ? INFINITY : 0, &ready));
    EXPECT_TRUE(ready || round % 2 == 1);
    nybble_stream_free(stream);
  }
  EXPECT_FALSE(is_mapped());
  EXPECT_EQ(descriptors(), descriptors_before);
  EXPECT_LT(threads(), threads_before + 10) << "a joined thread may be listed a little longer";
}

}  // namespace
}  // namespace nybble::testing
