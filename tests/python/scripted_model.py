"""A tiny model that says what a test tells it to."""

import json

import numpy as np
import nybble
from core_support import CONFIG, ROOT, tiny_tensors
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

PUBLISHED = ROOT.parent / "shared/data/tool-templates"
SPELLER = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)


def spelled(text):
    return SPELLER.pre_tokenize_str(text)[0][0]


class Script:
    """A model's folder in which each of `replies` is one token, and the stop token follows that."""

    def __init__(self, folder, replies=(), markers=()):
        self.folder = folder
        words = sorted(pre_tokenizers.ByteLevel.alphabet())
        words += sorted({spelled(reply) for reply in replies} - set(words))
        self.ids = {word: id for id, word in enumerate(words)}
        tokenizer = Tokenizer(models.BPE(self.ids, []))
        tokenizer.pre_tokenizer = SPELLER
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens(["<end>"])
        tokenizer.add_tokens(list(markers))
        tokenizer.save(str(folder / "tokenizer.json"))
        settings = {"bos_token": "<end>", "eos_token": "<end>"}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))

        size, end = tokenizer.get_vocab_size(), len(words)
        config = {"vocab_size": size, "max_position_embeddings": 8192, "eos_token_id": end}
        (folder / "config.json").write_text(json.dumps(CONFIG | config))
        tensors = {name: np.zeros_like(each) for name, each in tiny_tensors().items()}
        embedding, head = np.zeros((2, size, CONFIG["hidden_size"]), np.float32)
        embedding[:, 0] = 1
        embedding[256:end] = np.eye(CONFIG["hidden_size"])[1]
        head[end, 1] = 30
        tensors["model.norm.weight"] += 1
        tensors |= {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
        save_file(tensors, folder / "model.safetensors")

    def load(self, template):
        """`template` is a file, or Jinja."""
        if isinstance(template, str):
            (self.folder / "given.jinja").write_text(template)
            template = self.folder / "given.jinja"
        return nybble.load(self.folder, threads=1, low_bit="f32", chat_template=template)

    def saying(self, reply):
        """Options under which the model writes `reply`, if it is allowed to, and stops."""
        bias = {self.ids[spelled(reply)]: 100}
        return {"logit_bias": bias, "temperature": 0, "max_tokens": 4}
