"""Input past each limit of docs/reference/limits.md, for the tests and for a benchmark.

A maker gets a `Scene`, writes what it needs, and returns the attempt: a function that hands the
input over and gives the refusal's text. Only the attempt is timed.
"""

import io
import itertools
import json
import os
import resource
import shutil
import socket
import struct
import subprocess
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import torch
import transformers
import vision_models
from mock_hub import MockHub
from PIL import Image
from safetensors.torch import save_file
from served import serve, wait_until

MIB = 1 << 20
DATA_CAP = 1024 * MIB
HELLO = {"messages": [{"role": "user", "content": "Hi"}]}


def capped(*command):
    """The cap covers the heap and all private memory that can be written."""
    return ["prlimit", f"--data={DATA_CAP}", *map(str, command)]


def make_models(folder):
    """A tiny Qwen2-VL, which takes every kind of request, and a tiny BERT with its tokenizer."""
    (folder / "decoder").mkdir()
    vision_models.Qwen2Vl(folder / "decoder")
    config = transformers.BertConfig(vocab_size=320, **vision_models.VISION)
    transformers.BertModel(config).save_pretrained(folder / "encoder")
    shutil.copy(folder / "decoder/tokenizer.json", folder / "encoder")
    return folder


class Scene:
    def __init__(self, program, models, folder, stack):
        self.program, self.folder, self.stack = program, folder, stack
        self.model = shutil.copytree(models / "decoder", folder / "model")
        self.encoder = models / "encoder"

    def file(self, name, content=b"", size=None):
        """A `size` pads it with zeros that take no room."""
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if size:
            os.truncate(path, size)
        return path

    def edit(self, name, **changes):
        settings = json.loads((self.model / name).read_text())
        (self.model / name).write_text(json.dumps(settings | changes))

    def command(self, *arguments, stdin=os.devnull, env=None):
        def attempt():
            with Path(stdin).open("rb") as source:
                result = subprocess.run(
                    capped(self.program, *arguments),
                    stdin=source,
                    capture_output=True,
                    env=os.environ | (env or {}),
                    timeout=600,
                )
            said = result.stderr.decode(errors="replace")
            assert result.returncode in (1, 2), f"status {result.returncode}: {said[-500:]}"
            return said

        return attempt

    def run(self, *options, prompt="Hi"):
        return self.command("run", self.model, "-p", prompt, "-n", 8, "--threads", 1, *options)

    def listen(self, *options):
        program = SimpleNamespace(path=self.program)
        self.server = self.stack.enter_context(serve(program, self.model, self.encoder, *options))
        resource.prlimit(self.server.process.pid, resource.RLIMIT_DATA, (DATA_CAP, DATA_CAP))

    def connect(self):
        address = ("127.0.0.1", urlsplit(self.server.url).port)
        return self.stack.enter_context(socket.create_connection(address, timeout=600))

    def send(self, request):
        def attempt():
            connection = self.connect()
            with suppress(ConnectionError):  # the answer may come before all is sent
                connection.sendall(request)
            with closing(HTTPResponse(connection)) as response:
                response.begin()
                return f"{response.status}: {response.read().decode()}"

        return attempt


@dataclass(frozen=True)
class Case:
    row: str  # the first cell of its row in docs/reference/limits.md
    message: str  # a pattern that the refusal must hold
    make: Callable

    @contextmanager
    def prepared(self, program, models, folder):
        with ExitStack() as stack:
            yield self.make(Scene(program, models, folder, stack))


def replaced(name, content=lambda: b"", size=None):
    def make(scene):
        scene.file(f"model/{name}", content(), size)
        return scene.run()

    return make


def configured(**changes):
    def make(scene):
        scene.edit("config.json", **changes)
        return scene.run()

    return make


def options(*words):
    return lambda scene: scene.run(*words)


def many_keys(count):
    return {str(key): 0 for key in range(count)}


def huge_piece_model(scene):
    (scene.model / "tokenizer.json").unlink()
    return replaced("tokenizer.model", size=256 * MIB + 1)(scene)


def conversation(value):
    def make(scene):
        text = scene.file("chat.json", json.dumps(HELLO | value))
        return scene.command("tokenize", scene.model, "--chat", stdin=text)

    return make


def saved_chat(scene):
    whole = (Path(__file__).parents[1] / "api/chat-v1-f16").read_bytes()
    chat = scene.file("chat", whole[:16] + struct.pack("<Q", 1 << 62) + whole[24:])
    return scene.command("chat", scene.model, "--resume", chat)


def experts(scene):
    (scene.model / "preprocessor_config.json").unlink()
    sizes = {"model_type": "mixtral", "num_local_experts": 4097, **vision_models.TEXT}
    return replaced("config.json", lambda: json.dumps(sizes))(scene)


def adapter(scene):
    scene.file("adapter_config.json", '{"peft_type": "LORA", "r": 65537}')
    name = "base_model.model.model.layers.0.self_attn.q_proj.lora_{}.weight"
    pair = {name.format("A"): torch.zeros(1, 64), name.format("B"): torch.zeros(64, 1)}
    save_file(pair, scene.folder / "adapter_model.safetensors")
    return scene.run("--lora", scene.folder)


def torch_file(content):
    def make(scene):
        (scene.model / "model.safetensors").unlink()
        return replaced("pytorch_model.bin", content)(scene)

    return make


def pickled(code):
    """The format before PyTorch 1.6, around one object and a storage "k" of one byte."""
    start = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\x03.}."
    return torch_file(lambda: start + code() + b".]U\x01ka." + struct.pack("<QB", 1, 0))


def state_dict(name=b"w", shape=(1,), others=0):
    """One tensor, all of whose elements are that byte."""
    sides = b"".join(b"J" + struct.pack("<i", side) for side in shape)
    storage = b"(U\x07storagectorch\nByteStorage\nU\x01kU\x03cpuK\x01NtQ"
    view = b"K\0(" + sides + b"t(" + b"K\0" * len(shape) + b"t\x89}"
    key = b"X" + struct.pack("<I", len(name)) + name
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + view + b"tR"
    return pickled(lambda: b"}(" + key + tensor + b"NN" * others + b"u")


def deflated():
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", bytes(MIB))
    return data.getvalue()


def gguf(tensors=0, keys=0, name=b"a", then=b""):
    header = b"GGUF" + struct.pack("<IQQQ", 3, tensors, keys, len(name)) + name + then
    return lambda scene: scene.command("info", scene.file("a.gguf", header, size=16 * MIB))


def tokenizer(prompt="Hi", **steps):
    def make(scene):
        scene.edit("tokenizer.json", **steps)
        return scene.run(prompt=prompt)

    return make


def replacing(pattern, content):
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def template(source, prompt="Hi"):
    return lambda s: s.run("--chat-template", s.file("own.jinja", source), prompt=prompt)


def iterated(start, step, times):
    """The long prompt earns the steps that reaching another limit takes."""
    loop = f"{{% for i in range({times}) %}}{{% set n.x = {step} %}}{{% endfor %}}"
    return template(f"{{% set n = namespace(x={start}) %}}{loop}", "a" * 120_000)


def image(content=lambda: b"", size=None):
    return lambda scene: scene.run("--image", scene.file("picture", content(), size))


def encoded(size, kind, **settings):
    Image.new("L", size).save(data := io.BytesIO(), kind, **settings)
    return data.getvalue()


def png_claiming(width, height):
    whole = encoded((1, 1), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + whole[24:29]
    return image(lambda: whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])


def many_scans():
    whole = encoded((64, 64), "JPEG", progressive=True)
    return whole[:-2] + whole[whole.rindex(b"\xff\xda") : -2] * 100 + whole[-2:]


def schema(value):
    return lambda scene: scene.run("--json-schema", scene.file("schema.json", json.dumps(value)))


def long_token_in_many_strings(scene):
    model = json.loads((scene.model / "tokenizer.json").read_text())["model"]
    long, quote = model["vocab"].pop("b"), model["vocab"]['"']
    model["vocab"]["a" * 1000] = long
    scene.edit("tokenizer.json", model=model)
    strings = [{"type": "string", "maxLength": 2000 + n} for n in range(1000)]
    file = scene.file("schema.json", json.dumps({"anyOf": strings}))
    return scene.run("--json-schema", file, "--logit-bias", f"{long}=100,{quote}=50")


def hub_with(suffix, answer):
    """`answer(request)` takes every request whose path has that end."""

    def make(scene):
        files = {"config.json": b'{"model_type": "llama"}', "model.safetensors": b"0"}
        hub = scene.stack.enter_context(closing(MockHub(files)))
        hub.faults[suffix] = [answer] * 2000
        env = {"HF_ENDPOINT": hub.api.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}
        env |= {name: str(scene.folder / "hub") for name in ("HF_HOME", "HF_HUB_CACHE")}
        return scene.command("info", "owner/name", env=env)

    return make


def listing(files_on_a_page):
    """It never ends."""

    def make(scene):
        entry = {"type": "file", "size": 0, "oid": "0" * 40}
        count = 101 if files_on_a_page else 1
        names = (
            range(page * files_on_a_page, (page + 1) * files_on_a_page) for page in range(count)
        )
        pages = [json.dumps([entry | {"path": str(n)} for n in page]).encode() for page in names]
        coming = itertools.cycle(pages)

        def answer(request):
            link = f'<{request.server.url}{request.path}>; rel="next"'
            request.reply(200, next(coming), {"Link": link})

        return hub_with("a1" * 20, answer)(scene)

    return make


def post(body, route="/v1/completions", header=""):
    data = (body if isinstance(body, str) else json.dumps(body)).encode()
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\n{header}Content-Length: {len(data)}"
    return head.encode() + b"\r\n\r\n" + data


def served(request):
    def make(scene):
        scene.listen()
        return scene.send(request())

    return make


def completion(**fields):
    return served(lambda: post({"prompt": "Hi", **fields}))


def many_requests(scene):
    scene.listen()
    endless = {"prompt": "Hi", "n": 128, "ignore_eos": True, "max_tokens": 2000, "temperature": 1}
    for _ in range(64):
        scene.connect().sendall(post(endless))
    wait_until(lambda: scene.server.metric("nybble_requests_in_flight") == 64)
    return scene.send(post({"prompt": "Hi"}))


def many_connections(scene):
    scene.listen()
    for _ in range(256):
        scene.connect()
    return scene.send(b"")


def many_uploads(scene):
    scene.listen()
    upload = post(" " * 31 * MIB)  # seven leave room for the metrics, but not for an eighth
    for _ in range(7):
        scene.connect().sendall(upload[:-1])
    wait_until(lambda: scene.server.metric("nybble_request_memory_bytes") > 433 * MIB)
    return scene.send(upload)


CALL = {"function": {"name": "a", "arguments": "{}"}}
LIST, NUMBER = 9, 4  # GGUF's types
SPIN = "{% set r = range(100000) | list %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"
EITHER = [{"anyOf": [{"minimum": n}, {"maximum": -n}]} for n in range(40)]

CASES = [
    Case(
        "a text, JSON or vocabulary file", "limit of 256 MB", replaced("config.json", size=1 << 40)
    ),
    Case("a text, JSON or vocabulary file", "limit of 256 MB", huge_piece_model),
    Case(
        "a text, JSON or vocabulary file",
        "limit of 256 MB",
        options("--chat-template", "/dev/zero"),
    ),
    Case(
        "standard input", "limit of 256 MB", lambda s: s.command("run", s.model, stdin="/dev/zero")
    ),
    Case(
        "a line piped to `chat`",
        "limit of 16 MB",
        lambda s: s.command("chat", s.model, stdin="/dev/zero"),
    ),
    Case(
        "JSON's nesting",
        "limit of 128 levels",
        replaced("config.json", lambda: "[" * 129 + "]" * 129),
    ),
    Case(
        "JSON's nesting",
        "limit of 128 levels",
        replaced("tokenizer.json", lambda: '{"model":' * MIB),
    ),
    Case(
        "JSON's values, apart from a tokenizer's vocabulary and merges",
        "limit of 2000000 values",
        replaced("generation_config.json", lambda: "[" + "{}," * 20_000_000 + "0]"),
    ),
    Case(
        "JSON's values, apart from a tokenizer's vocabulary and merges",
        "limit of 2000000 values",
        tokenizer(padding=[0] * 2_000_000),
    ),
    Case(
        "keys of one object in a conversation, a schema, tools or `adapter_config.json`",
        "limit of 32768 keys",
        conversation(many_keys(32_768)),
    ),
    Case(
        "a safetensors header",
        "not a safetensors file",
        replaced("model.safetensors", lambda: struct.pack("<Q", 100_000_001) + b"{", 128 * MIB),
    ),
    Case("a part of a saved chat", "cut short", saved_chat),
    *(
        Case(
            "layers, heads, a head's size, experts",
            f"{key} is 4097.*4096",
            configured(**{key: 4097}),
        )
        for key in ("num_hidden_layers", "num_attention_heads", "head_dim")
    ),
    Case("layers, heads, a head's size, experts", "num_local_experts is 4097.*4096", experts),
    Case("a side of a matrix", "vocab_size is .*16777216", configured(vocab_size=2**24 + 1)),
    Case("an adapter's rank", "r is 65537.*65536", adapter),
    Case("`--context`, `--cache-tokens`", "context.*16777216", options("--context", 2**24 + 1)),
    Case(
        "`--context`, `--cache-tokens`",
        "cache.tokens.*16777216",
        options("--cache-tokens", 2**24 + 1),
    ),
    Case("`--threads`", "threads.*1024", lambda s: s.command("info", s.model, "--threads", 1025)),
    Case(
        "weights, cache and scratch",
        "max_memory is 500 MB",
        options("--cache-tokens", 2**24, "--max-memory", "500M"),
    ),
    Case("a pickle's instructions", "4194304 instructions", pickled(lambda: b"}" * 2**22)),
    Case(
        "a state dict's entries",
        "at most 131072",
        state_dict(others=2**17),
    ),
    Case("a PyTorch tensor's dimensions", "over 8 dimensions", state_dict(shape=[1] * 9)),
    Case("a PyTorch tensor's name", "over 1024 bytes", state_dict(name=b"w" * 1025)),
    Case(
        "copies of tensors that are not contiguous",
        "far more than it stores",
        state_dict(shape=[65, MIB]),
    ),
    Case("compressed entries of the zip", "compress", torch_file(deflated)),
    Case("metadata keys", "limit is 65536", gguf(keys=65_537)),
    Case("tensors", "limit is 65536", gguf(tensors=65_537)),
    Case(
        "items of all lists together",
        "limit is 8388608",
        gguf(keys=1, then=struct.pack("<IIQ", LIST, NUMBER, 2**23 + 1)),
    ),
    Case("lists inside lists", "list", gguf(keys=1, then=struct.pack("<IIQ", LIST, LIST, 1))),
    Case(
        "a GGUF tensor's dimensions",
        "5 dimensions, and the limit is 4",
        gguf(tensors=1, then=struct.pack("<I", 5)),
    ),
    Case("the name of a key or a tensor", "1 to 1024 bytes", gguf(keys=1, name=b"a" * 1025)),
    Case(
        "a token's id",
        "0 to 16777215",
        tokenizer(model={"type": "BPE", "vocab": {"a": 2**24}, "merges": []}),
    ),
    Case(
        "how much longer its steps make a text",
        "over 256 times as long",
        tokenizer(normalizer={"type": "Sequence", "normalizers": [replacing(".", "a" * 100)] * 9}),
    ),
    Case(
        "a pattern's backtracking, for one match",
        "gave up on this text",
        tokenizer("a" * 60 + "!b", normalizer=replacing("(a|aa)+b", "")),
    ),
    Case("a template's size", "limit of 1 MB", template("a" * (MIB + 1))),
    Case(
        "brackets and tags inside one another", "limit of 100 levels", template("{% if 1 %}" * 101)
    ),
    Case(
        "operators chained in one expression", "256 chained", template("{{ 1" + "+1" * 257 + " }}")
    ),
    Case(
        "tags, operators and macro calls in progress",
        "limit of 512 levels",
        template("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"),
    ),
    Case("nesting of a value that it builds", "limit of 160 levels", iterated("1", "[n.x]", 161)),
    Case("items of a `range`", "limit of 100000 items", template("{{ range(100001) }}")),
    Case("digits of precision in a format", "precision above 300", template("{{ '%.301f' % 1 }}")),
    Case(
        "steps: a tag, an operator, an item or 32 bytes of text",
        r"limit of 5\d{6} steps",
        template(SPIN),
    ),
    Case(
        "any one string, the prompt included",
        "limit of 67108864 bytes",
        iterated("'a'", "n.x + n.x", 27),
    ),
    Case(
        "values held at once, the conversation included",
        "limit of 268435456 bytes of memory",
        iterated("['a' * 1000]", "n.x + [n.x[0] * 30000]", 99),
    ),
    Case("an image file", "limit of 512 MB", image(size=512 * MIB + 1)),
    Case("pixels, by the header", "268435456 pixels", png_claiming(2**14, 2**14 + 1)),
    Case("a side, by the header", "1048576 a side", png_claiming(MIB + 1, 1)),
    Case("a JPEG's scans", "over 100 scans", image(many_scans)),
    Case(
        "length to width, for Qwen2-VL and Qwen2.5-VL",
        "over 200 times",
        image(lambda: encoded((201, 1), "PNG")),
    ),
    Case("`--image-tokens`", "image.tokens.*65536", options("--image-tokens", 65_537)),
    Case(
        "a prompt",
        "has 2049 tokens but the context holds 2048",
        lambda s: s.run("--raw", prompt="a" * 2049),
    ),
    Case(
        "a prompt",
        "more than the 2048 tokens",
        lambda s: s.command("run", s.model, stdin=s.file("text", "word " * 6_000_000)),
    ),
    Case(
        "a prompt",
        "^400.*more than the 2048 tokens",
        served(lambda: post({"prompt": "word " * 6_000_000})),
    ),
    Case(
        "a prompt",
        "^400.*more than the 2048 tokens",
        served(
            lambda: post(
                {"messages": [{"role": "user", "content": "word " * 6_000_000}]},
                "/v1/chat/completions",
            )
        ),
    ),
    Case(
        "a text to embed or rerank",
        "too many tokens.*512",
        lambda s: s.command(
            "embed", s.encoder, "--no-truncate", stdin=s.file("text", "word " * 6_000_000)
        ),
    ),
    Case(
        "a text to embed or rerank",
        "513 tokens.*512",
        lambda s: s.command("embed", s.encoder, "--no-truncate", stdin=s.file("text", "a" * 513)),
    ),
    Case("`top_logprobs`", "top.logprobs.*100", options("--json", "--top-logprobs", 101)),
    Case("a schema, or the list of tools", "limit is 1048576", schema({"title": "a" * MIB})),
    Case(
        "a schema, or the list of tools",
        "limit is 1048576",
        served(
            lambda: post(
                HELLO
                | {
                    "response_format": {
                        "type": "json_schema",
                        "json_schema": {"name": "a", "schema": {"title": "a" * MIB}},
                    }
                },
                "/v1/chat/completions",
            )
        ),
    ),
    Case("steps to compile a schema", "over 10000000 steps", schema({"allOf": EITHER})),
    Case(
        "states for a `pattern`, `minLength` or `multipleOf`",
        "over 50000 states",
        schema({"type": "string", "minLength": 50_001}),
    ),
    Case(
        "steps to compile a schema",
        "over 10000000 steps",
        schema({"type": "string", "pattern": "^((a{99}){99}){99}$"}),
    ),
    Case(
        "groups inside one another in a `pattern`",
        "groups over 64 deep",
        schema({"pattern": "(" * 65 + "a" + ")" * 65}),
    ),
    Case("digits of a `multipleOf`", "so many digits", schema({"multipleOf": 1234567891})),
    Case(
        "schemas that include one another, for one listed value",
        "nest too deep",
        schema(
            {
                "const": 1,
                "$ref": "#/d/0",
                "d": [*({"$ref": f"#/d/{n + 1}"} for n in range(512)), {}],
            }
        ),
    ),
    Case(
        "steps to find the tokens that a schema allows next",
        "over 8000000 steps",
        long_token_in_many_strings,
    ),
    Case(
        "a download",
        "longer than the 1 bytes listed",
        hub_with("/store/model.safetensors", lambda r: r.reply(200, b"00")),
    ),
    Case(
        "an answer of the hub's API",
        "has no end",
        hub_with("/main", lambda r: r.reply(200, bytes(65 * MIB))),
    ),
    Case("pages of a repository's listing", "past 1000 pages", listing(0)),
    Case("files in a repository", "over 100000 files", listing(1000)),
    Case(
        "redirects",
        "more than 10 times",
        hub_with("/main", lambda r: r.reply(307, headers={"Location": r.path})),
    ),
    Case(
        "tries in a row that get no further",
        r"(?s)(retrying.*){4}HTTP 503",
        hub_with("/main", lambda r: r.reply(503, headers={"Retry-After": 0})),
    ),
    Case("requests for models, running or waiting", "^429.*64 requests", many_requests),
    Case("connections", "^503.*256 connections", many_connections),
    Case(
        "the request line and headers",
        "^431.*32768 bytes",
        served(lambda: post({}, header=f"X: {'a' * 32_768}\r\n")),
    ),
    Case("a body", "^413.*33554432 bytes", served(lambda: post(" " * (32 * MIB + 1)))),
    Case("[memory](#memory-for-requests) for all requests", "^503.*536870912 bytes", many_uploads),
    Case("a body's nesting", "^400.*64 levels", served(lambda: post("[" * 65 + "]" * 65))),
    Case(
        "a body's values",
        "^400.*500000 values",
        served(lambda: post("[" + "{}," * 10_000_000 + "0]")),
    ),
    Case("keys of one object in a body", "^400.*4096 keys", completion(**many_keys(4096))),
    Case("prompts times `n`", "^400.*128", completion(prompt=["a"] * 3, n=43)),
    Case("`stop` strings", "^400.*stop.*64", completion(stop=["a"] * 65)),
    Case("a `stop` string", "^400.*stop.*1024", completion(stop="a" * 1025)),
    Case("`top_logprobs` over HTTP", "^400.*logprobs.*20", completion(logprobs=21)),
    Case(
        "a message's `tool_calls`, or Ollama's `images`",
        "^400.*images.*256",
        served(lambda: post({"prompt": "Hi", "images": [""] * 257}, "/api/generate")),
    ),
    Case(
        "a message's `tool_calls`, or Ollama's `images`",
        "^400.*tool_calls.*256",
        served(
            lambda: post(
                {"messages": [{"role": "assistant", "tool_calls": [CALL] * 257}]},
                "/v1/chat/completions",
            )
        ),
    ),
    Case(
        "texts to embed or rerank",
        "^400.*2048",
        served(lambda: post({"input": ["a"] * 2049}, "/v1/embeddings")),
    ),
]
