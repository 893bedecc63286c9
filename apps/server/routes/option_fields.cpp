// Reads a request's options by walking their table.
#include <algorithm>
#include <charconv>
#include <random>

#include "base/error.h"
#include "base/overloaded.h"
#include "options/option.h"
#include "server/routes/foreign_fields.h"
#include "server/routes/reply_options.h"

namespace nybble::server {
namespace {

constexpr std::size_t kMaxListed = 64;
constexpr std::size_t kMaxTextBytes = 1024;  // as vLLM's, for its cache_salt
constexpr int kUsualRepeatWindow = 64;       // of Ollama and llama.cpp

// A field of another server's API, if its name or its range is not the option's.
struct Spelling {
  std::string_view field;
  std::string_view option;
  std::optional<Bounds> range;
};

// Of two that a request gives, the later one counts.
constexpr Spelling kSpellings[] = {
    {"max_new_tokens", "max_tokens"},
    {"max_output_tokens", "max_tokens"},
    {"max_tokens", "max_tokens"},
    {"max_completion_tokens", "max_tokens"},
    {"temperature", "temperature", Bounds{0, 2}},
    {"top_k", "top_k", Bounds{-1}},
    {"repeat_penalty", "repetition_penalty", Bounds{0.01, 10}},
    {"repetition_penalty", "repetition_penalty", Bounds{0.01, 10}},
    {"random_seed", "seed"},
    {"seed", "seed"},
    {"cache_prompt", "reuse_prefix"},
    {"cache_salt", "cache_scope"},
};

std::vector<TokenScore> read_scores(const Fields& fields, std::string_view name, Bounds range,
                                    int vocabulary) {
  std::vector<TokenScore> scores;
  const Fields object = fields.object(name);
  for (const auto& item : object.json().items()) {
    const std::string& key = item.key();
    TokenId token = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end || token < 0 || token >= vocabulary) {
      throw Refusal(400,
                    fmt::format("{} has the key {}; this model's token ids are 0 to {}", name,
                                excerpt(key), vocabulary - 1),
                    std::string(name), "invalid_value");
    }
    if (const auto score = object.number(key, range.least, range.most))
      scores.push_back({token, *score});
  }
  return scores;
}

void read_field(const Fields& fields, std::string_view name, const Option& option, Bounds range,
                int vocabulary) {
  const Json* given = fields.find(name);
  if (given == nullptr) return;
  const auto whole = [&] {
    const double most = std::min<double>(range.most, std::numeric_limits<int>::max());
    return *fields.whole(name, static_cast<int>(range.least), static_cast<int>(most));
  };
  const auto check_size = [&](const std::string& text, std::string_view what) {
    if (text.size() <= kMaxTextBytes) return;
    fields.reject(name, fmt::format("{} of at most {} bytes", what, kMaxTextBytes));
  };
  const Overloaded store{
      [&](bool* on) { *on = *fields.flag(name); },
      [&](int* number) { *number = whole(); },
      [&](std::optional<int>* number) { *number = whole(); },
      [&](std::optional<float>* number) { *number = fields.number(name, range.least, range.most); },
      [&](std::optional<std::uint64_t>* number) { *number = fields.bits(name); },
      [&](std::string* text) { check_size(*text = fields.required_text(name), "a string"); },
      [&](std::vector<std::string>* texts) {
        *texts = fields.texts(name, kMaxListed);
        std::erase(*texts, "");  // a client's empty text box
        for (const std::string& text : *texts) check_size(text, "strings");
      },
      [&](std::vector<TokenId>* ids) {
        if (!is_token_list(*given, vocabulary) || given->size() > kMaxListed) {
          fields.reject(name, fmt::format("a list of at most {} token ids from 0 to {}", kMaxListed,
                                          vocabulary - 1));
        }
        *ids = given->get<std::vector<TokenId>>();
      },
      [&](std::vector<TokenScore>* scores) {
        if (*given != Json::array()) *scores = read_scores(fields, name, range, vocabulary);
      },
      [&](auto*) { fields.refuse(name, "a client may not name a file or claim memory"); }};
  std::visit(store, option.member);
}

void refuse_load_options(const Fields& fields) {
  LoadOptions options;
  for (const Option& option : options_of(options)) {
    if (option.name == "context") continue;  // Ollama has another field of this name
    fields.refuse_unless(option.name, false, "it is set when the server starts");
  }
}

// The values that mean something else on other servers.
void translate_values(const Fields& fields, const Sampling& defaults, Sampling& sampling) {
  if (fields.flag("do_sample") == false) sampling.temperature = 0.0F;
  if (sampling.top_k == -1) sampling.top_k = 0;  // vLLM's word for all
  // Ollama and llama.cpp say -1 for any. An unset seed would take the server's own.
  if (sampling.seed == ~std::uint64_t{0}) sampling.seed = std::random_device()();
  // The servers that use this name have a window, unless they are told otherwise.
  if (fields.find("repeat_penalty") && !sampling.repetition_window && !defaults.repetition_window) {
    sampling.repetition_window = kUsualRepeatWindow;
  }
  // Here -1 is the whole text, and 0 is none of it.
  if (const auto window = fields.whole("repeat_last_n", -1)) {
    sampling.repetition_window = std::max(*window, 0);
    if (*window == 0) sampling.repetition_penalty = 1.0F;
  }
}

// Reads each option that the table lets a client set, under its own name and those of other
// servers, and refuses any other option by name. Leaves in `request` what `fields` do not give.
void read_option_fields(const Fields& fields, int vocabulary, const Sampling& defaults,
                        Request& request) {
  refuse_load_options(fields);
  for (const char* name : {"n_predict", "num_predict"}) {
    // -1 is no limit, and -2 the context's.
    if (const int most = fields.whole(name, -2).value_or(-1); most >= 0) request.max_tokens = most;
  }
  for (const Option& option : options_of(request)) {
    if (option.has(trait::kHttpRoute)) continue;
    if (!option.has(trait::kHttp)) {
      fields.refuse_unless(option.name, false, "the server decides it");
      continue;
    }
    if (std::ranges::count(kSpellings, option.name, &Spelling::field) == 0) {
      read_field(fields, option.name, option, option.range, vocabulary);
    }
    for (const auto& [field, name, range] : kSpellings) {
      if (name == option.name)
        read_field(fields, field, option, range.value_or(option.range), vocabulary);
    }
  }
  translate_values(fields, defaults, request.sampling);
}

}  // namespace

Request read_reply_options(const Fields& body, const Offer& offer, const Sampling& defaults) {
  Request request;
  for (const Fields& fields : {body, body.object("options")}) {
    refuse_foreign_reply_fields(fields);
    read_option_fields(fields, offer.info().vocabulary, defaults, request);
  }
  return request;
}

}  // namespace nybble::server
