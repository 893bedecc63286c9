#include "load/read_tokenizer.h"

#include <system_error>
#include <utility>

#include "base/error.h"
#include "checkpoint/gguf/files.h"
#include "load/gguf_text.h"

namespace nybble {
namespace {

Tokenizer::State read_state(const std::filesystem::path& folder,
                            const std::filesystem::path& template_file) {
  const std::filesystem::path path = find_gguf_vocabulary(folder);
  if (path.empty()) {
    return {.folder = folder,
            .vocabulary = text::Tokenizer::load(folder),
            .chat_template = text::ChatTemplate::load(folder, template_file)};
  }
  const gguf::File file = gguf::open_metadata(path);
  // In a saved model, a template that the user named lies beside the vocabulary.
  const std::filesystem::path saved = folder / "chat_template.jinja";
  std::error_code error;
  const bool replaced = template_file.empty() && std::filesystem::exists(saved, error);
  const text::Tokenizer vocabulary = read_gguf_tokenizer(file);
  text::EmbeddedTemplates templates = read_gguf_templates(file);
  if (std::string& own = templates.sources["default"];
      own.empty() && vocabulary.built_in_template().empty()) {
    own = gguf_family_template(file, vocabulary);
  }
  return {.folder = folder,
          .vocabulary = vocabulary,
          .chat_template = text::ChatTemplate::from(templates, replaced ? saved : template_file)};
}

}  // namespace

std::shared_ptr<const Tokenizer::State> read_tokenizer(const std::filesystem::path& folder,
                                                       const std::filesystem::path& template_file) {
  Tokenizer::State state = read_state(folder, template_file);
  state.chat_template = text::ChatTemplate::with_built_in(state.chat_template, state.vocabulary);
  return std::make_shared<const Tokenizer::State>(std::move(state));
}

OptionalTokenizer read_optional_tokenizer(const std::filesystem::path& folder,
                                          const std::filesystem::path& template_file) {
  try {
    if (folder.empty()) fail(ErrorKind::not_found, "a model made from tensors has no tokenizer");
    return OptionalTokenizer::of(read_tokenizer(folder, template_file));
  } catch (const Error& error) {
    const bool absent =
        error.kind() == ErrorKind::not_found || error.kind() == ErrorKind::unsupported;
    if (!absent || !template_file.empty()) throw;
    return {.absence = Error(error.kind(),
                             fmt::format("{} (without a tokenizer, the model takes and gives token "
                                         "ids only)",
                                         error.what()))};
  }
}

}  // namespace nybble
