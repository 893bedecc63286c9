#include "load/settings.h"

#include "base/error.h"
#include "graph/cache_type.h"
#include "options/checks.h"

namespace nybble {
namespace {

Source source_of(const LoadOptions& options) {
  if (!options.draft.empty() && options.speculative) {
    fail(ErrorKind::invalid_argument,
         "draft and speculative each give a model to guess ahead; leave out one of the two");
  }
  return {.adapter = options.lora,
          .mmproj = options.mmproj,
          .chat_template = options.chat_template,
          .draft = options.draft,
          .draft_is_copy = options.speculative};
}

WantedCapacity capacity_of(const LoadOptions& options) {
  if (options.cache_tokens > 0 && options.cache_tokens < options.context) {
    fail(ErrorKind::invalid_argument, "cache_tokens is {}, but must be at least the context, {}",
         options.cache_tokens, options.context);
  }
  if (options.fit_cache && options.cache_tokens == 0) {
    fail(ErrorKind::invalid_argument, "fit_cache makes cache_tokens an upper limit; set that too");
  }
  WantedCapacity wanted{.context = options.context,
                        .cache_tokens = options.cache_tokens,
                        .fit_cache = options.fit_cache,
                        .max_memory = options.max_memory};
  if (options.kv_cache != "auto") wanted.cache = parse_cache_type(options.kv_cache);
  return wanted;
}

}  // namespace

LoadSettings resolve_options(const LoadOptions& options) {
  check_options(options);
  return {.source = source_of(options),
          .weights = WeightSettings::of(options),
          .image_tokens = options.image_tokens,
          .capacity = capacity_of(options),
          .devices = request_devices(options),
          .vision_device = options.vision_device,
          .reporter = Reporter::of(options),
          .decoder_option = first_given(options, trait::kDecoder),
          .vision_option = first_given(options, trait::kVision)};
}

}  // namespace nybble
