#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "nybble/encoder.h"
#include "nybble/model.h"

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

struct BenchArguments {
  std::vector<std::string> models;
  LoadOptions load;
  std::vector<std::pair<std::string, std::string>> placements;  // prefill and decode devices
  std::vector<int> prompt_tokens{512};
  std::vector<int> context_lengths;  // if any, they decide the prompts' lengths
  int output_tokens = 32;
  int trials = 3;
  int sequences = 1;
  bool profile = false;
  bool no_limits = false;
  bool baseline = false;
  std::vector<std::string> records;  // files
  std::filesystem::path report;
  std::filesystem::path csv;
  bool print_csv = false;
  bool json = false;
};

struct DevicesArguments {
  std::optional<std::string> check;  // a model
  LoadOptions load;
  bool json = false;
};

void run(const RunArguments& arguments);
void chat(const ChatArguments& arguments);
void convert(const ConvertArguments& arguments);
void info(const ModelArguments& arguments);
void tokenize(const TokenizeArguments& arguments);
void encode(const EncodeArguments& arguments);
void perplexity(const PerplexityArguments& arguments);
void list_devices(const DevicesArguments& arguments);
void bench(const BenchArguments& arguments);

}  // namespace nybble::cli
