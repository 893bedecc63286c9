#include "server/routes/foreign_fields.h"

#include <algorithm>
#include <string_view>
#include <vector>

namespace nybble::server {
namespace {

struct ForeignField {
  std::string_view name;
  // A JSON list of the values that ask for nothing, besides null, "" and [].
  std::string_view neutral = "[]";
};

struct ForeignGroup {
  std::string_view remedy;
  std::vector<ForeignField> fields;
};

void refuse_any_of(const std::vector<ForeignGroup>& groups, const Fields& fields) {
  for (const ForeignGroup& group : groups) {
    for (const ForeignField& field : group.fields) {
      const Json* given = fields.find(field.name);
      if (given == nullptr) continue;
      const Json neutral = Json::parse(field.neutral);
      if (std::find(neutral.begin(), neutral.end(), *given) != neutral.end()) continue;
      fields.refuse_unless(field.name, nullptr, group.remedy);
    }
  }
}

}  // namespace

// From OpenAI, Ollama, llama.cpp, vLLM, SGLang, Mistral, transformers and text-generation-webui. A
// sampler's further settings, such as dry_base, do nothing while the one here leaves it off.
void refuse_foreign_reply_fields(const Fields& fields) {
  static const std::vector<ForeignGroup> kGroups = {
      {"sample by temperature, top_k, top_p or min_p",
       {{"mirostat", "[0]"},
        {"mirostat_mode", "[0]"},
        {"typical_p", "[1]"},
        {"typical", "[1]"},
        {"tfs_z", "[1]"},
        {"tfs", "[1]"},
        {"top_a", "[0]"},
        {"top_n_sigma", "[0, -1]"},
        {"nsigma", "[0]"},
        {"xtc_probability", "[0]"},
        {"dynatemp_range", "[0]"},
        {"dynamic_temperature", "[false]"},
        {"adaptive_target", "[0, -1]"},
        {"smoothing_factor", "[0]"},
        {"epsilon_cutoff", "[0]"},
        {"eta_cutoff", "[0]"},
        {"min_keep", "[0, 1]"},
        {"samplers"},
        {"sampler_order"},
        {"sampler_priority"}}},
      {"use repetition_penalty and repeat_last_n",
       {{"dry_multiplier", "[0]"},
        {"no_repeat_ngram_size", "[0]"},
        {"encoder_repetition_penalty", "[1]"},
        {"rep_pen", "[1]"},
        {"rep_pen_range", "[0]"},
        {"repetition_penalty_range", "[0]"},
        {"repetition_context_size"},
        {"repetition_detection"}}},
      {"use logit_bias",
       {{"bad_words"},
        {"bad_words_ids"},
        {"banned_strings"},
        {"banned_tokens"},
        {"custom_token_bans"},
        {"suppress_tokens"},
        {"allowed_token_ids"},
        {"logits_processors"},
        {"custom_logit_processor"}}},
      {"each reply is sampled once, a token at a time",
       {{"use_beam_search", "[false]"},
        {"num_beams", "[1]"},
        {"length_penalty", "[1]"},
        {"penalty_alpha", "[0]"},
        {"guidance_scale", "[1]"},
        {"negative_prompt"},
        {"watermarking", "[false]"}}},
      {"use n", {{"n_cmpl", "[1]"}, {"num_return_sequences", "[1]"}}},
      {"give a JSON schema in response_format or, for Ollama, in format",
       {{"grammar"},
        {"grammar_string"},
        {"json_schema"},
        {"regex"},
        {"ebnf"},
        {"structured_outputs"},
        {"structural_tag"},
        {"guided_json"},
        {"guided_regex"},
        {"guided_choice"},
        {"guided_grammar"}}},
      {"give the text in stop; none of it is returned",
       {{"stop_token_ids"},
        {"stop_sequences"},
        {"stop_strings"},
        {"stopping_strings"},
        {"stop_regex"},
        {"include_stop_str_in_output", "[false]"},
        {"no_stop_trim", "[false]"}}},
      {"max_tokens and ignore_eos decide a reply's length",
       {{"min_tokens", "[0]"},
        {"min_new_tokens", "[0]"},
        {"min_length", "[0]"},
        {"max_length"},
        {"ban_eos_token", "[false]"},
        {"n_indent", "[0]"},
        {"max_time"},
        {"t_max_predict_ms", "[0, -1]"}}},
      {"thinking is either on or off, and comes apart from the content",
       {{"thinking_token_budget", "[-1]"},
        {"thinking_budget_tokens", "[-1]"},
        {"thinking_budget", "[-1]"},
        {"reasoning_budget", "[-1]"},
        {"reasoning_format", R"(["auto", "deepseek", "parsed"])"},
        {"include_reasoning", "[true]"},
        {"separate_reasoning", "[true]"}}},
      {"logprobs gives the reply's tokens and their scores",
       {{"n_probs", "[0]"},
        {"prompt_logprobs"},
        {"logprob_token_ids"},
        {"skip_special_tokens", "[true]"},
        {"return_tokens", "[false]"},
        {"return_token_ids", "[false]"},
        {"return_tokens_as_token_ids", "[false]"}}},
      {"the server returns only the reply",
       {{"return_prompt_text", "[false]"},
        {"return_hidden_states", "[false]"},
        {"response_fields"},
        {"_debug_render_only", "[false]"}}},
      {"shorten the prompt, or set drop_old_turns", {{"truncate_prompt_tokens"}}},
      {"start the server with --lora", {{"lora"}, {"lora_path"}}},
      {"start the server with --image-tokens", {{"mm_processor_kwargs", "[{}]"}}},
      {"start the server with --chat-template", {{"chat_template"}, {"template"}}},
      {"give the prompt as text", {{"prompt_embeds"}}},
      {"the models write only text", {{"modalities", R"([["text"]])"}, {"audio"}}},
      {"ask for it in the prompt", {{"verbosity", R"(["medium"])"}, {"safe_prompt", "[false]"}}},
      {"use tools and tool_choice",
       {{"functions"}, {"function_call", R"(["none"])"}, {"parse_tool_calls", "[true]"}}},
      {"lookahead guesses from the prompt instead", {{"prediction"}}},
      {"the server keeps no replies", {{"store", "[false]"}}},
      {"the server reaches no network", {{"web_search_options"}}},
      {"the server has no such model", {{"moderation"}}},
      {"the server has no extensions", {{"vllm_xargs", "[{}]"}}},
  };
  refuse_any_of(kGroups, fields);
}

// From vLLM, llama.cpp, Text Embeddings Inference, Cohere, Jina and Voyage.
void refuse_foreign_encoder_fields(const Fields& body) {
  static const std::vector<ForeignGroup> kGroups = {
      {"give the model's own words for it in prefix",
       {{"input_type"}, {"task"}, {"prompt_name"}, {"instruction"}}},
      {"set truncate, which cuts a long text on the side that the model's tokenizer names",
       {{"truncate_prompt_tokens"},
        {"truncation", "[false]"},
        {"truncation_side"},
        {"truncation_direction"},
        {"max_tokens_per_doc"},
        {"max_chunks_per_doc"}}},
      {"an embedding has length 1", {{"normalize", "[true]"}, {"embd_normalize", "[2]"}}},
      {"a score is the sigmoid of the logit",
       {{"raw_scores", "[false]"}, {"use_activation", "[true]"}}},
      {"use dimensions", {{"output_dimension"}}},
      {"use top_n", {{"top_k"}}},
      {"each text is read by itself, with the model's special tokens",
       {{"add_special_tokens", "[true]"},
        {"late_chunking", "[false]"},
        {"rank_fields", R"([["text"]])"}}},
  };
  refuse_any_of(kGroups, body);
}

}  // namespace nybble::server
