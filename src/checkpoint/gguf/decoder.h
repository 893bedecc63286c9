#pragma once

#include <optional>

#include "checkpoint/gguf/translation.h"

// The steps that most architectures share.
namespace nybble::gguf {

// How many of a head's first columns the rotary embedding applies to.
int turned_columns(const Translation& model);

// Sets the sizes, the RMS norms' epsilon, tie_word_embeddings and the rotary settings, under the
// keys of Llama's config. The file must have the epsilon, unless `usual_epsilon` is given.
void translate_decoder_settings(Translation& model, std::optional<double> usual_epsilon = {});

// Splits a fused attn_qkv into attn_q, attn_k and attn_v. A head has `queries` vectors in attn_q.
void split_qkv(Translation& model, int queries = 1);

// Calls both of the above, and restores Hugging Face's order of the rows of attn_q and attn_k. For
// Llama and its like, llama.cpp rotates neighbouring columns of a head, so its converter
// interleaves the two halves that Hugging Face rotates.
void translate_as_llama(Translation& model);

// Makes one module for each expert, as in the oldest files, and sets how many a token uses.
void split_experts(Translation& model);

// Some families store each RMS gain minus one, whereas GGUF stores the gain itself.
inline float less_one(float gain) { return gain - 1; }

}  // namespace nybble::gguf
