#include "models/decoder.h"
#include "models/families.h"
#include "models/settings.h"

namespace nybble::models {

Network mistral(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  DecoderSpec spec = read_decoder_spec(
      config, {.intermediate_size = 14336, .kv_heads = 8, .max_positions = 131072});
  spec.windows =
      read_layer_windows(config, spec.layers, read_window(config, 4096), [](int) { return true; });
  return build_decoder(spec, checkpoint);
}

}  // namespace nybble::models
