// Nybble's C API. The fields mean what they do in model.h, request.h and tokenizer.h.
//
// - A call that can fail returns a status, and nybble_last_error() says why. It then sets the
//   pointers that it would have returned to NULL.
// - Text is UTF-8. A string without a size ends with a NUL, and so does every string returned.
// - Arguments are copied before a call returns. An array may be NULL if its count is 0.
// - A struct that starts with `struct_size` may gain fields at its end. Start one that you fill
//   with its _init function; never copy one that Nybble made.
// - Handles may be freed in any order, and freeing NULL does nothing. A model or a tokenizer is
//   safe from several threads; a stream or a session, from one at a time.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming)

typedef int32_t nybble_status;
enum {
  NYBBLE_OK = 0,
  NYBBLE_ERROR_INVALID_ARGUMENT = 1,
  NYBBLE_ERROR_NOT_FOUND = 2,
  NYBBLE_ERROR_BAD_FILE = 3,
  NYBBLE_ERROR_UNSUPPORTED = 4,
  NYBBLE_ERROR_OUT_OF_MEMORY = 5,
  NYBBLE_ERROR_IO = 6,
  NYBBLE_ERROR_NETWORK = 7,
  NYBBLE_ERROR_DEVICE = 8,
  NYBBLE_ERROR_CANCELLED = 9,
  NYBBLE_ERROR_INTERNAL = 10
};

// The message of this thread's last failed call, or "". Valid until its next failed call.
const char* nybble_last_error(void);

// Of the library that is running, such as "0.1.0".
const char* nybble_version(void);

typedef int32_t nybble_token;
typedef struct nybble_model nybble_model;
typedef struct nybble_tokenizer nybble_tokenizer;
typedef struct nybble_image nybble_image;
typedef struct nybble_stream nybble_stream;
typedef struct nybble_session nybble_session;

// Devices

typedef struct nybble_device {
  size_t struct_size;
  const char* name;
  const char* description;
  const char* driver;
  const char* problem;  // if it is not usable: why, and what to install
  bool usable;
  bool for_testing;  // really runs on the CPU
} nybble_device;

typedef struct nybble_devices {
  size_t struct_size;
  const nybble_device* const* items;
  size_t count;
} nybble_devices;

// Every device that can be named, whether this machine has it or not.
nybble_status nybble_devices_list(nybble_devices** devices);
void nybble_devices_free(nybble_devices* devices);

// Options by name: see docs/reference/options.md. Those that the structs below lack can be set only
// so. One that is set both ways takes its value from here, and a list gets the items of both.

typedef struct nybble_options nybble_options;

nybble_status nybble_options_create(nybble_options** options);
// `value` is written as on the command line, such as "0.7", "3.5G" or "15=2.5,99=-100". A switch
// takes "true" or "false". Setting a list again adds to it.
nybble_status nybble_options_set(nybble_options* options, const char* name, const char* value);
void nybble_options_free(nybble_options* options);

// Models

enum {
  NYBBLE_STAGE_DOWNLOAD = 0,
  NYBBLE_STAGE_QUANTIZE = 1,
  NYBBLE_STAGE_WRITE = 2,
  NYBBLE_STAGE_COMPILE = 3,
  NYBBLE_STAGE_SAMPLE = 4,
  NYBBLE_STAGE_CALIBRATE = 5,
  NYBBLE_STAGE_MEASURE = 6
};

typedef struct nybble_progress {
  size_t struct_size;
  const char* item;  // a file's or a device's name, or ""
  uint64_t done;     // bytes; but graphs to compile, tokens to sample, steps to measure
  uint64_t total;    // 0 if unknown
  int32_t stage;
} nybble_progress;

// NULL and 0 take the default.
typedef struct nybble_load_options {
  size_t struct_size;
  const char* low_bit;
  const char* device;
  const char* prefill_device;
  const char* decode_device;
  const char* prefer;
  const char* kv_cache;
  const char* chat_template;  // a file's path
  const char* const* keep_float;
  size_t keep_float_count;
  bool mixed_precision;
  int32_t threads;
  int32_t context;
  int32_t cache_tokens;

  // Called on the loading thread. False from on_progress ends the call as NYBBLE_ERROR_CANCELLED.
  bool (*on_progress)(const nybble_progress* progress, void* user_data);
  void (*on_warning)(const char* message, void* user_data);
  void* user_data;

  const char* embedding_low_bit;
  const char* lora;              // a folder's path
  const char* imatrix;           // a file's path
  const char* calibration_text;  // the text itself
  const char* mmproj;            // a file's path
  const char* vision_device;
  int32_t group_size;
  bool disk_embedding;
  bool calibrate;
  bool skip_divergence;
  int32_t image_tokens;
  size_t max_memory;  // bytes

  const char* draft;  // a small model with the same tokens, to guess ahead
  bool speculative;   // a 4-bit copy of the model guesses ahead

  const nybble_options* by_name;
} nybble_load_options;

// `size` is sizeof *options.
nybble_status nybble_load_options_init(nybble_load_options* options, size_t size);

typedef struct nybble_info {
  size_t struct_size;
  const char* family;
  const char* folder;
  const char* low_bit;
  const char* kv_cache;
  const char* prefill_device;
  const char* decode_device;
  const char* device_reason;
  const char* instruction_set;
  uint64_t parameters;
  double bits_per_weight;
  int32_t layers;
  int32_t hidden_size;
  int32_t vocabulary;  // rows of the output head: the length of every array of logits
  int32_t trained_context;
  int32_t context;
  int32_t threads;
  size_t weight_bytes;
  size_t cache_bytes;
  size_t scratch_bytes;
  double load_seconds;

  // The defaults that the model's files give, for a request with raw_prompt.
  float temperature;
  int32_t top_k;
  float top_p;
  float min_p;
  float repetition_penalty;
  const nybble_token* stop_tokens;
  size_t stop_token_count;

  // Empty or 0 for a text model.
  const char* vision_device;
  const char* vision_low_bit;
  int32_t image_tokens;

  double kl_divergence;  // of the saved model from the original, if nybble_convert measured it;
                         // else -1

  size_t memory_budget;
  int32_t cache_tokens;

  const char* draft;  // the model that guesses ahead; "" if there is none

  // The defaults of any other request.
  float chat_temperature;
  int32_t chat_top_k;
  float chat_top_p;
  float chat_min_p;
  float chat_repetition_penalty;
  int32_t chat_repetition_window;  // 0 if the penalty looks at every token
} nybble_info;

// `source` is a folder, a GGUF file or a Hugging Face id. `options` may be NULL.
nybble_status nybble_model_load(const char* source, const nybble_load_options* options,
                                nybble_model** model);
void nybble_model_free(nybble_model* model);

// A second model that shares the weights, with other devices, threads, context, cache or
// max_memory. Any other option must be left out or be as it was.
nybble_status nybble_model_reload(const nybble_model* model, const nybble_load_options* options,
                                  nybble_model** reloaded);

// Owned by the model. NULL only if `model` is.
const nybble_info* nybble_model_info(const nybble_model* model);

// Saves the low-bit model, whole or not at all. `folder` must be new, empty, or hold nothing but an
// earlier saved model.
nybble_status nybble_model_save(const nybble_model* model, const char* folder);

// The same without loading it. `info` may be NULL.
nybble_status nybble_convert(const char* source, const char* folder,
                             const nybble_load_options* options, nybble_info** info);

// What loading would give, without reading the weights.
nybble_status nybble_inspect(const char* source, const nybble_load_options* options,
                             nybble_info** info);
void nybble_info_free(nybble_info* info);

// Text

// A text and its tokens.
typedef struct nybble_text {
  size_t struct_size;
  const char* text;
  size_t text_size;
  const nybble_token* tokens;
  size_t token_count;
} nybble_text;

void nybble_text_free(nybble_text* text);

typedef struct nybble_message {
  const char* role;
  const char* content;
} nybble_message;

// A new handle, which does not keep the weights alive. Fails if the model has no tokenizer.
nybble_status nybble_model_tokenizer(const nybble_model* model, nybble_tokenizer** tokenizer);
// The same, but it refuses a text of megabytes as soon as that is sure to exceed the context.
nybble_status nybble_model_prompt_tokenizer(const nybble_model* model,
                                            nybble_tokenizer** tokenizer);
bool nybble_model_has_tokenizer(const nybble_model* model);

// Reads no weights. Of `options` it uses chat_template and on_progress.
nybble_status nybble_tokenizer_load(const char* source, const nybble_load_options* options,
                                    nybble_tokenizer** tokenizer);
void nybble_tokenizer_free(nybble_tokenizer* tokenizer);

nybble_status nybble_tokenize(const nybble_tokenizer* tokenizer, const char* text, size_t size,
                              bool add_special, nybble_text** result);
nybble_status nybble_detokenize(const nybble_tokenizer* tokenizer, const nybble_token* tokens,
                                size_t count, bool skip_special, nybble_text** result);

// What a token adds within a text. Unlike other text, it may be a part of a character.
nybble_status nybble_token_bytes(const nybble_tokenizer* tokenizer, nybble_token token,
                                 nybble_text** result);

bool nybble_has_chat_template(const nybble_tokenizer* tokenizer);

// Renders the conversation with the generation prompt. Use the result's tokens: in them, a special
// token that a message quotes stays plain text.
nybble_status nybble_chat_prompt(const nybble_tokenizer* tokenizer, const nybble_message* messages,
                                 size_t count, nybble_text** result);

// The same for {"messages": [...], "tools": [...]}, with the other keys of Tokenizer::chat_json. A
// content part {"type": "image"} leaves one NYBBLE_IMAGE_TOKEN among the tokens.
nybble_status nybble_chat_prompt_json(const nybble_tokenizer* tokenizer, const char* conversation,
                                      nybble_text** result);

// Images: see image.h

enum { NYBBLE_IMAGE_TOKEN = -200 };

// A JPEG, PNG, WebP, GIF or BMP file, by its path or its bytes.
nybble_status nybble_image_read(const char* path, nybble_image** image);
nybble_status nybble_image_from_bytes(const void* bytes, size_t size, nybble_image** image);
// Three bytes a pixel, row by row.
nybble_status nybble_image_from_rgb(const uint8_t* pixels, int32_t width, int32_t height,
                                    nybble_image** image);
void nybble_image_free(nybble_image* image);

// Generation

enum { NYBBLE_UNSET = -1 };
#define NYBBLE_RANDOM_SEED UINT64_MAX

// Rows that take the place of the embeddings of prompt[first], prompt[first + 1] and so on.
typedef struct nybble_splice {
  const float* rows;  // row_count x hidden_size
  size_t row_count;
  int32_t first;
} nybble_splice;

// A token, and a bias for its logit or its log-probability.
typedef struct nybble_token_score {
  nybble_token token;
  float value;
} nybble_token_score;

typedef struct nybble_request {
  size_t struct_size;
  const nybble_token* prompt;
  size_t prompt_count;
  const nybble_splice* splices;
  size_t splice_count;
  const char* const* stop;
  size_t stop_count;
  const nybble_token* stop_tokens;  // besides the model's own
  size_t stop_token_count;

  // These start as NYBBLE_UNSET.
  int32_t max_tokens;   // unset runs until the model stops or the context is full
  int32_t logits_from;  // asks for a logits event at every position from this one on
  float temperature;    // this and the next four: unset takes the model's default
  int32_t top_k;
  float top_p;
  float min_p;
  float repetition_penalty;

  bool ignore_eos;
  bool reuse_prefix;  // starts true
  bool logprobs;
  uint64_t seed;  // starts as NYBBLE_RANDOM_SEED

  const nybble_image* const* images;  // one for each NYBBLE_IMAGE_TOKEN in the prompt
  size_t image_count;

  int32_t lookahead;     // the most tokens that a step guesses ahead; starts as NYBBLE_UNSET
  int32_t lookup_ngram;  // the most that a guess from the text is matched on; 0 takes the default

  int32_t compress_cache;  // SnapKV: the prompt's tokens that each key head keeps; 0 keeps all

  // 0 and NULL ask for nothing.
  const nybble_token_score* logit_bias;
  size_t logit_bias_count;
  const char* json_schema;
  const char* tools;
  float presence_penalty;
  float frequency_penalty;
  int32_t top_logprobs;
  bool require_tool_call;
  bool one_tool_call;  // the opposite of parallel_tool_calls
  bool split_reasoning;

  const char* cache_scope;  // requests share cached tokens only within one scope; NULL is ""
  // The repetition penalty looks at only so many of the latest tokens. 0 takes the default, and
  // INT32_MAX looks at all of them.
  int32_t repetition_window;
  bool raw_prompt;  // it did not come from the chat template, so a chat's defaults do not apply

  const nybble_options* by_name;
} nybble_request;

// `size` is sizeof *request.
nybble_status nybble_request_init(nybble_request* request, size_t size);

enum { NYBBLE_FINISH_STOP = 0, NYBBLE_FINISH_LENGTH = 1, NYBBLE_FINISH_TOOL_CALLS = 2 };

typedef struct nybble_summary {
  size_t struct_size;
  int32_t reason;
  int32_t prompt_tokens;
  int32_t cached_tokens;  // of the prompt's, those that needed no work
  int32_t output_tokens;
  double first_token_seconds;
  double total_seconds;
  double handover_seconds;
  const char* prefill_device;  // where the work was really done
  const char* decode_device;
  double image_seconds;
  int32_t encoded_images;
  int32_t drafted_tokens;   // guessed ahead
  int32_t accepted_tokens;  // of those, the ones that became output
} nybble_summary;

enum { NYBBLE_EVENT_TOKEN = 0, NYBBLE_EVENT_LOGITS = 1, NYBBLE_EVENT_FINISHED = 2 };

// The pieces of one index join to a call. Only the first has the name.
typedef struct nybble_tool_call_piece {
  const char* name;
  const char* arguments;
  int32_t index;
} nybble_tool_call_piece;

typedef struct nybble_event {
  size_t struct_size;
  int32_t kind;
  nybble_token token;
  float logprob;
  int32_t position;
  double seconds;
  const char* text;  // whole characters, possibly none; the pieces join to the reply
  size_t text_size;
  const float* logits;  // of the token that follows `position`
  size_t logit_count;
  const nybble_summary* summary;  // NULL but in the last event

  const nybble_token_score* top_logprobs;  // the likeliest first
  size_t top_logprob_count;
  const char* reasoning;
  size_t reasoning_size;
  const nybble_tool_call_piece* tool_calls;
  size_t tool_call_count;
} nybble_event;

// Returns at once; the engine works on a thread of its own.
nybble_status nybble_submit(const nybble_model* model, const nybble_request* request,
                            nybble_stream** stream);

// Blocks for the next event, which is valid until the next call. NULL follows the last.
nybble_status nybble_stream_next(nybble_stream* stream, const nybble_event** event);

// Waits up to `seconds` until nybble_stream_next() would not block.
nybble_status nybble_stream_wait(nybble_stream* stream, double seconds, bool* ready);

// Cancels the request, if it still runs.
void nybble_stream_free(nybble_stream* stream);

// What the engine is doing. Any of the three pointers may be NULL.
nybble_status nybble_model_activity(const nybble_model* model, int32_t* running_requests,
                                    int32_t* waiting_requests, int32_t* used_cache_tokens);

typedef struct nybble_placement {
  size_t struct_size;
  const char* prefill_device;
  const char* decode_device;
  const char* reason;  // why `auto` chose them; empty if they were named
  bool settled;        // false while `auto` has work left in the background
} nybble_placement;

// Where the model runs now. nybble_model_info() says where it ran at the load.
nybble_status nybble_model_placement(const nybble_model* model, nybble_placement** placement);
void nybble_placement_free(nybble_placement* placement);

// Long conversations: see conversation.h. `conversation` is as for nybble_chat_prompt_json, and
// `reply_tokens` may be NYBBLE_UNSET.

typedef struct nybble_chat {
  size_t struct_size;
  const nybble_image* const* images;  // owned by this
  size_t image_count;

  // From nybble_chat_fit; else empty.
  const nybble_token* tokens;
  size_t token_count;
  int32_t first_dropped;
  int32_t dropped_messages;

  // From nybble_chat_resume; else empty.
  const char* conversation;
  int32_t cached_tokens;
  const char* why_uncached;  // if the saved cache was not used; else ""
} nybble_chat;

nybble_status nybble_chat_fit(const nybble_model* model, const char* conversation,
                              const nybble_image* const* images, size_t image_count,
                              int32_t reply_tokens, nybble_chat** result);
nybble_status nybble_chat_save(const nybble_model* model, const char* file,
                               const char* conversation, const nybble_image* const* images,
                               size_t image_count, int32_t reply_tokens);
nybble_status nybble_chat_resume(const nybble_model* model, const char* file, nybble_chat** result);
void nybble_chat_free(nybble_chat* chat);

typedef struct nybble_chat_file_options {
  size_t struct_size;
  // Called on the calling thread, many times a second. False ends the call as
  // NYBBLE_ERROR_CANCELLED, and leaves the file as it was.
  bool (*on_wait)(void* user_data);
  void* user_data;
  const char* cache_scope;  // that of the chat's requests
  bool without_cache;
} nybble_chat_file_options;

// `size` is sizeof *options.
nybble_status nybble_chat_file_options_init(nybble_chat_file_options* options, size_t size);

// As nybble_chat_save and nybble_chat_resume. `options` may be NULL.
nybble_status nybble_chat_save_with(const nybble_model* model, const char* file,
                                    const char* conversation, const nybble_image* const* images,
                                    size_t image_count, int32_t reply_tokens,
                                    const nybble_chat_file_options* options);
nybble_status nybble_chat_resume_with(const nybble_model* model, const char* file,
                                      const nybble_chat_file_options* options,
                                      nybble_chat** result);

// Embeddings and reranking: see encoder.h. An encoder is safe from several threads.

typedef struct nybble_encoder nybble_encoder;

typedef struct nybble_encoded {
  size_t struct_size;
  const float* values;  // `width` for each text, in order
  int32_t width;
  int32_t tokens;
  int32_t truncated_texts;
  int64_t windowed_texts;  // those that were longer than the context, and were read in windows
} nybble_encoded;

nybble_status nybble_encoder_load(const char* source, const nybble_load_options* options,
                                  nybble_encoder** encoder);
void nybble_encoder_free(nybble_encoder* encoder);

// Owned by the encoder. NULL only if `encoder` is.
const nybble_info* nybble_encoder_info(const nybble_encoder* encoder);

// What becomes of a text that is longer than the context. The first two equal false and true.
enum { NYBBLE_LONG_TEXTS_REFUSE = 0, NYBBLE_LONG_TEXTS_CUT = 1, NYBBLE_LONG_TEXTS_WHOLE = 2 };

// A NULL `prefix` takes the model's default prompt, if it has one.
nybble_status nybble_embed(const nybble_encoder* encoder, const char* const* texts, size_t count,
                           const char* prefix, uint8_t long_texts, nybble_encoded** result);
nybble_status nybble_rerank(const nybble_encoder* encoder, const char* query,
                            const char* const* documents, size_t count, const char* prefix,
                            uint8_t long_texts, nybble_encoded** result);
void nybble_encoded_free(nybble_encoded* encoded);

// Sessions: see session.h

enum { NYBBLE_F32 = 0, NYBBLE_F16 = 1, NYBBLE_BF16 = 2 };

nybble_status nybble_session_create(const nybble_model* model, nybble_session** session);
void nybble_session_free(nybble_session* session);

// Each appends to the sequence. One that fails changes nothing.
nybble_status nybble_session_prefill(nybble_session* session, const nybble_token* tokens,
                                     size_t count);
nybble_status nybble_session_decode(nybble_session* session, nybble_token token);
// `rows` is count x hidden_size values of `type`, such as NYBBLE_F32.
nybble_status nybble_session_prefill_embeddings(nybble_session* session, const void* rows,
                                                size_t count, int32_t type);

// Keeps the first `length` positions; 0 resets the session.
nybble_status nybble_session_truncate(nybble_session* session, size_t length);

// What these three give is valid until the session changes.
nybble_status nybble_session_logits(nybble_session* session, const float** logits);
// A position given as an embedding is -1.
nybble_status nybble_session_tokens(const nybble_session* session, const nybble_token** tokens,
                                    size_t* count);
nybble_status nybble_session_last_step(nybble_session* session, const nybble_summary** summary);

// Picks a token as the engine does. Of `settings` it uses temperature to repetition_penalty,
// repetition_window, the seed, and as the history to penalize the prompt, in which -1 is skipped.
// With no model to ask, what is unset adjusts nothing. A seed gives each prompt_count a draw of its
// own.
nybble_status nybble_sample(const float* logits, size_t count, const nybble_request* settings,
                            nybble_token* token);

// NOLINTEND(readability-identifier-naming)

#ifdef __cplusplus
}
#endif
