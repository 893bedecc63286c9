// Renders a batch of conversations. Each line of standard input is {"folder", "conversation"} and
// perhaps "template", a file; each line of output is {"text", "quoted"} or {"error"}.
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>

#include "base/error.h"
#include "base/json.h"
#include "prompt/chat_template.h"

namespace {

using Json = nlohmann::ordered_json;

Json render(const std::string& line) {
  const Json job = nybble::parse_ordered_json(line, "standard input");
  const auto chat = nybble::text::ChatTemplate::load(job.at("folder").get<std::string>(),
                                                     job.value("template", ""));
  if (!chat) nybble::fail(nybble::ErrorKind::not_found, "no template");
  const nybble::text::MarkedText marked = chat->render(job.at("conversation"));
  Json quoted = Json::array();
  for (const auto& range : marked.quoted) quoted.push_back(Json::array({range.begin, range.end}));
  return {{"text", marked.text}, {"quoted", quoted}};
}

}  // namespace

int main() try {
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << render(line).dump() << '\n';
    } catch (const nybble::Error& error) {
      std::cout << Json{{"error", error.what()}}.dump() << '\n';
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
