#include <fmt/core.h>

#include <utility>

#include "base/user_folders.h"
#include "commands.h"
#include "console/console.h"
#include "console/json_value.h"
#include "console/loading.h"

namespace nybble::cli {
namespace {

server::RouteOptions route_options(const ServeArguments& arguments) {
  server::RouteOptions options = arguments.routes;
  // Other users of the machine can read a command line.
  if (options.api_key.empty() && !arguments.no_api_key) {
    options.api_key = environment_value("NYBBLE_API_KEY").value_or("");
  }
  if (const std::string& host = arguments.listen.host; host.find(':') == std::string::npos) {
    options.allowed_hosts.push_back(host);
  }
  if (!arguments.quiet) options.on_log = note;
  server::check_route_options(options);
  return options;
}

std::vector<server::ServedModel> load_served(const ServeArguments& arguments) {
  ProgressBar bar;
  auto models = server::load_models(arguments.models, reporting(arguments.load, bar));
  for (const server::ServedModel& served : models) {
    const ModelInfo& info = served.info();
    std::string line = fmt::format("{}: {}", served.name, describe_loaded(info));
    if (info.image_tokens > 0) line += "; " + describe_tower(info);
    line += fmt::format("; context {}", info.context);
    if (const auto* model = std::get_if<Model>(&served.engine)) {
      keep_until_settled(*model);
      line += fmt::format(", cache {} tokens", info.cache_tokens);
    }
    note(line);
  }
  return models;
}

}  // namespace

void serve(const ServeArguments& arguments) {
  // A wrong option or a port that is taken shows before the models load.
  server::RouteOptions options = route_options(arguments);
  server::HttpServer http(arguments.listen);
  const bool exposed = !http.is_loopback() && options.api_key.empty();
  const bool makes_key = exposed && !arguments.no_api_key;
  if (makes_key) {
    options.api_key = server::new_api_key();
  } else if (exposed) {
    note("warning: anyone who can reach this machine can use the server");
  }
  const server::Routes routes(load_served(arguments), std::move(options));

  http.stop_on_signals([first = true]() mutable {
    if (std::exchange(first, false))
      note("finishing the replies under way; Ctrl-C again ends them");
  });
  note(fmt::format("listening on {0} (the chat page and Ollama's API; OpenAI's is at {0}/v1)",
                   http.url()));
  const std::string& key = routes.options().api_key;
  if (makes_key) {
    note(fmt::format("API key: {}", key));
    note(
        "other machines can reach the server, so clients need this key; --api-key or "
        "NYBBLE_API_KEY sets one that lasts, and --no-api-key asks for none");
  }
  if (arguments.json) {
    Json names = Json::array();
    for (const server::ServedModel& served : routes.models()) names.push_back(served.name);
    Json ready = {{"url", http.url()}, {"models", names}};
    if (makes_key) ready["api_key"] = key;
    print(json_line(ready));
  }
  http.run(routes);
}

}  // namespace nybble::cli
