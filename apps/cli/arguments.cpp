// The only file that includes CLI11, which is slow to compile.
#include "arguments.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <memory>
#include <optional>
#include <set>

#include "base/text_file.h"
#include "commands.h"
#include "completions.h"
#include "console/console.h"
#include "serve.h"
#include "text_input.h"

namespace nybble::cli {
namespace {

using Action = std::function<void()>;

constexpr int kLargestInt = std::numeric_limits<int>::max();

template <typename Number>
struct Range {
  Number least;
  Number most = std::numeric_limits<Number>::max();
};

// CLI11's own conversion reads 010 as eight, -1 as a huge unsigned number and "" as zero.
template <typename Number>
Number parse_number(std::string_view option, std::string_view text, Range<Number> range) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error == std::errc() && stop == end && value >= range.least && value <= range.most) {
    return value;
  }
  const bool open_ended =
      range.most == std::numeric_limits<Number>::max() && error != std::errc::result_out_of_range;
  throw UsageError(fmt::format("{} takes a {} {}, not \"{}\"", option,
                               std::is_integral_v<Number> ? "whole number" : "number",
                               open_ended ? fmt::format("of at least {}", range.least)
                                          : fmt::format("from {} to {}", range.least, range.most),
                               text));
}

CLI::Option* add_parsed(CLI::App& command, const std::string& names, const std::string& type,
                        const std::string& help,
                        const std::function<void(const std::string&)>& store) {
  return command.add_option_function<std::string>(names, store, help)->type_name(type);
}

// `target` is a string or a path, perhaps optional.
template <typename Target>
CLI::Option* add_word(CLI::App& command, const std::string& name, const std::string& type,
                      Target& target, const std::string& help) {
  return add_parsed(command, name, type, help, [name, &target](const std::string& word) {
    if (word.empty()) throw UsageError(name + " is empty");
    target = word;
  });
}

// Text for a model to read.
CLI::Option* add_text(CLI::App& command, const std::string& names,
                      std::optional<std::string>& target, const std::string& help) {
  return add_parsed(command, names, "TEXT", help,
                    [&target](const std::string& word) { target = argument_text(word); });
}

template <typename Number, typename Target>
CLI::Option* add_number(CLI::App& command, const std::string& names, Target& target,
                        Range<Number> range, const std::string& help) {
  return add_parsed(
      command, names, std::is_integral_v<Number> ? "N" : "X", help,
      [=, &target](const std::string& text) { target = parse_number(names, text, range); });
}

CLI::Option* add_list(CLI::App& command, const std::string& name, std::vector<int>& target,
                      int least, const std::string& help) {
  return add_parsed(command, name, "N,N,...", help, [=, &target](const std::string& text) {
    target.clear();
    for (const std::string& item : CLI::detail::split(text + ",", ',')) {
      target.push_back(parse_number<int>(name, CLI::detail::trim_copy(item), {least}));
    }
  });
}

void add_repeated(CLI::App& command, const std::string& name, const std::string& type,
                  std::vector<std::string>& target, const std::string& help) {
  command.add_option(name, target, help)->type_name(type)->allow_extra_args(false);
}

// Such as 900M, 3.5GB or 4GiB.
std::size_t parse_bytes(std::string_view option, const std::string& text) {
  const std::string lower = CLI::detail::to_lower(text);
  const std::size_t digits = std::min(lower.find_first_not_of("0123456789."), lower.size());
  const std::string unit = CLI::detail::trim_copy(lower.substr(digits));
  const std::size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1;
  const std::string rest = unit.substr(power > 0 ? 1 : 0);
  double count = 0;
  const auto [stop, error] = std::from_chars(lower.data(), lower.data() + digits, count);
  const double bytes = count * std::pow(rest == "ib" ? 1024 : 1000, power);
  if (error != std::errc() || stop != lower.data() + digits || bytes < 1e6 || bytes > 1e18 ||
      !(rest.empty() || rest == "b" || (rest == "ib" && power > 0))) {
    throw UsageError(fmt::format("{} takes a size such as 900M or 3.5G, not \"{}\"", option, text));
  }
  return static_cast<std::size_t>(bytes);
}

void add_weight_options(CLI::App& command, LoadOptions& load) {
  add_word(command, "--low-bit", "TYPE", load.low_bit,
           "auto (about 4 bits), or a type such as sym_int4, q4_k, sym_int8, fp16 or f32");
  add_number<int>(command, "--group-size", load.group_size, {1}, "Weights that share a scale");
  add_word(command, "--embedding-low-bit", "TYPE", load.embedding_low_bit,
           "The token embedding's type");
  add_word(command, "--imatrix", "FILE", load.imatrix, "llama.cpp's importance matrix");
  add_word(command, "--lora", "DIR", load.lora, "Applies a PEFT LoRA adapter");
  add_word(command, "--mmproj", "FILE", load.mmproj, "A GGUF model's vision tower");
  add_repeated(command, "--keep-float", "MODULE", load.keep_float,
               "Quantize no module whose path contains this; repeatable");
  command.add_flag("--mixed-precision", load.mixed_precision, "Give the head at least 8 bits");
  add_number<int>(command, "--threads", load.threads, {1, 1024},
                  "Default: one for each usable core");
  add_parsed(command, "--max-memory", "SIZE", "Such as 3.5G; default: what is free",
             [&](const std::string& text) { load.max_memory = parse_bytes("--max-memory", text); });
}

void add_load_options(CLI::App& command, LoadOptions& load) {
  add_weight_options(command, load);
  add_word(command, "--device", "DEVICE", load.device,
           "auto, cpu, gpu or npu; see `nybble devices`");
  add_word(command, "--prefill-device", "DEVICE", load.prefill_device, "Reads the prompt");
  add_word(command, "--decode-device", "DEVICE", load.decode_device, "Writes the reply");
  add_word(command, "--vision-device", "DEVICE", load.vision_device, "Encodes images");
  add_number<int>(command, "--image-tokens", load.image_tokens, {1},
                  "The most that one image becomes");
  command.add_flag("--disk-embedding", load.disk_embedding,
                   "Leaves the token embedding in its file");
  add_number<int>(command, "--cache-tokens", load.cache_tokens, {1},
                  "Tokens for all sequences together; default: the context");
  add_word(command, "--prefer", "GOAL", load.prefer, "speed or energy: what --device auto saves");
  add_number<int>(command, "--context", load.context, {1}, "Tokens per sequence");
  add_word(command, "--kv-cache", "TYPE", load.kv_cache, "auto, f32, f16, int8, fp8 or int4");
}

void add_draft_options(CLI::App& command, LoadOptions& load) {
  add_word(command, "--draft", "MODEL", load.draft, "A small model of the family, to guess ahead");
  command.add_flag("--speculative", load.speculative, "A 4-bit copy of the model guesses ahead");
}

CLI::Option* add_chat_template(CLI::App& command, LoadOptions& load) {
  return add_word(command, "--chat-template", "FILE", load.chat_template,
                  "A Jinja template to use instead of the model's");
}

void add_json(CLI::App& command, const std::string& name, std::string& target,
              const std::string& help) {
  add_parsed(command, name, "FILE|JSON", help, [name, &target](const std::string& word) {
    const std::string trimmed = CLI::detail::trim_copy(argument_text(word));
    const bool is_json = trimmed.empty() || trimmed[0] == '{' || trimmed[0] == '[';
    target = is_json ? trimmed : read_text_file(word);
    if (target.empty()) throw UsageError(name + " is empty");
  });
}

void add_logit_bias(CLI::App& command, std::vector<TokenScore>& biases) {
  const auto store = [&biases](const std::string& text) {
    for (const std::string& item : CLI::detail::split(text + ",", ',')) {
      const std::string pair = CLI::detail::trim_copy(item);
      const std::size_t mark = pair.find('=');
      if (mark == std::string::npos) {
        throw UsageError(
            fmt::format("--logit-bias takes a list such as 15=2.5,99=-100, not \"{}\"", text));
      }
      biases.push_back({parse_number<TokenId>("--logit-bias", pair.substr(0, mark), {0}),
                        parse_number<float>("--logit-bias", pair.substr(mark + 1), {-100, 100})});
    }
  };
  add_parsed(command, "--logit-bias", "ID=X,...", "Adds X to that token's logit", store);
}

void add_sampling_options(CLI::App& command, Sampling& sampling) {
  add_number<float>(command, "--temperature", sampling.temperature, {0},
                    "0 picks the likeliest token");
  add_number<int>(command, "--top-k", sampling.top_k, {0}, "Keeps the N likeliest; 0 keeps all");
  add_number<float>(command, "--top-p", sampling.top_p, {0, 1},
                    "Keeps the likeliest that add up to X");
  add_number<float>(command, "--min-p", sampling.min_p, {0, 1},
                    "Keeps those at least X times as likely as the best");
  add_number<float>(command, "--repetition-penalty", sampling.repetition_penalty, {1e-6F},
                    "Above 1 discourages tokens seen before");
  add_number<int>(command, "--repetition-window", sampling.repetition_window, {0},
                  "The penalty looks at the latest N tokens; 0 looks at all");
  add_number<float>(command, "--presence-penalty", sampling.presence_penalty, {-2, 2},
                    "Taken from the logit of a token that the reply has had");
  add_number<float>(command, "--frequency-penalty", sampling.frequency_penalty, {-2, 2},
                    "The same, for each time that it has");
  add_number<std::uint64_t>(command, "--seed", sampling.seed, {0}, "Makes sampling repeatable");
}

void add_reply_options(CLI::App& command, ReplyArguments& arguments) {
  Request& request = arguments.request;
  add_text(command, "--system", arguments.system, "The system message");
  add_number<int>(command, "-n,--max-tokens", request.max_tokens, {0, kLargestInt},
                  "The most tokens in a reply");
  add_sampling_options(command, request.sampling);
  add_logit_bias(command, request.logit_bias);
  add_json(command, "--json-schema", request.json_schema, "The reply is JSON that fits it");
  command.add_flag("--split-reasoning", request.split_reasoning,
                   "Keeps a model's thinking out of the reply's text");
  add_repeated(command, "--stop", "TEXT", request.stop, "Ends the reply; may be repeated");
  command.get_option("--stop")->each([](const std::string& stop) {
    if (stop.empty()) throw UsageError("--stop is empty");
  });
  add_number<int>(command, "--compress-cache", request.compress_cache, {0, kLargestInt},
                  "Keeps only so many of the prompt's tokens, such as 1024 (SnapKV)");
  command.add_flag("--ignore-eos", request.ignore_eos, "Goes on past the model's stop tokens");
  add_number<int>(command, "--lookahead", request.lookahead, {0},
                  "The most tokens that a step guesses ahead; 0 guesses none");
  add_number<int>(command, "--lookup-ngram", request.lookup_ngram, {1},
                  "The most tokens that a guess from the text is matched on");
  add_draft_options(command, arguments.load);
  add_load_options(command, arguments.load);
  add_chat_template(command, arguments.load);
}

void declare_run(CLI::App& command, RunArguments& arguments) {
  auto* prompt =
      add_text(command, "-p,--prompt", arguments.prompt, "Follows any text that is piped in");
  command.add_flag("--no-stdin", arguments.no_stdin, "Leaves standard input unread");
  auto* ids = add_list(command, "--prompt-ids", arguments.prompt_ids, 0, "The prompt as token ids");
  auto* raw = command.add_flag("--raw", arguments.raw, "Uses no chat template");
  add_repeated(command, "--image", "FILE", arguments.images,
               "A JPEG, PNG, WebP, GIF or BMP file for a vision model; repeatable");
  add_reply_options(command, arguments);
  Request& request = arguments.request;
  add_number<int>(command, "--top-logprobs", request.top_logprobs, {0, 100},
                  "Gives the N likeliest tokens at each place in --json");
  add_json(command, "--tools", request.tools, "A list of functions that the model may call");
  command.add_flag("--require-tool-call", request.require_tool_call, "Makes it call one")
      ->needs("--tools");
  command
      .add_flag_callback(
          "--one-tool-call", [&request] { request.parallel_tool_calls = false; },
          "Ends the reply after its first call")
      ->needs("--tools");
  ids->excludes(prompt);
  for (const char* chat_only : {"--system", "--chat-template"}) {
    command.get_option(chat_only)->excludes(ids)->excludes(raw);
  }
}

void declare_chat(CLI::App& command, ChatArguments& arguments) {
  add_reply_options(command, arguments);
  add_word(command, "--resume", "FILE", arguments.resume, "Goes on with a saved chat")
      ->excludes("--system");
  add_word(command, "--save", "FILE", arguments.save, "Saves each turn, and the cache at the end");
}

void declare_convert(CLI::App& command, ConvertArguments& arguments) {
  add_word(command, "OUT", "", arguments.folder, "The folder to write")->required();
  add_weight_options(command, arguments.load);
  add_parsed(command, "--calibrate", "[FILE]",
             "Quantizes by the model's activations on this or piped text, or on its own",
             [&](const std::string& file) {
               arguments.load.calibrate = true;
               arguments.calibration_file = file;
             })
      ->expected(0, 1);
  command.add_flag("--no-stdin", arguments.no_stdin, "--calibrate leaves standard input unread");
  command.add_flag("--skip-divergence", arguments.load.skip_divergence,
                   "Does not measure what quantizing cost");
  add_chat_template(command, arguments.load);
}

void declare_info(CLI::App& command, ModelArguments& arguments) {
  add_load_options(command, arguments.load);
  add_draft_options(command, arguments.load);
}

void declare_tokenize(CLI::App& command, TokenizeArguments& arguments) {
  auto* chat = command.add_flag("--chat", arguments.chat,
                                R"(The input is {"messages": [...], "tools": [...]})");
  command.add_flag("--no-special", arguments.no_special, "Adds no token such as BOS")
      ->excludes(chat);
  add_chat_template(command, arguments.load)->needs(chat);
}

void declare_embed(CLI::App& command, EncodeArguments& arguments) {
  CLI::Option* cut = command.add_flag_callback(
      "--truncate", [&] { arguments.encode.truncate = true; },
      "Cuts a text that is longer than the context; default: reads it in windows");
  command
      .add_flag_callback(
          "--no-truncate", [&] { arguments.encode.truncate = false; }, "Refuses such a text")
      ->excludes(cut);
  add_text(command, "--prefix", arguments.encode.prefix,
           "Goes before each text, or before the query");
  add_weight_options(command, arguments.load);
  add_word(command, "--device", "DEVICE", arguments.load.device, "auto, cpu, gpu or npu");
  add_number<int>(command, "--context", arguments.load.context, {1}, "Tokens per text");
}

void declare_rerank(CLI::App& command, EncodeArguments& arguments) {
  add_text(command, "--query", arguments.query, "What each line is scored against")
      ->required()
      ->each([](const std::string& query) {
        if (query.empty()) throw UsageError("--query is empty");
      });
  declare_embed(command, arguments);
}

void declare_perplexity(CLI::App& command, PerplexityArguments& arguments) {
  add_word(command, "--text", "FILE", arguments.text, "The text to predict")->required();
  add_word(command, "--against", "MODEL", arguments.against,
           "Also gives the KL divergence from this model in f32");
  add_load_options(command, arguments.load);
}

void declare_devices(CLI::App& command, DevicesArguments& arguments) {
  auto* check = add_word(command, "--check", "MODEL", arguments.check,
                         "Checks and times this model on each device, for --device auto");
  add_load_options(command, arguments.load);
  for (CLI::Option* option : command.get_options()) {
    if (option != check && option != command.get_help_ptr()) option->needs(check);
  }
}

void add_placements(CLI::App& command, BenchArguments& arguments) {
  const auto store = [&](const std::string& text) {
    for (const std::string& item : CLI::detail::split(text + ",", ',')) {
      const auto devices = CLI::detail::split(CLI::detail::trim_copy(item) + ":", ':');
      if (devices.size() > 2 || devices.front().empty() || devices.back().empty()) {
        throw UsageError(fmt::format(
            "--placements takes a list such as cpu,npu:cpu (PREFILL:DECODE), not \"{}\"", text));
      }
      arguments.placements.emplace_back(devices.front(), devices.back());
    }
  };
  add_parsed(command, "--placements", "LIST", "Such as cpu,npu:cpu; a pair is PREFILL:DECODE",
             store)
      ->excludes("--device", "--prefill-device", "--decode-device");
}

void declare_bench(CLI::App& command, BenchArguments& arguments) {
  auto* models =
      command.add_option("MODEL", arguments.models, "Folders, GGUF files or Hugging Face ids")
          ->type_name("");
  add_list(command, "--prompt-tokens", arguments.prompt_tokens, 1, "Default: 512");
  add_list(command, "--context-lengths", arguments.context_lengths, 2, "Prompt plus output tokens")
      ->excludes("--prompt-tokens");
  add_number<int>(command, "--output-tokens", arguments.output_tokens, {1}, "Default: 32");
  add_number<int>(command, "--trials", arguments.trials, {1}, "Default: 3");
  add_number<int>(command, "--sequences", arguments.sequences, {1}, "Run together; default: 1");
  command.add_flag("--profile", arguments.profile, "Also gives the time in each op");
  command.add_flag("--no-limits", arguments.no_limits,
                   "Does not measure the machine's bandwidth and integer rate");
  const auto first_load_option = std::ssize(command.get_options());
  add_load_options(command, arguments.load);
  std::vector<CLI::Option*> load_options = command.get_options();
  load_options.erase(load_options.begin(), load_options.begin() + first_load_option);
  add_placements(command, arguments);
  auto* baseline =
      command
          .add_flag("--baseline", arguments.baseline,
                    "Runs OpenVINO's own NPUW_LLM pipeline; each MODEL is an OpenVINO IR folder")
          ->excludes("--sequences", "--profile");
  // The baseline runs its folder as it is, so only its devices can be chosen.
  const std::set<std::string> devices = {"--device", "--prefill-device", "--decode-device"};
  for (CLI::Option* option : load_options) {
    if (!devices.contains(option->get_name())) baseline->excludes(option);
  }
  // With only --records, they would all be ignored.
  for (CLI::Option* option : command.get_options()) {
    if (option != models && option != command.get_help_ptr()) option->needs(models);
  }

  add_repeated(command, "--records", "FILE", arguments.records,
               "Adds what an earlier --json printed; may be repeated, and needs no MODEL");
  add_word(command, "--report", "FILE.html", arguments.report, "Writes a page of charts");
  add_parsed(command, "--csv", "[FILE]", "Writes a row for each trial; prints them if no FILE",
             [&](const std::string& file) {
               arguments.csv = file;
               arguments.print_csv = file.empty();
             })
      ->expected(0, 1);
}

void declare_serve(CLI::App& command, ServeArguments& arguments) {
  server::ListenOptions& listen = arguments.listen;
  server::RouteOptions& routes = arguments.routes;
  command.add_option("MODEL", arguments.models, "Chat, vision or encoder models; or NAME=MODEL")
      ->type_name("")
      ->required();
  add_word(command, "--host", "ADDRESS", listen.host, "Default: 127.0.0.1, for this machine only");
  add_number<int>(command, "--port", listen.port, {0, 65535}, "Default: 8000; 0 takes a free one");
  add_word(command, "--api-key", "KEY", routes.api_key,
           "Default: NYBBLE_API_KEY, or a new one if other machines can connect");
  command.add_flag("--no-api-key", arguments.no_api_key, "Lets other machines in without a key")
      ->excludes("--api-key");
  add_repeated(command, "--allow-host", "NAME", routes.allowed_hosts,
               "A name that clients may reach the server by; repeatable");
  add_repeated(command, "--allow-origin", "ORIGIN", routes.allowed_origins,
               "A web page that may call the server; repeatable");
  add_number<int>(command, "--max-requests", routes.max_requests, {1, 1024},
                  "Running or waiting; default: 64");
  add_number<int>(command, "--max-connections", listen.max_connections, {1, 65536}, "Default: 256");
  add_parsed(command, "--max-body", "SIZE", "Default: 32MiB", [&](const std::string& text) {
    routes.max_body_bytes = parse_bytes("--max-body", text);
  });
  add_parsed(command, "--max-request-memory", "SIZE", "For all requests together; default: 512MiB",
             [&](const std::string& text) {
               routes.max_request_memory = parse_bytes("--max-request-memory", text);
             });
  add_number<double>(command, "--drain-seconds", listen.drain_seconds, {0, 86400},
                     "For replies to finish after SIGTERM; default: 30");
  command.add_flag("--drop-old-turns", routes.drop_old_turns,
                   "Shortens a chat that outgrows the context");
  command.add_flag("--truncate-texts", routes.truncate_texts,
                   "Cuts a text that is too long to embed or rerank");
  command.add_flag("--quiet", arguments.quiet, "Logs no requests");
  add_sampling_options(command, routes.sampling);
  add_draft_options(command, arguments.load);
  add_load_options(command, arguments.load);
  add_chat_template(command, arguments.load);
  command.get_option("--cache-tokens")
      ->description("Tokens for all of a model's sequences; default: room for 8 clients");
}

// As in `--image /dev/stdin`. Those bytes are then no text for the model.
bool names_input_as_file(const CLI::App& command) {
  const auto is_input = [](const std::string& file) {
    return file == "/dev/stdin" || file == "/dev/fd/0" || file == "/proc/self/fd/0";
  };
  return std::ranges::any_of(command.get_options(), [&](const CLI::Option* option) {
    return option->get_type_name().starts_with("FILE") &&
           std::ranges::any_of(option->results(), is_input);
  });
}

template <typename Arguments>
void leave_input_unread([[maybe_unused]] Arguments& arguments) {
  if constexpr (requires { arguments.no_stdin; }) arguments.no_stdin = true;
}

template <typename Arguments>
void add_command(CLI::App& app, Action& chosen, const std::string& name, const std::string& help,
                 void (*declare)(CLI::App&, Arguments&), void (*execute)(const Arguments&)) {
  CLI::App& command = *app.add_subcommand(name, help);
  const auto arguments = std::make_shared<Arguments>();
  if constexpr (std::is_base_of_v<ModelArguments, Arguments>) {
    add_word(command, "MODEL", "", arguments->model, "A folder, a GGUF file or a Hugging Face id")
        ->required();
  }
  declare(command, *arguments);
  command.add_flag("--json", arguments->json, "Prints one JSON value");
  command.callback([=, &chosen, &command] {
    if (names_input_as_file(command)) leave_input_unread(*arguments);
    chosen = [=] { execute(*arguments); };
  });
}

std::vector<CommandOutline> outline_commands(const CLI::App& app) {
  std::vector<CommandOutline> commands;
  for (const CLI::App* command : app.get_subcommands(nullptr)) {
    CommandOutline outline{.name = command->get_name(), .help = command->get_description()};
    for (const CLI::Option* option : command->get_options()) {
      if (!option->nonpositional()) continue;
      outline.options.push_back(
          {.names = CLI::detail::split(option->get_name(false, true), ','),
           .value = option->get_items_expected_max() == 0 ? "" : option->get_type_name(),
           .help = option->get_description()});
    }
    commands.push_back(std::move(outline));
  }
  return commands;
}

void add_completions_command(CLI::App& app, Action& chosen) {
  CLI::App& command = *app.add_subcommand("completions", "Prints a shell's script for the Tab key");
  add_parsed(command, "SHELL", "", "bash, zsh, fish or powershell", [&](const std::string& shell) {
    chosen = [script = completion_script(shell, outline_commands(app))] { print(script); };
  })->required();
}

std::string command_names(CLI::App& app) {
  std::string names;
  for (const CLI::App* command : app.get_subcommands(nullptr)) {
    names += (names.empty() ? "" : ", ") + command->get_name();
  }
  return names;
}

// As CLI11 wants them. It would give `--name=` the next word for its value, so that is split in
// two.
std::vector<std::string> reversed_words(int count, const char* const* words) {
  std::vector<std::string> split;
  for (int i = 1; i < count; ++i) {
    const std::string word = words[i];
    const bool empty_value = word.starts_with("--") && word.find('=') == word.size() - 1;
    split.push_back(empty_value ? word.substr(0, word.size() - 1) : word);
    if (empty_value) split.emplace_back();
  }
  std::ranges::reverse(split);
  return split;
}

// An option whose value may be left out takes the next word, even one that was meant as MODEL.
std::string explain_missing_word(const CLI::App& command) {
  for (const CLI::Option* option : command.get_options()) {
    const bool value_is_optional =
        option->get_expected_min() == 0 && option->get_items_expected_max() > 0;
    if (!value_is_optional || option->count() == 0 || option->results().front().empty()) continue;
    return fmt::format(" ({0} took \"{1}\" as its file; if it is to have none, put {0} last)",
                       option->get_name(), option->results().front());
  }
  return "";
}

}  // namespace

Action parse_arguments(int count, const char* const* words) {
  CLI::App app("Runs language models in 4 to 8 bits.", "nybble");
  app.set_version_flag("--version", "nybble " NYBBLE_VERSION);
  app.require_subcommand(1);
  app.allow_windows_style_options(false);  // or "/models/x" would be an option there
  app.get_formatter()->column_width(32);
  Action chosen;
  add_command(app, chosen, "run", "Answers one prompt", declare_run, run);
  add_command(app, chosen, "chat", "Holds a conversation", declare_chat, chat);
  add_command(app, chosen, "serve", "Serves the OpenAI and Ollama APIs", declare_serve, serve);
  add_command(app, chosen, "convert", "Saves the low-bit model", declare_convert, convert);
  add_command(app, chosen, "info", "Describes a model and its memory", declare_info, info);
  add_command(app, chosen, "tokenize", "Turns standard input into token ids", declare_tokenize,
              tokenize);
  add_command(app, chosen, "embed", "Turns each line of standard input into a vector",
              declare_embed, encode);
  add_command(app, chosen, "rerank", "Scores each line of standard input against a query",
              declare_rerank, encode);
  add_command(app, chosen, "perplexity", "Measures how well a model predicts a text",
              declare_perplexity, perplexity);
  add_command(app, chosen, "devices", "Lists the devices, or checks a model on them",
              declare_devices, list_devices);
  add_command(app, chosen, "bench", "Measures speed", declare_bench, bench);
  add_completions_command(app, chosen);

  const auto help_hint = [&] {
    const auto parsed = app.get_subcommands();
    return fmt::format("see `nybble {}--help`", parsed.empty() ? "" : parsed[0]->get_name() + " ");
  };
  try {
    app.parse(reversed_words(count, words));
  } catch (const CLI::CallForHelp&) {
    return [text = app.help()] { print(text); };
  } catch (const CLI::CallForVersion&) {
    return [text = app.version() + "\n"] { print(text); };
  } catch (const CLI::ParseError& error) {
    if (!app.get_subcommands().empty()) {
      const bool lacks_word = dynamic_cast<const CLI::RequiredError*>(&error) != nullptr;
      throw UsageError(fmt::format(
          "{}{}; {}", error.what(),
          lacks_word ? explain_missing_word(*app.get_subcommands()[0]) : "", help_hint()));
    }
    throw UsageError(fmt::format(
        "{}; the commands are {}; {}",
        count > 1 ? fmt::format("\"{}\" is not a command", words[1]) : "no command was given",
        command_names(app), help_hint()));
  }
  return chosen;
}

}  // namespace nybble::cli
