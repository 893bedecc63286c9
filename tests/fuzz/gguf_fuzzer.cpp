// The input is a GGUF file: a model, a vocabulary alone, or a vision tower.

#include <span>

#include "checkpoint/gguf/model.h"
#include "checkpoint/gguf/projector.h"
#include "fuzz/use_tensors.h"
#include "fuzz/use_tokenizer.h"
#include "load/gguf_text.h"

namespace nybble::fuzz {

void read_input(std::string_view input) {
  const gguf::File file = gguf::parse(std::as_bytes(std::span(input)), "the input");
  gguf::read_generation_config(file).json_text();
  if (file.tensors.empty()) {
    text::ChatTemplate::from(read_gguf_templates(file));  // rendering has its own fuzzer
    use_tokenizer(read_gguf_tokenizer(file));
  } else if (file.metadata.text("general.architecture") == "clip") {
    const gguf::Projector tower = gguf::read_projector(file);
    use_tensors(tower.settings, tower.tensors);
  } else {
    const gguf::Model model = gguf::read_model(file);
    model.config.json_text();
    use_tensors(model.config, model.tensors);
  }
}

}  // namespace nybble::fuzz
