#pragma once

#include <optional>

#include "checkpoint/gguf/translation.h"

// The steps that most architectures share.
namespace nybble::gguf {

// How many of the first columns of a head the rotation turns.
int turned_columns(const Translation& model);

// Sets the sizes, the RMS norms' epsilon, the tie of the head and the rotation under Llama's keys.
// The file must have the epsilon, unless `usual_epsilon` is given.
void translate_decoder_settings(Translation& model, std::optional<double> usual_epsilon = {});

// Makes attn_q, attn_k and attn_v of a fused attn_qkv. A head has `queries` vectors in attn_q.
void split_qkv(Translation& model, int queries = 1);

// Both of those, for the architectures that llama.cpp runs as it does Llama: it turns neighbouring
// columns of a head, so its converter interleaves the two halves that Hugging Face turns. This puts
// the rows of attn_q and attn_k back.
void translate_as_llama(Translation& model);

// Makes one module for each expert, as in the oldest files, and sets how many a token uses.
void split_experts(Translation& model);

// For families that store each RMS gain less one; GGUF has the gain itself.
inline float less_one(float gain) { return gain - 1; }

}  // namespace nybble::gguf
