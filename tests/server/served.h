#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <functional>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "base/text_file.h"
#include "checkpoint/tiny_model.h"
#include "server/routes/routes.h"

// Tiny random models behind the routes.
namespace nybble::testing {

using Json = nlohmann::json;
using ::testing::HasSubstr;

inline constexpr int kChatContext = 512;
inline constexpr int kEndlessContext = 1 << 16;  // no test lasts until a reply fills it
inline constexpr TokenId kTurnEnd = 257;
inline constexpr std::size_t kServedTokens = 262;

// A token for each byte, and ChatML's markers.
inline void write_byte_tokenizer(const fs::path& folder) {
  Json vocabulary;
  char32_t spare = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    std::string spelling;
    append_utf8(spelling, visible ? byte : spare++);
    vocabulary[spelling] = static_cast<int>(byte);
  }
  Json added = Json::array();
  for (const std::string marker :
       {"<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>", "<think>", "</think>"}) {
    added.push_back({{"id", 256 + added.size()},
                     {"content", marker},
                     {"special", marker[1] == '|'},
                     {"normalized", false}});
  }
  write_file(folder / "tokenizer.json",
             fmt::format(R"({{"added_tokens": {}, "decoder": {{"type": "ByteLevel"}},
                 "pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": false}},
                 "model": {{"type": "BPE", "vocab": {}, "merges": []}}}})",
                         added.dump(), vocabulary.dump()));
  write_file(folder / "tokenizer_config.json", R"({"eos_token": "<|im_end|>"})");
}

inline std::string write_generator(const fs::path& folder, int context,
                                   const std::string& chat_template) {
  TinyModel model = tiny_llama();
  model.config["vocab_size"] = std::to_string(kServedTokens);
  model.config["max_position_embeddings"] = std::to_string(context);
  model.add("model.embed_tokens.weight", {kServedTokens, 40});
  model.add("model.norm.weight", {40});
  model.tensors.erase("lm_head.weight");
  model.add("lm_head.weight", {kServedTokens, 40});
  write_byte_tokenizer(folder);
  if (!chat_template.empty()) write_file(folder / "chat_template.jinja", chat_template);
  return model.write(folder);
}

inline std::string write_bert(const fs::path& folder, bool reranks) {
  TinyModel model{.config = {{"model_type", "\"bert\""},
                             {"vocab_size", std::to_string(kServedTokens)},
                             {"hidden_size", "32"},
                             {"intermediate_size", "32"},
                             {"num_hidden_layers", "1"},
                             {"num_attention_heads", "2"},
                             {"max_position_embeddings", "32"}}};
  const auto add_module = [&](const std::string& name, const std::vector<std::size_t>& shape) {
    model.add(name + ".weight", shape);
    model.add(name + ".bias", {shape.front()});
  };
  model.add("embeddings.word_embeddings.weight", {kServedTokens, 32});
  model.add("embeddings.position_embeddings.weight", {32, 32});
  model.add("embeddings.token_type_embeddings.weight", {2, 32});
  add_module("embeddings.LayerNorm", {32});
  const std::string layer = "encoder.layer.0.";
  for (const char* name : {"attention.self.query", "attention.self.key", "attention.self.value",
                           "attention.output.dense", "intermediate.dense", "output.dense"}) {
    add_module(layer + name, {32, 32});
  }
  add_module(layer + "attention.output.LayerNorm", {32});
  add_module(layer + "output.LayerNorm", {32});
  if (reranks) {
    model.config["architectures"] = R"(["BertForSequenceClassification"])";
    model.config["num_labels"] = "1";
    add_module("pooler.dense", {32, 32});
    add_module("classifier", {1, 32});
  }
  write_byte_tokenizer(folder);
  return model.write(folder);
}

// Of a model with no place for tools, whose thinking can be turned off.
inline constexpr const char* kThinkingTemplate = R"(
{%- for message in messages %}<|im_start|>{{ message.role }} {{ message.content }}<|im_end|>
{%- endfor %}<|im_start|>assistant {{ '<think>' if enable_thinking else '<think></think>' }})";

inline std::vector<server::ServedModel> load_served_models() {
  const TemporaryFolder folder;
  const std::string with_tools = read_file("tests/templates/chatml_tools.jinja");
  const std::vector<std::string> models = {
      "Owner/Chat=" + write_generator(folder / "a", kChatContext, with_tools),
      write_generator(folder / "endless", kEndlessContext, with_tools),
      write_generator(folder / "thinker", kChatContext, kThinkingTemplate),
      write_generator(folder / "base", kChatContext, ""),
      write_bert(folder / "embedder", false),
      write_bert(folder / "reranker", true)};
  return server::load_models(models, {.low_bit = "sym_int8", .device = "cpu", .threads = 1});
}

inline const std::vector<server::ServedModel>& served_models() {
  static const std::vector<server::ServedModel> kModels = load_served_models();
  return kModels;
}

inline const Model& chat_model() { return std::get<Model>(served_models()[0].engine); }
inline const Model& endless_model() { return std::get<Model>(served_models()[1].engine); }

// The limit only keeps a failure from hanging.
inline bool eventually(const std::function<bool()>& condition) {
  for (int tries = 0; tries < 60'000; ++tries) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return false;
}

inline bool holds_nothing(const Model& model) {
  const Activity now = model.activity();
  return now.running_requests + now.waiting_requests + now.used_cache_tokens == 0;
}

// `base` with the fields of `changes`, which is JSON without its braces. null takes a field out.
inline std::string with_fields(std::string_view base, std::string_view changes) {
  Json body = Json::parse(base);
  body.merge_patch(Json::parse(fmt::format("{{{}}}", changes)));
  return body.dump();
}

inline std::string chat_body(std::string_view changes = "") {
  return with_fields(R"({"model": "chat", "messages": [{"role": "user", "content": "Hi"}],
                         "max_tokens": 8, "ignore_eos": true, "temperature": 0})",
                     changes);
}

inline std::string endless_body(bool streamed) {
  return chat_body(
      fmt::format(R"("model": "endless", "max_tokens": null, "stream": {})", streamed));
}

struct Answer {
  int status = 0;
  server::Headers headers;
  std::string body;

  Json json() const { return Json::parse(body); }

  std::string header(std::string_view name) const {
    for (const auto& [key, value] : headers) {
      if (key == name) return value;
    }
    return "";
  }

  // The values of a stream of either kind, without OpenAI's [DONE].
  std::vector<Json> values() const {
    std::vector<Json> found;
    std::istringstream lines(body);
    for (std::string line; std::getline(lines, line);) {
      const std::size_t brace = line.find('{');
      if (brace != std::string::npos) found.push_back(Json::parse(line.substr(brace)));
    }
    return found;
  }
};

inline Answer read_answer(server::Exchange& exchange) {
  Answer answer{.status = exchange.head().status, .headers = exchange.head().headers};
  while (const auto piece = exchange.read()) answer.body += *piece;
  return answer;
}

inline Answer exchange_with(const server::Routes& routes, server::HttpRequest request) {
  server::Exchange exchange = routes.open(std::move(request));
  return read_answer(exchange);
}

// The sum of the lines of /metrics that start so.
inline double metric(const server::Routes& routes, std::string_view start) {
  const std::string key = "Bearer " + routes.options().api_key;
  std::istringstream lines(
      exchange_with(routes, {"GET", "/metrics", {{"Authorization", key}}}).body);
  double sum = 0;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(start)) sum += std::stod(line.substr(line.rfind(' ')));
  }
  return sum;
}

class RoutesTest : public ::testing::Test {
 protected:
  void configure(server::RouteOptions options) { routes_ = {served_models(), std::move(options)}; }

  Answer get(const std::string& path, server::Headers headers = {}) const {
    return exchange_with(routes_, {"GET", path, std::move(headers)});
  }
  Answer post(const std::string& path, const std::string& body) const {
    return exchange_with(routes_, {"POST", path, {}, body});
  }
  Answer chat(std::string_view changes = "") const {
    return post("/v1/chat/completions", chat_body(changes));
  }

  server::Routes routes_{served_models(), {}};
};

// What the engine itself writes for this conversation.
inline std::string engine_reply(std::string_view conversation, Request request = {}) {
  request.prompt = chat_model().tokenizer().chat_json(conversation).ids;
  request.max_tokens = request.max_tokens.value_or(8);
  request.sampling.temperature = request.sampling.temperature.value_or(0);
  request.ignore_eos = true;
  Stream stream = chat_model().submit(request);
  std::string text;
  while (const auto event = stream.next()) text += event->text;
  return text;
}

inline constexpr const char* kHi = R"({"messages": [{"role": "user", "content": "Hi"}]})";

// Thinking may come before a constrained reply, and a random model would never end it.
inline constexpr const char* kNoThinking = R"("logit_bias": {"260": -100})";

inline constexpr const char* kTwoTools = R"("tools": [
    {"type": "function", "function": {"name": "on", "parameters": {"type": "object",
     "properties": {"x": {"enum": [1]}}, "required": ["x"], "additionalProperties": false}}},
    {"type": "function", "function": {"name": "off", "parameters": {"type": "object",
     "properties": {}, "additionalProperties": false}}}])";

}  // namespace nybble::testing
