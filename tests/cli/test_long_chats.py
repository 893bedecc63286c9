"""`nybble chat` past its context, saved chats, and --max-memory."""

import json
import random
import re
import resource
import shutil
import signal
import string
import subprocess
import time
from importlib.util import find_spec
from pathlib import Path

import pytest
import test_families
import test_hybrid_families
import tokenizers
import torch
import vision_models

TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}a:"
GREEDY = ["--temperature", 0, "--ignore-eos", "--threads", 1]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A token is one character, so that a reply reads back as the tokens that made it."""
    made = {}

    def make(name):
        if name in made:
            return made[name]
        folder = made[name] = tmp_path_factory.mktemp("chat") / name
        with torch.no_grad():
            if name in test_families.CONFIGS:
                test_families.save_random_model(folder, test_families.CONFIGS[name])
            else:
                test_hybrid_families.make(folder, name)
        letters = (
            string.ascii_letters + string.digits + " :;\n" + "".join(map(chr, range(224, 259)))
        )
        core = tokenizers.Tokenizer(
            tokenizers.models.BPE({c: i for i, c in enumerate(letters)}, [])
        )
        core.decoder = tokenizers.decoders.Fuse()
        core.save(str(folder / "tokenizer.json"))
        (folder / "chat_template.jinja").write_text(TEMPLATE)
        return folder

    return make


def messages(count, seed=0, most=60):
    draw = random.Random(seed)
    return [
        "".join(draw.choices(string.ascii_letters, k=draw.randint(1, most))) for _ in range(count)
    ]


def turns(stderr):
    """For each reply: whether turns were dropped for it, its prompt's tokens, and the cached."""
    found = re.findall(r"(.*?)\((\d+) prompt tokens(?:, (\d+) cached)?\)", stderr, re.DOTALL)
    return [
        ("dropped the" in notes, int(prompt), int(cached or 0)) for notes, prompt, cached in found
    ]


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen3_5_text"])
def test_a_turn_reads_only_what_is_new_unless_turns_were_dropped(nybble, tiny, name):
    lines, system, reply = messages(200), "Be brief", 8
    options = ["--context", 512, "--system", system, "-n", reply, "--json", *GREEDY]
    result = nybble("chat", tiny(name), *options, input="\n".join(lines))
    seen = turns(result.stderr)
    assert len(seen) == 200
    assert 20 < sum(dropped for dropped, _, _ in seen) < 70
    for (dropped, prompt, cached), line in list(zip(seen, lines, strict=True))[1:]:
        assert prompt + reply <= 512
        if not dropped:  # the reply's last token had not been run
            assert prompt - cached == len(f"x;u:{line};a:")
        elif name == "llama":
            assert cached >= len(f"s:{system};u:")
    assert "kept the system prompt" in result.stderr
    assert result.stdout.count('"role"') == 401


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[("llama", ["--kv-cache", kind]) for kind in ("f16", "f32", "int8", "fp8", "int4")],
        ("llama", ["--device", "openvino-cpu", "--low-bit", "fp16"]),
        ("gemma3", []),
        ("gemma3", ["--kv-cache", "int8"]),
        ("qwen3_5_text", []),
    ],
)
@pytest.mark.parametrize(("before", "drops"), [(4, False), (15, True), (16, False)])
def test_a_resumed_chat_goes_on_with_the_same_tokens(
    nybble, tiny, tmp_path, name, options, before, drops
):
    lines, file = messages(before + 2, seed=before), tmp_path / "a chat é"
    env = {"NYBBLE_OPENVINO": Path(find_spec("openvino").origin).parent, "XDG_CACHE_HOME": tmp_path}

    def chat(said, *more):
        common = ["--context", 512, "-n", 12, "--json", *GREEDY, *options]
        return nybble("chat", tiny(name), *common, *more, input="\n".join(said), env=env)

    whole = chat([*lines[:before], f"/save {file}", *lines[before:]], "--system", "Hi")
    resumed = chat(lines[before:], "--resume", file)
    assert resumed.stdout == whole.stdout
    _, prompt, cached = turns(resumed.stderr)[0]
    assert turns(whole.stderr)[before][0] == drops
    assert drops or prompt - cached == len(f"{lines[before]};a:")


def test_a_chat_with_an_image_resumes(nybble, tmp_path):
    with torch.no_grad():
        vision_models.FAMILIES["qwen2-vl"](folder := tmp_path / "model")
    vision_models.picture(60, 40).save(image := tmp_path / "picture.png")
    file, options = tmp_path / "chat", ["-n", 4, "--json", *GREEDY]
    whole = nybble("chat", folder, *options, input=f"/image {image}\nHi\n/save {file}\nAnd?")
    image.unlink()
    resumed = nybble("chat", folder, *options, "--resume", file, input="And?")
    assert resumed.stdout == whole.stdout
    assert turns(resumed.stderr)[0][1:] == turns(whole.stderr)[1][1:]


def test_images_outlast_other_weights_and_a_model_that_reads_only_text(nybble, tiny, tmp_path):
    with torch.no_grad():
        vision_models.FAMILIES["qwen2-vl"](folder := tmp_path / "model")
    vision_models.picture(60, 40).save(image := tmp_path / "picture.png")
    file, options = tmp_path / "chat", ["-n", 4, "--json", *GREEDY]
    nybble("chat", folder, *options, "--save", file, input=f"/image {image}\nHi")

    going_on = [*options, "--resume", file, "--save", file]
    blind = nybble("chat", tiny("llama"), *going_on, input="And")
    assert "without seeing the chat's images" in blind.stderr
    assert image.read_bytes() in file.read_bytes()
    seeing = nybble("chat", folder, *going_on, "--low-bit", "sym_int8", input="So")
    assert [said["content"] for said in json.loads(seeing.stdout)["messages"]][::2] == [
        "Hi",
        "And",
        "So",
    ]
    assert "[image " in seeing.stderr


def test_a_real_model_remembers_after_resuming(nybble, saved_smollm2, tmp_path):
    options = ["--temperature", 0, "-n", 24]
    nybble("chat", saved_smollm2, *options, "--save", tmp_path / "c", input="My name is Ottoline.")
    result = nybble(
        "chat", saved_smollm2, *options, "--resume", tmp_path / "c", input="What is my name?"
    )
    assert "Ottoline" in result.stdout
    _, prompt, cached = turns(result.stderr)[0]
    assert prompt - cached <= 12


@pytest.fixture
def saved(nybble, tiny, tmp_path):
    file = tmp_path / "chat"
    nybble("chat", tiny("llama"), "-n", 4, "--save", file, input="\n".join(messages(5)))
    return file


def test_another_model_gets_the_messages_but_only_the_same_one_the_cache(
    nybble, tiny, saved, tmp_path
):
    def resume(model, *options):
        result = nybble("chat", model, "--resume", saved, "--json", *options)
        assert [said["content"] for said in json.loads(result.stdout)["messages"]][::2] == messages(
            5
        )
        assert ("with 0 tokens" in result.stderr) == ("computes the cache again" in result.stderr)
        return result.stderr

    assert "another model (llama" in resume(tiny("gemma3"))
    assert "this one is llama" in resume(tiny("llama"), "--low-bit", "sym_int8")
    assert "cache type f16" in resume(tiny("llama"), "--kv-cache", "int8")
    nybble("convert", tiny("llama"), tmp_path / "converted")
    assert "with 0 tokens" not in resume(tmp_path / "converted")
    assert "with 0 tokens" in resume(tiny("llama"), "--context", 64)

    copy = shutil.copytree(tiny("llama"), tmp_path / "copy")
    assert "with 0 tokens" not in resume(copy)
    config = (copy / "config.json").read_text()
    (copy / "config.json").write_text(config.replace("{", '{"rope_theta": 500000, ', 1))
    assert "other weights" in resume(copy)
    (copy / "config.json").write_text(config)
    weights = (copy / "model.safetensors").read_bytes()
    (copy / "model.safetensors").write_bytes(weights[:-1000] + bytes(400) + weights[-600:])
    assert "other weights" in resume(copy)


def test_any_damage_is_refused(nybble, tiny, saved):
    whole, draw = saved.read_bytes(), random.Random(0)
    for at in [0, 8, 16, 23, len(whole) - 1, *draw.sample(range(len(whole)), 12)]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
            saved.write_bytes(damaged)
            assert str(saved) in nybble("chat", tiny("llama"), "--resume", saved, status=1).stderr


def test_saving_replaces_only_a_saved_chat(nybble, tiny, saved, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    (link := tmp_path / "link").symlink_to(saved)
    before = saved.read_bytes()
    said = f"Hi\n/save {notes}\n/save {tmp_path}\n/save\n/save {link}"
    stderr = nybble("chat", tiny("llama"), "-n", 1, "--resume", saved, input=said, status=1).stderr
    assert stderr.count("is not a saved chat") == 2
    assert "/save needs the name of a file" in stderr
    assert notes.read_text() == "mine"
    assert link.is_symlink()
    assert saved.read_bytes() != before


def full_at(size):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return limit_files


def test_a_full_disk_leaves_the_earlier_chat(nybble, tiny, saved):
    before = saved.read_bytes()
    command = [nybble.path, "chat", tiny("llama"), "-n", "1", "--resume", saved, "--save", saved]
    result = subprocess.run(
        command, input=b"Hi " * 50, capture_output=True, preexec_fn=full_at(300)
    )
    assert result.returncode == 1
    assert b"cannot write" in result.stderr
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_disk_too_full_for_the_cache_still_takes_the_turns(nybble, tiny, tmp_path):
    command = [nybble.path, "chat", tiny("llama"), "-n", "1", "--save", file := tmp_path / "chat"]
    result = subprocess.run(
        command, input=b"Hi " * 50, capture_output=True, preexec_fn=full_at(3000)
    )
    assert result.returncode == 1
    assert b"but not the cache" in result.stderr
    assert "Resumed 2 messages" in nybble("chat", tiny("llama"), "--resume", file).stderr


def test_a_kill_while_saving_leaves_a_whole_chat(nybble, tiny, saved):
    command = [nybble.path, "chat", tiny("llama"), "-n", "1", "--resume", saved]
    draw = random.Random(0)
    for _ in range(12):
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as chat:
            chat.stdin.write(f"/save {saved}\n".encode() * 200)
            chat.stdin.flush()
            assert any(line.startswith(b"Saved") for line in chat.stderr)
            time.sleep(draw.random() / 50)
            chat.kill()
        assert "Resumed 10 messages" in nybble(*command[1:]).stderr


def test_max_memory_chooses_the_context(nybble, smollm2):
    def context(size):
        info = nybble.json("info", smollm2, "--max-memory", size, "--device", "cpu", "--json")
        assert info["memory"]["total_bytes"] < info["memory"]["budget_bytes"]
        return info["context"], info["memory"]["budget_bytes"]

    assert context("1.5GiB") == (8192, 3 << 29)
    assert 512 <= context("250M")[0] < context("0.3 gb")[0] < 8192
    stderr = nybble("run", smollm2, "-p", "Hi", "--max-memory", "100M", status=1).stderr
    assert "max_memory is 100 MB" in stderr
    for size in ("4", "-1G", "1.2.3G", "4X", "G", "", "1e9", "99999999T"):
        assert "--max-memory" in nybble("info", smollm2, f"--max-memory={size}", status=2).stderr
