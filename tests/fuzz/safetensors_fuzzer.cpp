// The input is a model's folder: float, sharded, saved or quantized by another tool, and perhaps
// with an adapter.

#include "checkpoint/adapter.h"
#include "checkpoint/folder.h"
#include "fuzz/folder.h"
#include "fuzz/target.h"
#include "fuzz/use_tensors.h"

namespace nybble::fuzz {

void read_input(std::string_view input) {
  const Folder folder(input);
  StoredModel model = read_model(folder.path(), read_model_config(folder.path()));
  if (std::filesystem::exists(folder.path() / kAdapterSettingsFile)) {
    add_adapter(folder.path(), model.config, model.tensors,
                [](const std::string& pattern, const std::string& module) {
                  return pattern.size() % 2 == module.size() % 2;  // either answer must be safe
                });
  }
  use_tensors(model.config, model.tensors);
}

}  // namespace nybble::fuzz
