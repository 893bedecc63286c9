// The only file that includes CLI11, which is slow to compile.
#include "arguments.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <memory>
#include <optional>

#include "base/overloaded.h"
#include "base/text_file.h"
#include "commands.h"
#include "completions.h"
#include "console/console.h"
#include "options/from_text.h"
#include "text_input.h"

namespace nybble::cli {
namespace {

using Action = std::function<void()>;

// A value that `parse` refuses is wrong usage.
template <typename Parse>
auto as_usage(const Parse& parse) try {
  return parse();
} catch (const Error& error) {
  throw UsageError(error.what());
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

template <typename Number>
CLI::Option* add_number(CLI::App& command, const std::string& name, Number& target, Bounds range,
                        const std::string& help) {
  return add_parsed(command, name, std::is_integral_v<Number> ? "N" : "X", help,
                    [=, &target](const std::string& text) {
                      target = as_usage([&] { return parse_number<Number>(name, text, range); });
                    });
}

CLI::Option* add_list(CLI::App& command, const std::string& name, std::vector<int>& target,
                      Bounds range, const std::string& help) {
  return add_parsed(command, name, "N,N,...", help, [=, &target](const std::string& text) {
    target = as_usage([&] { return parse_numbers(name, text, range); });
  });
}

void add_size(CLI::App& command, const std::string& name, std::size_t& target,
              const std::string& help) {
  add_parsed(command, name, "SIZE", help, [name, &target](const std::string& text) {
    target = as_usage([&] { return parse_bytes(name, text); });
  });
}

void add_repeated(CLI::App& command, const std::string& name, const std::string& type,
                  std::vector<std::string>& target, const std::string& help) {
  command.add_option(name, target, help)->type_name(type)->allow_extra_args(false);
}

// The word for an option's value in --help.
std::string value_word(const Option& option) {
  if (!option.word.empty()) return std::string(option.word);
  return std::visit(Overloaded{[](std::size_t*) -> std::string { return "SIZE"; },
                               [](std::optional<float>*) -> std::string { return "X"; },
                               [](std::vector<TokenId>*) -> std::string { return "N,N,..."; },
                               [](std::vector<TokenScore>*) -> std::string { return "ID=X,..."; },
                               [](auto*) -> std::string { return "N"; }},
                    option.member);
}

std::string json_or_file(const std::string& word) {
  const std::string trimmed = CLI::detail::trim_copy(argument_text(word));
  const bool is_json = trimmed.empty() || trimmed[0] == '{' || trimmed[0] == '[';
  return is_json ? trimmed : read_text_file(word);
}

void add_table_flag(CLI::App& command, const Option& option) {
  const std::string names = option.flag_names();
  std::string help(option.help);
  if (!option.choices.empty()) help += ": " + option.allowed();
  const auto store = [option, names](const std::string& word) {
    const std::string text = option.word == "FILE|JSON" ? json_or_file(word) : word;
    as_usage([&] { set_from_text(option, names, text); });
  };
  if (const auto* on = std::get_if<bool*>(&option.member)) {
    // CLI11 gives false for --flag=false.
    const auto turn = [on = *on, usual = **on](std::int64_t count) { *on = (count > 0) != usual; };
    command.add_flag_function(names, turn, help);
  } else if (std::holds_alternative<std::vector<std::string>*>(option.member)) {
    const auto store_each = [store](const std::vector<std::string>& words) {
      std::ranges::for_each(words, store);
    };
    command.add_option_function<std::vector<std::string>>(names, store_each, help + "; repeatable")
        ->type_name(value_word(option))
        ->allow_extra_args(false);
  } else {
    add_parsed(command, names, value_word(option), help, store);
  }
}

// A flag for each row of the table of `options` that has the trait `wanted`, but not `unwanted`.
template <typename Options>
void add_table(CLI::App& command, Options& options, Traits wanted, Traits unwanted = 0) {
  for (const Option& option : options_of(options)) {
    if (option.has(wanted) && !option.has(unwanted | trait::kOwnFlag))
      add_table_flag(command, option);
  }
}

void add_reply_options(CLI::App& command, ReplyArguments& arguments, Traits wanted) {
  add_text(command, "--system", arguments.system, "The system message");
  add_table(command, arguments.request, wanted);
  add_table(command, arguments.load, wanted);
}

void declare_run(CLI::App& command, RunArguments& arguments) {
  auto* prompt =
      add_text(command, "-p,--prompt", arguments.prompt, "Follows any text that is piped in");
  command.add_flag("--no-stdin", arguments.no_stdin, "Leaves standard input unread");
  auto* ids =
      add_list(command, "--prompt-ids", arguments.prompt_ids, {0}, "The prompt as token ids");
  auto* raw = command.add_flag("--raw", arguments.raw, "Uses no chat template");
  add_repeated(command, "--image", "FILE", arguments.images,
               "A JPEG, PNG, WebP, GIF or BMP file for a vision model; repeatable");
  add_reply_options(command, arguments, trait::kRun);
  command.get_option("--require-tool-call")->needs("--tools");
  command.get_option("--one-tool-call")->needs("--tools");
  ids->excludes(prompt);
  for (const char* chat_only : {"--system", "--chat-template"}) {
    command.get_option(chat_only)->excludes(ids)->excludes(raw);
  }
}

void declare_chat(CLI::App& command, ChatArguments& arguments) {
  add_reply_options(command, arguments, trait::kChat);
  add_word(command, "--resume", "FILE", arguments.resume, "Goes on with a saved chat")
      ->excludes("--system");
  add_word(command, "--save", "FILE", arguments.save, "Saves each turn, and the cache at the end");
}

void declare_convert(CLI::App& command, ConvertArguments& arguments) {
  add_word(command, "OUT", "", arguments.folder, "The folder to write")->required();
  add_table(command, arguments.load, trait::kConvert);
  add_parsed(command, "--calibrate", "[FILE]",
             "Quantizes by the model's activations on this or piped text, or on its own",
             [&](const std::string& file) {
               arguments.load.calibrate = true;
               arguments.calibration_file = file;
             })
      ->expected(0, 1);
  command.add_flag("--no-stdin", arguments.no_stdin, "--calibrate leaves standard input unread");
}

void declare_info(CLI::App& command, ModelArguments& arguments) {
  add_table(command, arguments.load, trait::kInfo);
}

void declare_tokenize(CLI::App& command, TokenizeArguments& arguments) {
  auto* chat = command.add_flag("--chat", arguments.chat,
                                R"(The input is {"messages": [...], "tools": [...]})");
  command.add_flag("--no-special", arguments.no_special, "Adds no token such as BOS")
      ->excludes(chat);
  add_table(command, arguments.load, trait::kTokenize);
  command.get_option("--chat-template")->needs(chat);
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
  add_table(command, arguments.load, trait::kRun, trait::kDecoder);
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
  add_table(command, arguments.load, trait::kMeasure);
}

void declare_devices(CLI::App& command, DevicesArguments& arguments) {
  auto* check = add_word(command, "--check", "MODEL", arguments.check,
                         "Checks and times this model on each device, for --device auto");
  add_table(command, arguments.load, trait::kMeasure);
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
  add_list(command, "--prompt-tokens", arguments.prompt_tokens, {1}, "Default: 512");
  add_list(command, "--context-lengths", arguments.context_lengths, {2},
           "Prompt plus output tokens")
      ->excludes("--prompt-tokens");
  add_number(command, "--output-tokens", arguments.output_tokens, {1}, "Default: 32");
  add_number(command, "--trials", arguments.trials, {1}, "Default: 3");
  add_number(command, "--sequences", arguments.sequences, {1}, "Run together; default: 1");
  command.add_flag("--profile", arguments.profile, "Also gives the time in each op");
  command.add_flag("--no-limits", arguments.no_limits,
                   "Does not measure the machine's bandwidth and integer rate");
  add_table(command, arguments.load, trait::kMeasure);
  add_placements(command, arguments);
  auto* baseline =
      command
          .add_flag("--baseline", arguments.baseline,
                    "Runs OpenVINO's own NPUW_LLM pipeline; each MODEL is an OpenVINO IR folder")
          ->excludes("--sequences", "--profile");
  // The baseline runs its folder as it is, so only its devices can be chosen.
  for (const Option& option : options_of(arguments.load)) {
    const bool is_device = option.name == "device" || option.name == "prefill_device" ||
                           option.name == "decode_device";
    if (option.has(trait::kMeasure) && !is_device) baseline->excludes(option.flag_names());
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
  add_number(command, "--port", listen.port, {0, 65535}, "Default: 8000; 0 takes a free one");
  add_word(command, "--api-key", "KEY", routes.api_key,
           "Default: NYBBLE_API_KEY, or a new one if other machines can connect");
  command.add_flag("--no-api-key", arguments.no_api_key, "Lets other machines in without a key")
      ->excludes("--api-key");
  add_repeated(command, "--allow-host", "NAME", routes.allowed_hosts,
               "A name that clients may reach the server by; repeatable");
  add_repeated(command, "--allow-origin", "ORIGIN", routes.allowed_origins,
               "A web page that may call the server; repeatable");
  add_number(command, "--max-requests", routes.max_requests, {1, 1024},
             "Running or waiting; default: 64");
  add_number(command, "--max-connections", listen.max_connections, {1, 65536}, "Default: 256");
  add_size(command, "--max-body", routes.max_body_bytes, "Default: 32MiB");
  add_size(command, "--max-request-memory", routes.max_request_memory,
           "For all requests together; default: 512MiB");
  add_number(command, "--drain-seconds", listen.drain_seconds, {0, 86400},
             "For replies to finish after SIGTERM; default: 30");
  command.add_flag("--drop-old-turns", routes.drop_old_turns,
                   "Shortens a chat that outgrows the context");
  command.add_flag("--truncate-texts", routes.truncate_texts,
                   "Cuts a text that is too long to embed or rerank");
  command.add_flag("--quiet", arguments.quiet, "Logs no requests");
  add_table(command, routes.sampling, trait::kServe);
  add_table(command, arguments.load, trait::kServe);
  command.get_option("--cache-tokens")
      ->description("Tokens for all of a model's sequences; default: room for 8 clients");
}

// True for `--image /dev/stdin` and the like. Standard input then holds no text for the model.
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
  command.callback([&, arguments, execute] {
    if constexpr (requires(Arguments given) { given.no_stdin; }) {
      if (names_input_as_file(command)) arguments->no_stdin = true;
    }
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

// CLI11 wants the words in reverse order. It would give `--name=` the next word for its value, so
// such a word is split in two.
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

// `first_word` is null if the command line has none.
std::string explain_wrong_usage(const CLI::App& app, const CLI::ParseError& error,
                                const char* first_word) {
  if (!app.get_subcommands().empty()) {
    const CLI::App& command = *app.get_subcommands().front();
    const bool lacks_word = dynamic_cast<const CLI::RequiredError*>(&error) != nullptr;
    return fmt::format("{}{}; see `nybble {} --help`", error.what(),
                       lacks_word ? explain_missing_word(command) : "", command.get_name());
  }
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands(nullptr)) names.push_back(command->get_name());
  return fmt::format("{}; the commands are {}; see `nybble --help`",
                     first_word != nullptr ? fmt::format("\"{}\" is not a command", first_word)
                                           : "no command was given",
                     fmt::join(names, ", "));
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

  try {
    app.parse(reversed_words(count, words));
  } catch (const CLI::CallForHelp&) {
    return [text = app.help()] { print(text); };
  } catch (const CLI::CallForVersion&) {
    return [text = app.version() + "\n"] { print(text); };
  } catch (const CLI::ParseError& error) {
    throw UsageError(explain_wrong_usage(app, error, count > 1 ? words[1] : nullptr));
  }
  return chosen;
}

}  // namespace nybble::cli
