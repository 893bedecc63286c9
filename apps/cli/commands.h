#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "bench/bench.h"
#include "nybble/encoder.h"
#include "nybble/model.h"
#include "server/http/http_server.h"

// Each command is a function of its arguments, in the file of its name. It throws if it fails.
namespace nybble::cli {

struct ModelArguments {
  std::string model;
  LoadOptions load;
  bool json = false;
};

struct ReplyArguments : ModelArguments {
  Request request;  // all but the prompt
  std::optional<std::string> system;
};

struct RunArguments : ReplyArguments {
  std::optional<std::string> prompt;  // follows any text on standard input
  std::vector<TokenId> prompt_ids;
  std::vector<std::string> images;
  bool raw = false;
  bool no_stdin = false;
};

struct ChatArguments : ReplyArguments {
  std::filesystem::path resume;
  std::filesystem::path save;
};

struct ServeArguments {
  std::vector<std::string> models;
  LoadOptions load;
  server::RouteOptions routes;
  server::ListenOptions listen;
  bool no_api_key = false;  // serves other machines with no key, where one would be made
  bool quiet = false;
  bool json = false;
};

struct ConvertArguments : ModelArguments {
  std::filesystem::path folder;
  std::filesystem::path calibration_file;
  bool no_stdin = false;
};

struct TokenizeArguments : ModelArguments {
  bool chat = false;
  bool no_special = false;
};

struct EncodeArguments : ModelArguments {
  EncodeOptions encode;
  std::optional<std::string> query;  // set for `rerank`
};

struct PerplexityArguments : ModelArguments {
  std::filesystem::path text;
  std::optional<std::string> against;
};

struct DevicesArguments {
  std::optional<std::string> check;  // a model
  LoadOptions load;
  bool json = false;
};

void run(const RunArguments& arguments);
void chat(const ChatArguments& arguments);
void serve(const ServeArguments& arguments);  // returns once a signal has stopped the server
void convert(const ConvertArguments& arguments);
void info(const ModelArguments& arguments);
void tokenize(const TokenizeArguments& arguments);
void encode(const EncodeArguments& arguments);
void perplexity(const PerplexityArguments& arguments);
void list_devices(const DevicesArguments& arguments);

}  // namespace nybble::cli
