#include "prompt/chat_template.h"

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <variant>

#include "base/error.h"
#include "base/paths.h"
#include "base/unicode.h"
#include "jinja/template.h"
#include "model_files/companion_files.h"
#include "prompt/continuation.h"
#include "prompt/conversation.h"
#include "tokenizer/huggingface/settings.h"
#include "tokenizer/tokenizer.h"

namespace nybble::text {
namespace {

namespace fs = std::filesystem;
using huggingface::read_optional_object;
using nlohmann::json;

// A template that is broken keeps its place, so that no other is used in its stead.
using Slot = std::variant<std::shared_ptr<const jinja::Template>, Error>;
using Templates = std::map<std::string, Slot>;
using SpecialTokens = std::map<std::string, std::string>;

jinja::Template read_template(const fs::path& path) {
  const std::string source = huggingface::read_model_text(path);
  if (source.find_first_not_of(" \t\r\n") == std::string::npos) {
    fail(ErrorKind::bad_file, "{} is empty, so it would drop every message", path.string());
  }
  return {source, path.string()};
}

template <typename Make>
Slot try_making(Make make) {
  try {
    return std::make_shared<const jinja::Template>(make());
  } catch (const Error& error) {
    return error;
  }
}

// Throws at once, unlike the model's own.
Slot read_override(const fs::path& path) {
  return std::make_shared<const jinja::Template>(read_template(path));
}

Templates templates_in_files(const fs::path& folder) {
  Templates templates;
  const auto add = [&](const char* name, const fs::path& path) {
    if (!is_present(path)) return;
    templates.insert_or_assign(name, try_making([&] { return read_template(path); }));
  };
  add("default", folder / "chat_template.jinja");
  for (const char* name : {"default", "tool_use"}) {
    add(name, folder / kNamedTemplates / (std::string(name) + ".jinja"));
  }
  return templates;
}

// "chat_template" is a template, a list of {"name", "template"}, or an object of them by name.
Templates templates_in_settings(const json& settings, const fs::path& path) {
  Templates templates;
  const auto add = [&](const json& name, const json& source) {
    if (!name.is_string() || !source.is_string()) {
      fail(ErrorKind::bad_file,
           "chat_template in {} must be a string or a list of objects with a name and a template",
           path.string());
    }
    const auto& key = name.get_ref<const std::string&>();
    const auto& text = source.get_ref<const std::string&>();
    if (text.empty()) return;
    const std::string label = fmt::format("the {} chat_template in {}", key, path.string());
    templates.insert_or_assign(
        key, try_making([&] { return jinja::Template(decode_text(text, label), label); }));
  };
  const json entry = settings.value("chat_template", json());
  if (entry.is_array()) {
    for (const json& each : entry) {
      const bool is_whole = each.contains("name") && each.contains("template");
      add(is_whole ? each["name"] : json(), is_whole ? each["template"] : json());
    }
  } else if (entry.is_object()) {
    for (const auto& [name, source] : entry.get_ref<const json::object_t&>()) add(name, source);
  } else if (!entry.is_null()) {
    add("default", entry);
  }
  return templates;
}

void add_special_tokens(SpecialTokens& tokens, const json& settings, bool replace) {
  const auto add = [&](const std::string& name, const json& token) {
    const json& content = token.contains("content") ? token["content"] : token;
    if (content.is_string() && (replace || !tokens.contains(name))) {
      tokens[name] = content.get<std::string>();
    }
  };
  for (const auto& [name, value] : settings.get_ref<const json::object_t&>()) {
    if (name.ends_with("_token")) add(name, value);
    if (name != "extra_special_tokens" || !value.is_object()) continue;
    for (const auto& [extra, token] : value.get_ref<const json::object_t&>()) add(extra, token);
  }
}

SpecialTokens read_special_tokens(const fs::path& folder, const json& config) {
  SpecialTokens tokens;
  add_special_tokens(tokens, config, true);
  // transformers reads the older file, and prefers it, only beside an older configuration.
  if (!config.contains("added_tokens_decoder")) {
    add_special_tokens(tokens, read_optional_object(folder / "special_tokens_map.json"), true);
  } else if (!tokens.contains("eos_token")) {
    add_special_tokens(tokens, read_optional_object(folder / "special_tokens_map.json"), false);
  }
  return tokens;
}

const jinja::Template& choose(const Templates& templates,
                              const nlohmann::ordered_json& conversation) {
  auto chosen = has_tools(conversation) ? templates.find("tool_use") : templates.end();
  if (const std::optional<std::string> name = template_name(conversation)) {
    chosen = templates.find(*name);
    if (chosen == templates.end()) {
      fail(ErrorKind::invalid_argument, "the model has no chat template named '{}'", *name);
    }
  }
  if (chosen == templates.end()) chosen = templates.find("default");
  if (chosen == templates.end()) {
    fail(ErrorKind::bad_file,
         "the model has a chat template named '{}' but none named 'default'; give one with "
         "--chat-template",
         templates.begin()->first);
  }
  if (const Error* error = std::get_if<Error>(&chosen->second)) {
    fail(error->kind(), "{}; give another template with --chat-template, or use --raw",
         error->what());
  }
  return *std::get<0>(chosen->second);
}

}  // namespace

struct ChatTemplate::State {
  Templates templates;
  SpecialTokens special_tokens;
  std::optional<Error> bad_settings;
};

ChatTemplate::ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

std::optional<ChatTemplate> ChatTemplate::load(const fs::path& folder,
                                               const fs::path& override_file) {
  auto state = std::make_shared<State>();
  Templates& templates = state->templates;
  if (override_file.empty()) {
    templates = templates_in_files(folder);
  } else {
    templates.emplace("default", read_override(override_file));
  }
  try {
    const fs::path older_path = folder / "chat_template.json";
    const fs::path config_path = folder / "tokenizer_config.json";
    if (templates.empty())
      templates = templates_in_settings(read_optional_object(older_path), older_path);
    const json config = read_optional_object(config_path);
    if (templates.empty()) templates = templates_in_settings(config, config_path);
    if (templates.empty()) return std::nullopt;
    state->special_tokens = read_special_tokens(folder, config);
  } catch (const Error& error) {
    state->bad_settings = error;
  }
  return ChatTemplate(std::move(state));
}

std::optional<ChatTemplate> ChatTemplate::from(const EmbeddedTemplates& embedded,
                                               const fs::path& override_file) {
  auto state = std::make_shared<State>();
  for (const auto& [name, token] : embedded.tokens) {
    if (find_invalid_utf8(token) == std::string::npos) state->special_tokens.emplace(name, token);
  }
  if (override_file.empty()) {
    state->templates =
        templates_in_settings({{"chat_template", embedded.sources}}, embedded.origin);
  } else {
    state->templates.emplace("default", read_override(override_file));
  }
  if (state->templates.empty()) return std::nullopt;
  return ChatTemplate(std::move(state));
}

std::optional<ChatTemplate> ChatTemplate::with_built_in(std::optional<ChatTemplate> own,
                                                        const Tokenizer& tokenizer) {
  if (tokenizer.built_in_template().empty()) return own;
  auto state = own ? std::make_shared<State>(*own->state_) : std::make_shared<State>();
  const Slot built_in = try_making(
      [&] { return jinja::Template(tokenizer.built_in_template(), "the built-in template"); });
  state->templates.emplace("built_in", built_in);
  if (!own) state->templates.emplace("default", built_in);
  return ChatTemplate(std::move(state));
}

std::string ChatTemplate::try_render(const nlohmann::ordered_json& conversation) const try {
  return render(conversation).text;
} catch (const Error&) {
  return "";
}

MarkedText ChatTemplate::render(const nlohmann::ordered_json& conversation) const {
  if (const std::optional<Error>& error = state_->bad_settings) {
    throw Error(error->kind(), error->what());
  }
  check_conversation(conversation);
  const auto render_whole = [&](const nlohmann::ordered_json& whole) {
    return choose(state_->templates, whole).render([&] {
      jinja::Entries variables = conversation_variables(whole);
      for (const auto& [name, token] : state_->special_tokens) {
        if (jinja::find_entry(variables, name) != nullptr) continue;
        variables.emplace_back(jinja::Value::string(name), jinja::Value::string(token));
      }
      return variables;
    });
  };
  return continues_final_message(conversation) ? render_continued(conversation, render_whole)
                                               : render_whole(conversation);
}

}  // namespace nybble::text
