// To add an option, give its struct a member, add a row here, and run scripts/write_options.py.
#include "options/option.h"

namespace nybble {
namespace {

using namespace trait;

constexpr Traits kReplying = kRun | kChat;
constexpr Traits kGenerating = kReplying | kServe | kInfo;
constexpr Traits kLoading = kGenerating | kMeasure;
constexpr Traits kQuantizing = kLoading | kConvert;
constexpr Traits kSampling = kReplying | kServe | kHttp;

constexpr Bounds kTokenCount{1, 1 << 24};

}  // namespace

// A row is: name, member, traits, help, and then, if it needs them, range, choices, word and flag.
// clang-format off

std::vector<Option> options_of(LoadOptions& o) {
  return {
    {"low_bit", &o.low_bit, kQuantizing | kShared,
     "auto (about 4 bits), or a type such as sym_int4, q4_k, sym_int8, fp16 or f32", {}, {}, "TYPE"},
    {"group_size", &o.group_size, kQuantizing | kShared,
     "Weights that share a scale", {1}},
    {"embedding_low_bit", &o.embedding_low_bit, kQuantizing,
     "The token embedding's type", {}, {}, "TYPE"},
    {"keep_float", &o.keep_float, kQuantizing,
     "Quantize no module whose path contains this", {}, {}, "MODULE"},
    {"mixed_precision", &o.mixed_precision, kQuantizing,
     "Give the head at least 8 bits"},
    {"imatrix", &o.imatrix, kQuantizing | kOneModel,
     "llama.cpp's importance matrix", {}, {}, "FILE"},
    {"calibrate", &o.calibrate, kConvert | kOwnFlag | kDecoder,
     "Quantizes by the model's activations"},
    {"calibration_text", &o.calibration_text, kConvert | kOwnFlag | kDecoder,
     "The text to calibrate on; default: the model writes it", {}, {}, "TEXT", "--calibrate"},
    {"skip_divergence", &o.skip_divergence, kConvert,
     "Does not measure what quantizing cost"},
    {"lora", &o.lora, kQuantizing | kOneModel,
     "Applies a PEFT LoRA adapter", {}, {}, "DIR"},
    {"mmproj", &o.mmproj, kQuantizing | kDecoder | kOneModel,
     "A GGUF model's vision tower", {}, {}, "FILE"},
    {"chat_template", &o.chat_template, kGenerating | kConvert | kTokenize | kDecoder,
     "A Jinja template to use instead of the model's", {}, {}, "FILE"},

    {"device", &o.device, kLoading | kShared | kReload,
     "auto, cpu, gpu or npu; see `nybble devices`", {}, {}, "DEVICE"},
    {"prefill_device", &o.prefill_device, kLoading | kShared | kReload,
     "Reads the prompt", {}, {}, "DEVICE"},
    {"decode_device", &o.decode_device, kLoading | kDecoder | kReload,
     "Writes the reply", {}, {}, "DEVICE"},
    {"vision_device", &o.vision_device, kLoading | kDecoder | kVision | kReload,
     "Encodes images", {}, {}, "DEVICE"},
    {"prefer", &o.prefer, kLoading | kDecoder | kReload,
     "What the device auto saves", {}, {"speed", "energy"}, "GOAL"},
    {"threads", &o.threads, kQuantizing | kShared | kReload,
     "Default: one for each usable core", {1, 1024}},

    {"max_memory", &o.max_memory, kQuantizing | kShared | kReload,
     "The most memory to use, such as 3.5G; default: what is free"},
    {"context", &o.context, kLoading | kReload,
     "Tokens per sequence; default: the model's own, or what fits", kTokenCount},
    {"cache_tokens", &o.cache_tokens, kLoading | kDecoder | kReload,
     "Tokens for all sequences together; default: the context", kTokenCount},
    {"fit_cache", &o.fit_cache, kLoading | kDecoder | kReload,
     "Takes fewer cache tokens if they do not all fit, down to the context"},
    {"kv_cache", &o.kv_cache, kLoading | kDecoder | kReload,
     "The cache's type", {}, {"auto", "f32", "f16", "int8", "fp8", "int4"}, "TYPE"},
    {"disk_embedding", &o.disk_embedding, kLoading,
     "Leaves the token embedding in its file"},
    {"image_tokens", &o.image_tokens, kLoading | kDecoder | kVision | kReload,
     "The most that one image becomes", {1, 1 << 16}},

    {"draft", &o.draft, kGenerating | kDecoder | kDraft,
     "A small model of the family, to guess ahead", {}, {}, "MODEL"},
    {"speculative", &o.speculative, kGenerating | kDecoder | kDraft,
     "A 4-bit copy of the model guesses ahead"},
  };
}

std::vector<Option> options_of(Sampling& s) {
  return {
    {"temperature", &s.temperature, kSampling,
     "0 picks the likeliest token"},
    {"top_k", &s.top_k, kSampling,
     "Keeps the N likeliest; 0 keeps all"},
    {"top_p", &s.top_p, kSampling,
     "Keeps the likeliest that add up to X", {0, 1}},
    {"min_p", &s.min_p, kSampling,
     "Keeps those at least X times as likely as the best", {0, 1}},
    {"repetition_penalty", &s.repetition_penalty, kSampling,
     "Above 1 discourages tokens seen before", {.excludes_least = true}},
    {"repetition_window", &s.repetition_window, kSampling,
     "The penalty looks at the latest N tokens; 0 looks at all"},
    {"presence_penalty", &s.presence_penalty, kSampling,
     "Taken from the logit of a token that the reply has had", {-2, 2}},
    {"frequency_penalty", &s.frequency_penalty, kSampling,
     "The same, for each time that it has", {-2, 2}},
    {"seed", &s.seed, kSampling,
     "Makes sampling repeatable"},
  };
}

std::vector<Option> options_of(Request& r) {
  std::vector<Option> rows = options_of(r.sampling);
  rows.insert(rows.end(), {
    {"logit_bias", &r.logit_bias, kReplying | kHttp,
     "Adds X to the logit of the token ID", {-100, 100}},

    {"max_tokens", &r.max_tokens, kReplying | kHttp,
     "The most tokens in a reply", {}, {}, "", "-n,--max-tokens"},
    {"stop", &r.stop, kReplying | kHttp,
     "A text that ends the reply", {}, {}, "TEXT"},
    {"stop_tokens", &r.stop_tokens, kReplying | kHttp,
     "Token ids that end the reply, besides the model's own"},
    {"ignore_eos", &r.ignore_eos, kReplying | kHttp,
     "Goes on past the model's stop tokens"},

    {"json_schema", &r.json_schema, kReplying | kHttpRoute,
     "The reply is JSON that fits it", {}, {}, "FILE|JSON"},
    {"tools", &r.tools, kRun | kHttpRoute,
     "A list of functions that the model may call", {}, {}, "FILE|JSON"},
    {"require_tool_call", &r.require_tool_call, kRun,
     "Makes it call one"},
    {"parallel_tool_calls", &r.parallel_tool_calls, kRun | kHttpRoute,
     "Ends the reply after its first call", {}, {}, "", "--one-tool-call"},
    {"split_reasoning", &r.split_reasoning, kReplying,
     "Keeps a model's thinking out of the reply's text"},
    {"raw_prompt", &r.raw_prompt, kRun | kOwnFlag,
     "The prompt has no chat template, so a chat's defaults do not apply", {}, {}, "", "--raw"},

    {"logprobs", &r.logprobs, kRun | kOwnFlag | kHttpRoute,
     "Gives each token's log-probability", {}, {}, "", "--json"},
    {"top_logprobs", &r.top_logprobs, kRun | kHttpRoute,
     "Also gives those of the N likeliest tokens at each place", {0, 100}},
    {"logits_from", &r.logits_from, kLogits,
     "Gives the logits at every position from this one on"},

    {"reuse_prefix", &r.reuse_prefix, kReplying | kHttp,
     "Takes nothing from the cache and leaves nothing in it"},
    {"cache_scope", &r.cache_scope, kRun | kHttp,
     "Requests share cached tokens only within one scope", {}, {}, "TEXT"},
    {"compress_cache", &r.compress_cache, kReplying | kHttp,
     "Keeps only so many of the prompt's tokens, such as 1024 (SnapKV)"},
    {"lookahead", &r.lookahead, kReplying | kHttp,
     "The most tokens that a step guesses ahead; 0 guesses none"},
    {"lookup_ngram", &r.lookup_ngram, kReplying | kHttp,
     "The most tokens that a guess from the text is matched on", {1}},
    {"extra_choice", &r.extra_choice, 0,
     "A further reply to one prompt, which gives way to other requests"},
  });
  return rows;
}

// clang-format on

}  // namespace nybble
