#include "load/model_identity.h"

#include <set>
#include <system_error>

#include "base/error.h"
#include "base/paths.h"
#include "model_files/gguf_names.h"
#include "rounding/low_bit.h"

namespace nybble {

namespace fs = std::filesystem;

std::string model_identity(const fs::path& folder, const Graph& graph, const fs::path& adapter) {
  std::error_code ignored;
  std::set<fs::path> files;
  if (fs::is_regular_file(folder, ignored)) {
    for (const std::string& part : gguf::part_names(folder.string())) files.insert(part);
  }
  for (const fs::path& place : {folder, adapter}) {
    for (const fs::path& file : entries_of(place)) {
      const std::string name = file.filename().string();
      for (const char* ending : {".safetensors", ".bin", ".pt", ".pth", "config.json"}) {
        if (name.ends_with(ending)) files.insert(file);
      }
    }
  }
  std::string identity = fmt::format("{} {} {}", real_path(folder, ignored).string(),
                                     encoding_name(main_encoding(graph)), graph.weight_bytes());
  if (!adapter.empty()) identity += " " + real_path(adapter, ignored).string();
  for (const fs::path& file : files) {
    identity += fmt::format(" {}@{}", size_on_disk(file).value_or(0),
                            fs::last_write_time(file, ignored).time_since_epoch().count());
  }
  return identity;
}

}  // namespace nybble
