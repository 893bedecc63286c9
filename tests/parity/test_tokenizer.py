"""Token ids and decoded text against `tokenizers` and `transformers`."""

import json
import random
import unicodedata

import pytest
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2_WORDS = LLAMA3_WORDS.replace("{1,3}", "")
WORDS = (
    "the The quick FOX it's I'LL we'\u017f 12345 3.14 naïve İstanbul ΟΔΟΣ 你好 한국어 ﬁn x_y a-b ²"
)
SPACES = [*" " * 8, "  ", "    ", "\n", "\n\n", "\r\n", *"\t\v\0\x1c\x85\xa0\u180e\u2028\u3000▁"]
BLOCKS = [(0x20, 0x7F), (0xA0, 0x250), (0x300, 0x370), (0x900, 0xE80), (0x1100, 0x1200)]
BLOCKS += [(0x1E00, 0x2200), (0x3040, 0x3100), (0xAC00, 0xAC40), (0x1F300, 0x1FB00)]
ANYTHING = [(0, 0xD800), (0xE000, 0x20000), (0x20000, 0x110000)]
MARKERS = ["<s>", "</s>", "<unk>", "<|endoftext|>", "<|im_end|>", "<0x41>", "<s", "[L]", "[R]"]
MARKERS += ["[LR]", "word", "Norm", "[L]x"]
FLAGGED = [
    AddedToken("[L]", lstrip=True, normalized=False),
    AddedToken("[L]x", normalized=False),
    AddedToken("[R]", rstrip=True, normalized=False),
    AddedToken("[LR]", lstrip=True, rstrip=True, normalized=True),
    AddedToken("word", single_word=True, normalized=False),
    AddedToken("Norm", normalized=True),
]
STYLES = ["smollm2", "gpt2", "llama2", "mistral", "llama3", "qwen2"]


def random_texts(seed, count, blocks=BLOCKS + ANYTHING, markers=MARKERS):
    rng = random.Random(seed)

    def fragment():
        block = rng.choice(blocks)
        letters = "".join(chr(rng.randrange(*block)) for _ in range(rng.randint(1, 4)))
        choices = [rng.choice(WORDS.split()), rng.choice(SPACES), letters, rng.choice(markers)]
        return rng.choices(choices, [4, 5, 3, 1])[0]

    return ["".join(fragment() for _ in range(rng.randrange(24))) for _ in range(count)]


def train(pre_tokenizer, alphabet=(), fallback=False, **settings):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    reserved = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256 * fallback)]
    trainer = trainers.BpeTrainer(
        vocab_size=1200,
        special_tokens=reserved,
        initial_alphabet=list(alphabet),
        limit_alphabet=300,
        show_progress=False,
    )
    tokenizer.train_from_iterator(random_texts(0, 400, BLOCKS, ["word"]), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    if settings.get("ignore_merges"):
        merges = merges[::2]  # so that some words are out of the merges' reach
    trained = Tokenizer(models.BPE(model["vocab"], merges, byte_fallback=fallback, **settings))
    trained.add_special_tokens(reserved[:3])
    return trained


def byte_level(words, **settings):
    steps = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(words), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer = train(steps, pre_tokenizers.ByteLevel.alphabet(), **settings)
    tokenizer.pre_tokenizer = steps
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentencepiece():
    tokenizer = train(pre_tokenizers.Metaspace(), fallback=True, unk_token="<unk>", fuse_unk=True)
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    return tokenizer


def build(style):
    add_bos = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    if style == "llama2":
        tokenizer = sentencepiece()
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
        tokenizer.post_processor = add_bos
    elif style == "mistral":
        tokenizer = sentencepiece()
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        tokenizer.post_processor = add_bos
    elif style == "llama3":
        tokenizer = byte_level(LLAMA3_WORDS, ignore_merges=True)
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), add_bos])
    else:
        tokenizer = byte_level(QWEN2_WORDS)
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_end|>"])
    tokenizer.add_tokens(FLAGGED)
    return tokenizer


def save(tokenizer, folder, **files):
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="module", params=STYLES)
def model(request, tmp_path_factory):
    if request.param in ("smollm2", "gpt2"):
        folder = request.getfixturevalue(request.param)
    else:
        folder = save(build(request.param), tmp_path_factory.mktemp(request.param))
    return folder, Tokenizer.from_file(str(folder / "tokenizer.json"))


def assert_same(ask, folder, reference, texts):
    expected = [reference.encode(text).ids for text in texts]
    result = ask(folder, encode=texts, decode=expected)
    for text, ids, got, decoded in zip(
        texts, expected, result["encode"], result["decode"], strict=True
    ):
        assert got == ids, ascii(text[:300])
        assert decoded["all"] == reference.decode(ids, skip_special_tokens=False)
        assert decoded["plain"] == "".join(decoded["pieces"]) == reference.decode(ids)
    assert result["size"] == max(reference.get_vocab().values()) + 1


def test_random_text(ask, model):
    assert_same(ask, *model, random_texts(1, 500))


def test_long_runs(ask, model):
    folder, reference = model
    texts = [character * 200_000 for character in "a \n"]
    expected = [encoding.ids for encoding in reference.encode_batch_fast(texts)]
    assert ask(folder, encode=texts)["encode"] == expected


def test_random_ids(ask, model):
    folder, reference = model
    rng = random.Random(2)
    lists = [[rng.randrange(400) for _ in range(8)] for _ in range(300)]
    for ids, decoded in zip(lists, ask(folder, decode=lists)["decode"], strict=True):
        expected = reference.decode(ids)
        assert decoded["plain"] == "".join(decoded["pieces"])
        # `tokenizers` blanks a whole run of fallback bytes for one bad byte; we keep the rest.
        if not (reference.model.byte_fallback and "\ufffd" in expected):
            assert decoded["plain"] == expected


def test_quoted_text(ask, model):
    folder, reference = model
    plain = Tokenizer.from_str(reference.to_str())
    plain.encode_special_tokens = True
    special = {i for i, token in reference.get_added_tokens_decoder().items() if token.special}
    texts = random_texts(3, 200)
    marked = [[text, [[0, len(text.encode())]]] for text in texts]
    for text, ids in zip(texts, ask(folder, marked=marked)["marked"], strict=True):
        assert ids == plain.encode(text, add_special_tokens=False).ids
        assert not special & set(ids)


BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
PATTERNS = [
    r"\p{N}{1,3}+|\p{L}{2}?e|\s{,2}\n",
    r"\w+|\W\d",
    r"[\w-]+|[\S]\D|\h\H",
    r"\b",
    r"e*",
    r"^\s|\s+$|\v",
    r" ?[^(\s|[.,!?…。])]+",
    r"[\p{Han}\p{Hiragana}]+|\P{L}\p{^N}|[\u0041-\x{5A}]",
    r"(?i)the|fox",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[\p{P}\p{S}]+",
]
FIRST = pre_tokenizers.Metaspace(prepend_scheme="first")
VARIANTS = [
    *({"normalizer": getattr(normalizers, form)()} for form in ["NFC", "NFD", "NFKC", "NFKD"]),
    {"normalizer": normalizers.Lowercase()},
    {"normalizer": normalizers.BertNormalizer(strip_accents=False)},
    {"normalizer": normalizers.Strip(left=False)},
    {"normalizer": normalizers.Strip(), "pre_tokenizer": FIRST},
    {"normalizer": normalizers.Replace(Regex(r"\s+"), "_"), "pre_tokenizer": FIRST},
    *({"normalizer": normalizers.Replace(Regex(pattern), "|")} for pattern in PATTERNS),
    *(
        {"pre_tokenizer": pre_tokenizers.Split(pattern, behavior, invert)}
        for pattern in [" ", Regex("[aeiou]*")]
        for behavior in BEHAVIORS
        for invert in [False, True]
    ),
    *(
        {
            "pre_tokenizer": pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split),
            "decoder": decoders.Metaspace(prepend_scheme=scheme),
        }
        for scheme in ["always", "first", "never"]
        for split in [False, True]
    ),
    {"pre_tokenizer": pre_tokenizers.Digits(individual_digits=False)},
    {"pre_tokenizer": pre_tokenizers.Whitespace(), "decoder": None},
    {"pre_tokenizer": pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), FIRST])},
    {"pre_tokenizer": pre_tokenizers.Punctuation("contiguous")},
    {"pre_tokenizer": pre_tokenizers.CharDelimiterSplit("e")},
    {"pre_tokenizer": pre_tokenizers.ByteLevel(add_prefix_space=True)},
    {"post_processor": processors.RobertaProcessing(("</s>", 2), ("<s>", 1))},
    {"post_processor": processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])},
]


@pytest.fixture(scope="module")
def base():
    return sentencepiece().to_str()


@pytest.mark.parametrize("variant", VARIANTS)
def test_steps(ask, base, tmp_path, variant):
    tokenizer = Tokenizer.from_str(base)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)  # marks where each piece starts
    for name, step in variant.items():
        if name == "pre_tokenizer" and "Metaspace" not in str(step):
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence([step, tokenizer.pre_tokenizer])
        else:
            setattr(tokenizer, name, step)
    # A Replace could give two normalized tokens one spelling, and then either may win.
    if not isinstance(variant.get("normalizer"), normalizers.Replace):
        tokenizer.add_tokens(FLAGGED)
    # Devanagari to Thai hold the punctuation that `tokenizers` does not know as such.
    blocks = [b for b in BLOCKS if b[0] != 0x900 or "Punctuation" not in str(variant)]
    assert_same(ask, save(tokenizer, tmp_path), tokenizer, random_texts(4, 100, blocks))


@pytest.mark.parametrize(
    "settings", [{}, {"unk_token": "<unk>"}, {"unk_token": "<unk>", "fuse_unk": True}]
)
def test_unknown_characters(ask, tmp_path, settings):
    tokenizer = train(pre_tokenizers.Whitespace(), **settings)
    assert_same(ask, save(tokenizer, tmp_path), tokenizer, random_texts(5, 100))


def characters():
    """All of the first two planes, and the ends of the ideographs' blocks in the next two."""
    ideographs = [c for c in range(0x20000, 0x34000) if c % 16 in (0, 15)]
    return [chr(c) for c in [*range(0xD800), *range(0xF900, 0x20000), *ideographs]]


def assert_normalizes_alike(ask, base, folder, normalizer, text):
    tokenizer = Tokenizer.from_str(base)
    tokenizer.normalizer = normalizer
    lines = [text[at : at + 1024] for at in range(0, len(text), 1024)]
    expected = [encoding.ids for encoding in tokenizer.encode_batch_fast(lines)]
    got = ask(save(tokenizer, folder), encode=lines)["encode"]
    for line, ours, theirs in zip(lines, got, expected, strict=True):
        same = ours == theirs
        assert same, f"near {line[:8]!a}"


def test_every_characters_class(ask, base, tmp_path):
    names = ["Lu", "Ll", "Lt", "Lm", "Lo", "M", "Nd", "N", "P", "S"]
    classes = [r"\s", *(rf"\p{{{name}}}" for name in names)]
    # Each class becomes its own control character, which no later class takes.
    steps = [normalizers.Replace(Regex(c), chr(0x0E + i)) for i, c in enumerate(classes)]
    assert_normalizes_alike(ask, base, tmp_path, normalizers.Sequence(steps), "".join(characters()))


@pytest.mark.parametrize("form", ["NFC", "NFKD"])
def test_every_characters_normal_form(ask, base, tmp_path, form):
    # Between marks of the highest and lowest class, any other mark must move.
    marks = [f"a\u0345{c}\u0334" for c in characters() if unicodedata.category(c)[0] == "M"]
    text = "".join(characters())
    text += unicodedata.normalize("NFD", text) + "".join(marks) + "\uac00\u11a7"
    assert_normalizes_alike(ask, base, tmp_path, getattr(normalizers, form)(), text)


def assert_same_as_transformers(ask, folder, texts):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(folder)
    result = ask(folder, encode=texts)
    assert result["encode"] == reference(texts).input_ids
    assert result["size"] == len(reference)
    for name in ["bos", "eos", "unk", "pad"]:
        assert result[name] == getattr(reference, f"{name}_token_id")


def test_real_models_against_transformers(ask, gpt2, smollm2):
    texts = random_texts(6, 200)
    assert_same_as_transformers(ask, gpt2, texts)
    # transformers 5 drops the rule in SmolLM2's tokenizer.json that splits off digits.
    texts = ["".join(c for c in text if not c.isnumeric()) for text in random_texts(6, 200, BLOCKS)]
    assert_same_as_transformers(ask, smollm2, texts)


GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
CONFIGS = [
    (
        "mistral",
        {"tokenizer_config": {"tokenizer_class": "LlamaTokenizer", "add_bos_token": False}},
    ),
    ("qwen2", {"tokenizer_config": {"tokenizer_class": "Qwen2Tokenizer", "unk_token": None}}),
    (
        "qwen2",
        {
            "tokenizer_config": {
                **GENERIC,
                "add_bos_token": True,
                "bos_token": "<s>",
                "pad_token": "the",
            }
        },
    ),
    (
        "llama3",
        {
            "tokenizer_config": {**GENERIC, "eos_token": "<s>", "image_token": "quick"},
            "special_tokens_map": {
                "eos_token": {"content": "</s>"},
                "pad_token": {"content": "3.14", "lstrip": True, "normalized": False},
                "additional_special_tokens": ["x_y"],
            },
            "added_tokens": {"a-b": 5000},
        },
    ),
    (
        "llama2",
        {
            "tokenizer_config": {
                **GENERIC,
                "eos_token": {"__type": "AddedToken", "content": "</s>"},
                "added_tokens_decoder": {
                    "2": {"content": "</s>", "special": True, "rstrip": True, "normalized": False},
                    "5000": {"content": "a-b"},
                },
            },
            "special_tokens_map": {"eos_token": "<s>"},
        },
    ),
]


@pytest.mark.parametrize(("style", "files"), CONFIGS)
def test_config_files_against_transformers(ask, tmp_path, style, files):
    assert_same_as_transformers(ask, save(build(style), tmp_path, **files), random_texts(7, 200))
