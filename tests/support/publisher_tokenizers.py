"""Small tokenizers in the layouts of the families whose publishers ship theirs as code.

Each maker writes the files. It returns the ids that the publisher's code gives a text and a
conversation, put together here from `sentencepiece` or `tiktoken` and the markers' ids.
"""

import functools
import json
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field

import tiktoken
from sentencepiece import SentencePieceProcessor
from test_tokenizer import LLAMA3_WORDS, QWEN2_WORDS
from test_tokenizer_formats import LIKE_LLAMA, ranks_file, train_pieces, train_ranks, write


@dataclass
class Publisher:
    encode: Callable
    chat: Callable
    size: int
    eos: int
    special: set  # the spellings that a message must not be able to use
    turn_ends: list = field(default_factory=list)


def pieces_in(folder, name="tokenizer.model", **settings):
    model = train_pieces(**{**LIKE_LLAMA, **settings})
    write(folder, {name: model})
    return SentencePieceProcessor(model_proto=model)


def update(folder, name, **settings):
    old = json.loads((folder / name).read_text()) if (folder / name).exists() else {}
    write(folder, {name: {**old, **settings}})


def ranks_in(folder, name, pattern):
    ranks = train_ranks()
    write(folder, {name: ranks_file(ranks)})
    return tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})


def qwen(folder):
    ranks = ranks_in(folder, "qwen.tiktoken", QWEN2_WORDS)
    update(folder, "tokenizer_config.json", tokenizer_class="QWenTokenizer")
    update(folder, "generation_config.json", chat_format="chatml")
    end_of_text, start, end = range(ranks.n_vocab, ranks.n_vocab + 3)

    def encode(text):
        return ranks.encode(unicodedata.normalize("NFC", text))

    def chat(messages):
        if messages[0]["role"] != "system":
            messages = [{"role": "system", "content": "You are a helpful assistant."}, *messages]
        line = encode("\n")
        ids = []
        for message in messages:
            ids += [start, *encode(message["role"]), *line, *encode(message["content"]), end, *line]
        return [*ids, start, *encode("assistant"), *line]

    special = {"<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|extra_204|>"}
    return Publisher(encode, chat, ranks.n_vocab + 208, end_of_text, special, [end, start])


def baichuan(folder, first=89):
    """With `first`, ids 195 and 196 are <reserved_106> and 107, or version 1's 102 and 103."""
    reserved = [f"<reserved_{id - first}>" for id in range(3, 200)]
    pieces = pieces_in(folder, add_dummy_prefix=False, user_defined_symbols=reserved)
    eos = {"__type": "AddedToken", "content": "</s>", "normalized": True, "single_word": True}
    config = {"tokenizer_class": "BaichuanTokenizer", "add_bos_token": False, "eos_token": eos}
    update(folder, "tokenizer_config.json", **config)
    update(folder, "generation_config.json", user_token_id=195, assistant_token_id=196)
    markers = {"system": [], "user": [195], "assistant": [196]}

    def chat(messages):
        turns = [markers[each["role"]] + pieces.encode(each["content"]) for each in messages]
        return [*(id for turn in turns for id in turn), 196]

    special = {"</s>", pieces.id_to_piece(195), pieces.id_to_piece(196)}
    return Publisher(pieces.encode, chat, len(pieces), 2, special)


def rounds(messages, first, gap):
    texts = [message["content"] for message in messages]
    prompt = ""
    for index, text in enumerate(texts):
        asked = f"[Round {index // 2 + first}]{gap}问\uff1a{text}{gap}答\uff1a"
        prompt += text + gap if index % 2 else asked
    return prompt


def chatglm1(folder, images=0):
    marks = ["[MASK]", "[gMASK]", "[sMASK]", "<sop>", "<eop>"]
    blanks = ["<n>", "<|tab|>", *(f"<|blank_{n}|>" for n in range(2, 81))]
    settings = {"model_type": "unigram", "normalization_rule_name": "nmt_nfkc"}
    pieces = pieces_in(folder, "ice_text.model", user_defined_symbols=marks + blanks, **settings)
    names = {"bos_token": "<sop>", "eos_token": "<eop>", "gmask_token": "[gMASK]"}
    config = {"tokenizer_class": "ChatGLMTokenizer", "num_image_tokens": images, **names}
    update(folder, "tokenizer_config.json", **config)
    _, gmask, _, sop, eop = (pieces.piece_to_id(mark) + images for mark in marks)

    def encode(text):
        text = text.replace("\n", "<n>").replace("\t", "<|tab|>")
        text = re.sub(" {2,80}", lambda run: f"<|blank_{len(run[0])}|>", text)
        return [*(id + images for id in pieces.encode(text)), gmask, sop]

    def chat(messages):
        return encode(rounds(messages, 0, "\n") if messages[1:] else messages[0]["content"])

    return Publisher(encode, chat, len(pieces) + images, eop, set(marks))


def chatglm2(folder):
    pieces = pieces_in(folder)
    update(folder, "tokenizer_config.json", tokenizer_class="ChatGLMTokenizer")

    def encode(text):
        return [len(pieces) + 1, len(pieces) + 3, *pieces.encode(text)]

    special = {"[gMASK]", "sop", "eop"}
    return Publisher(encode, lambda m: encode(rounds(m, 1, "\n\n")), len(pieces) + 5, 2, special)


def with_roles(encode, prefix, first_role, describe):
    roles = dict(zip(["system", "user", "assistant", "observation"], range(4), strict=True))

    def chat(messages):
        ids = list(prefix)
        for message in messages:
            content = message["content"] + describe(message.get("tools"))
            ids += [
                first_role + roles[message["role"]],
                *encode(message.get("metadata", "") + "\n"),
            ]
            ids += encode(content)
        return [*ids, first_role + 2]

    return chat


def as_json(value):
    return json.dumps(value, indent=4, ensure_ascii=False)


def chatglm3(folder, listed=False):
    pieces = pieces_in(folder)
    size = len(pieces)
    update(folder, "tokenizer_config.json", tokenizer_class="ChatGLMTokenizer")
    if listed:  # as in its last release
        tokens = {size + 1: "[gMASK]", size + 3: "sop", size + 7: "<|assistant|>"}
        by_id = {id: {"content": content, "special": False} for id, content in tokens.items()}
        update(folder, "tokenizer_config.json", added_tokens_decoder=by_id)
    else:
        update(folder, "config.json", _name_or_path="THUDM/chatglm3-6b")
    prefix = [size + 1, size + 3]
    chat = with_roles(pieces.encode, prefix, size + 5, lambda t: "\n" + as_json(t) if t else "")
    special = {"[gMASK]", "sop", "<|user|>", "<|assistant|>"}
    ends = [size + 6, size + 8]
    return Publisher(lambda text: prefix + pieces.encode(text), chat, size + 9, 2, special, ends)


def glm4(folder):
    ranks = ranks_in(folder, "tokenizer.model", LLAMA3_WORDS)
    size = ranks.n_vocab
    update(folder, "tokenizer_config.json", tokenizer_class="ChatGLM4Tokenizer")
    advice = "在调用上述函数时\uff0c请使用 Json 格式表示调用的参数。"

    def describe(tools):
        return "".join(f"\n\n## {t['name']}\n\n{as_json(t)}\n{advice}" for t in tools or [])

    prefix = [size + 2, size + 4]
    chat = with_roles(ranks.encode, prefix, size + 6, describe)
    special = {"<sop>", "<|user|>", "<|endoftext|>"}
    ends = [size + 7, size + 9]
    return Publisher(lambda text: prefix + ranks.encode(text), chat, size + 14, size, special, ends)


def yuan(folder):
    pieces = pieces_in(folder, user_defined_symbols=["<eod>", "<sep>", "<pad>"])
    update(folder, "tokenizer_config.json", tokenizer_class="LlamaTokenizer", add_bos_token=True)
    update(folder, "config.json", model_type="yuan")

    def chat(messages):
        return [*pieces.encode("<n>".join(each["content"] for each in messages)), 4]

    return Publisher(pieces.encode, chat, len(pieces), 3, {"<eod>", "<sep>"})


def minicpm(folder):
    pieces = pieces_in(folder)
    update(folder, "tokenizer_config.json", tokenizer_class="LlamaTokenizer", legacy=True)
    update(folder, "config.json", model_type="minicpm")

    def encode(text):
        return [1, *pieces.encode(text)]

    def chat(messages):
        forms = {"user": "<用户>{}<AI>"}
        return encode("".join(forms.get(m["role"], "{}").format(m["content"]) for m in messages))

    return Publisher(encode, chat, len(pieces), 2, {"<s>", "</s>"})


MAKERS = {
    **{"qwen": qwen, "baichuan1": functools.partial(baichuan, first=93), "baichuan2": baichuan},
    **{"chatglm1": chatglm1, "chatglm1-early": functools.partial(chatglm1, images=20)},
    **{"chatglm2": chatglm2, "chatglm3": chatglm3, "glm4": glm4},
    **{"chatglm3-late": functools.partial(chatglm3, listed=True), "yuan": yuan, "minicpm": minicpm},
}
