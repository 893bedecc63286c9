"""GGUF files through the program, against the gguf package and llama.cpp."""

import json
import shutil
import struct
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf_files import convert, finish, random_blocks
from mock_hub import MockHub
from safetensors.numpy import save_file
from tokenizers import ByteLevelBPETokenizer

ROOT = Path(__file__).resolve().parents[2]
ENCODINGS = {
    **{"F32": "f32", "F16": "fp16", "BF16": "bf16", "Q8_0": "sym_int8"},
    **{"Q4_0": "sym_int4", "Q4_1": "asym_int4", "Q5_0": "sym_int5", "Q5_1": "asym_int5"},
    **{name: name.lower() for name in ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]},
    **{name: name.lower() for name in ["IQ4_NL", "IQ4_XS", "MXFP4"]},
}
TEMPLATE = "{% for m in messages %}{{ bos_token + m.content }}<|im_end|>{% endfor %}"
TEXT = "A low-bit model answers as it did before, in a quarter of the bytes. Ünïcödé 模型"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A Llama with a tokenizer, and with rows that hold one block of any type."""
    folder = tmp_path_factory.mktemp("llama")
    tokenizer = ByteLevelBPETokenizer()
    special = ["<s>", "<stop>", "<|im_end|>"]
    tokenizer.train_from_iterator([TEXT] * 2, 280, special_tokens=special, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    names = {"bos_token": "<s>", "eos_token": "<stop>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(names))
    config = {"model_type": "llama", "vocab_size": 280, "num_hidden_layers": 1}
    config |= {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4}
    config |= {"max_position_embeddings": 128, "rms_norm_eps": 1e-5}
    (folder / "config.json").write_text(json.dumps(config))
    layer = [f"self_attn.{part}_proj" for part in "qkvo"]
    layer += [f"mlp.{part}_proj" for part in ("gate", "up", "down")]
    shapes = {f"model.layers.0.{name}": (256, 256) for name in layer}
    shapes |= {"model.embed_tokens": (280, 256), "lm_head": (280, 256), "model.norm": 256}
    shapes |= {f"model.layers.0.{name}_layernorm": 256 for name in ("input", "post_attention")}
    rng = np.random.default_rng(0)
    tensors = {
        f"{name}.weight": rng.normal(shape == 256, 0.08, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.fixture
def write(folder, tmp_path):
    def write(name="模型 é.gguf", store=Type.Q8_0, **options):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        return convert(folder, tmp_path / name, store, pre="gpt-2", **options)

    return write


@pytest.fixture
def answer(nybble):
    def answer(model, *options, **run):
        arguments = ["-p", TEXT, "-n", 8, "--ignore-eos", "--temperature", 0, "--threads", 1]
        result = nybble.json("run", model, *arguments, "--json", *options, **run)
        return {key: result[key] for key in ("prompt_token_ids", "token_ids", "logprobs", "text")}

    return answer


@pytest.mark.parametrize("name", ENCODINGS)
def test_each_type_decodes_as_in_the_gguf_package(driver, tmp_path, name):
    kind = Type[name]
    blocks = random_blocks(kind, (3, 13, 768), np.random.default_rng(kind), scale=1e30)
    writer = gguf.GGUFWriter(tmp_path / "blocks.gguf", "none")
    writer.add_tensor("stack", blocks, raw_dtype=kind)
    finish(writer)
    result = driver("gguf_driver")(tmp_path / "blocks.gguf", tmp_path / "values")
    assert result.stdout.split() == [ENCODINGS[name]]
    expected = gguf.dequantize(blocks, kind).ravel()
    np.testing.assert_array_equal(np.fromfile(tmp_path / "values", np.float32), expected)


@pytest.mark.parametrize("name", ["Q5_1", "Q4_K", "Q6_K", "MXFP4"])
def test_a_quantized_model_runs_and_saves_as_it_is(nybble, write, answer, tmp_path, name):
    def blocks(tensor, values):
        rng = np.random.default_rng(list(tensor.encode()))
        return random_blocks(Type[name], values.shape, rng, scale=0.25, variety=8), Type[name]

    file = write(store=blocks)
    floats = write("floats.gguf", lambda *tensor: (gguf.dequantize(*blocks(*tensor)), None))
    assert nybble.json("info", file, "--json")["low_bit"] == ENCODINGS[name]
    exact = answer(floats, "--low-bit", "f32")
    assert answer(file, "--low-bit", "f32") == exact
    ours = answer(file)  # with activations in 8 bits
    assert ours["logprobs"][0] == pytest.approx(exact["logprobs"][0], abs=0.05)

    nybble("convert", file, tmp_path / "saved")
    file.unlink()
    assert answer(tmp_path / "saved") == ours


def test_a_float_file_is_quantized_as_its_folder_is(nybble, folder, write, answer):
    file = write(store=Type.F32)
    assert answer(file, "--low-bit", "f32") == answer(folder, "--low-bit", "f32")
    assert answer(file) == answer(folder)
    assert nybble.json("info", file, "--json")["bits_per_weight"] < 7


def test_auto_keeps_the_float_matrices_of_a_quantized_file(nybble, write):
    def mixed(name, values):
        kind = Type.Q8_0 if "ffn_up" in name else Type.F16
        return gguf.quantize(values, kind), kind

    assert nybble.json("info", write(store=mixed), "--json")["bits_per_weight"] > 15


def test_samplers_that_nybble_lacks_are_named(nybble, write):
    file = write(edit=lambda writer, _: writer.add_int32("general.sampling.mirostat", 2))
    assert "sets mirostat, which Nybble does not apply" in nybble("info", file).stderr


def test_a_named_template_replaces_the_files_own_when_saved(nybble, write, tmp_path):
    (tmp_path / "mine.jinja").write_text("mine")
    nybble("convert", write(), tmp_path / "saved", "--chat-template", tmp_path / "mine.jinja")
    chat = json.dumps({"messages": [{"role": "user", "content": "a"}]})
    assert nybble.json("tokenize", write(), "--chat", input=chat)["text"] == "<s>a<|im_end|>"
    assert nybble.json("tokenize", tmp_path / "saved", "--chat", input=chat)["text"] == "mine"


@pytest.mark.parametrize("template", [TEMPLATE, TEMPLATE.replace("bos_token + ", "")])
def test_a_chat_has_one_bos_if_the_file_adds_it(nybble, write, template):
    def edit(writer, _):
        writer.add_add_bos_token(True)
        writer.add_chat_template(template)

    chat = json.dumps({"messages": [{"role": "user", "content": "a"}]})
    expected = nybble.json("tokenize", write("usual.gguf"), "--chat", input=chat)["ids"]
    assert nybble.json("tokenize", write(edit=edit), "--chat", input=chat)["ids"] == expected


def test_the_end_of_a_turn_stops_though_its_type_is_text(nybble, write, tmp_path):
    file = write(edit=lambda writer, _: writer.add_token_types([3, 3] + [1] * 278))
    nybble("convert", file, tmp_path / "saved")
    settings = json.loads((tmp_path / "saved/generation_config.json").read_text())
    assert settings["eos_token_id"] == [1, 2]


def test_a_vocabulary_alone_tokenizes(nybble, folder, write):
    file = write(edit=lambda _, tensors: tensors.clear())
    expected = nybble.json("tokenize", folder, input=TEXT)
    assert nybble.json("tokenize", file, input=TEXT) == expected
    assert "only a vocabulary" in nybble("info", file, status=1).stderr


def test_a_file_without_a_tokenizer_runs_ids(nybble, folder, tmp_path):
    file = convert(folder, tmp_path / "ids.gguf")
    nybble("convert", file, tmp_path / "saved")
    for model in (file, tmp_path / "saved"):
        nybble("run", model, "--prompt-ids", "1,2", "-n", 1)
        assert "holds no tokenizer" in nybble("run", model, "-p", "a", status=1).stderr


def test_split_files_open_from_any_part_or_their_folder(nybble, write, answer, tmp_path):
    expected = answer(write())
    write("parts/m.gguf", split_max_tensors=5, small_first_shard=True)
    parts = sorted((tmp_path / "parts").iterdir())
    assert len(parts) == 4
    for model in (parts[0], parts[2], tmp_path / "parts"):
        assert answer(model) == expected

    shutil.copy(parts[1], parts[3])
    assert f"{parts[3]} is not part 4 of 4" in nybble("info", parts[0], status=1).stderr
    parts[3].unlink()
    assert f"{parts[3]} is missing" in nybble("info", parts[0], status=1).stderr
    nybble("tokenize", parts[1], input="a")
    renamed = parts[0].rename(tmp_path / "renamed.gguf")
    assert "one of 4 parts" in nybble("info", renamed, status=1).stderr


def test_folders_and_nameless_files(nybble, folder, write, answer, tmp_path):
    expected = answer(write("one/m.GGUF"))
    (tmp_path / "one/config.json").write_text("{}")
    assert answer(tmp_path / "one") == answer(write("blobs/sha256-00")) == expected
    write("one/other.gguf")
    assert "m.GGUF, other.gguf" in nybble("info", tmp_path / "one", status=1).stderr
    shutil.copytree(folder, tmp_path / "one", dirs_exist_ok=True)
    assert answer(tmp_path / "one") == answer(folder)


def test_hub_ids(write, answer, tmp_path):
    files = [write("m-Q8_0.gguf"), write("m-Q4_0.gguf", Type.Q4_0)]
    hub = MockHub({file.name: file.read_bytes() for file in files})
    env = {"HF_ENDPOINT": hub.api.url, "HF_HUB_CACHE": tmp_path / "cache", "HF_TOKEN": "none"}
    try:
        for tag, file in [(":Q8_0", files[0]), (":m-Q8_0.gguf", files[0]), ("", files[1])]:
            assert answer("owner/name" + tag, env=env) == answer(file)
    finally:
        hub.close()


def test_perplexity(nybble, folder, write, tmp_path):
    (tmp_path / "text").write_text(TEXT * 3)
    options = ["--text", tmp_path / "text", "--against", folder, "--json"]
    assert 0 < nybble.json("perplexity", write(), *options)["kl_divergence"] < 0.01


@pytest.mark.slow
def test_bench(nybble, write):
    options = ["--prompt-tokens", 4, "--output-tokens", 2, "--trials", 1, "--json"]
    assert "sym_int8" in nybble("bench", write(), *options).stdout


@pytest.mark.parametrize("name", ["IQ1_S", "IQ2_XXS", "IQ3_S", "TQ1_0"])
def test_other_types_are_refused_by_name(nybble, write, name):
    def zeros(_, values):
        return np.zeros(gguf.quant_shape_to_byte_shape(values.shape, Type[name]), np.uint8), Type[
            name
        ]

    assert f"has type {name}" in nybble("info", write(store=zeros), status=1).stderr


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda w, _: w.add_string("general.architecture", "mamba"), '"mamba", a family'),
        (lambda w, _: w.add_string("general.architecture", "clip"), "a vision tower"),
        (lambda w, _: w.add_type("adapter"), "an adapter"),
        (lambda w, _: w.add_head_count(0), "llama.attention.head_count is 0"),
        (lambda w, _: w.add_head_count_kv(2), "blk.0.attn_k.weight does not have the 128 rows"),
        (lambda w, _: w.add_feed_forward_length([256, 512]), "differs from layer to layer"),
        (lambda w, _: w.add_layer_norm_rms_eps(float("nan")), 'rms_epsilon is "NaN"'),
        (lambda w, _: w.add_causal_attention(False), "attention.causal is false"),
        (lambda w, _: w.add_string("llama.rope.scaling.type", "new"), "rope.scaling.type"),
        (lambda _, t: t.pop("blk.0.ffn_up.weight"), "no tensor model.layers.0.mlp.up_proj"),
        (lambda _, t: t.update({"blk.0.ffn_up.scale": [2]}), "holds tensor blk.0.ffn_up.scale"),
    ],
)
def test_files_that_would_run_wrongly_are_refused(nybble, write, edit, cause):
    assert cause in nybble("info", write(edit=edit), status=1).stderr


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "is cut short"),
        (lambda data: b"", "is not a GGUF file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: b"tjgg" + data[4:], "GGML format"),
        (lambda data: b"GGUF" + struct.pack("<I", 1) + data[8:], "version 1 of GGUF"),
        (lambda data: b"GGUF" + struct.pack(">I", 3) + data[8:], "big-endian"),
        (lambda data: data[:8] + struct.pack("<Q", 2**60) + data[16:], "tensors, and the limit"),
    ],
)
def test_damaged_files(nybble, write, damage, cause):
    file = write()
    file.write_bytes(damage(file.read_bytes()))
    error = nybble("info", file, status=1).stderr
    assert cause in error
    assert file.name in error


def test_version_2_and_another_alignment(write, answer):
    file = write("old.gguf", edit=lambda writer, _: writer.add_custom_alignment(256))
    file.write_bytes(b"GGUF" + struct.pack("<I", 2) + file.read_bytes()[8:])
    assert answer(file) == answer(write())


@pytest.fixture(scope="module")
def smollm2_f16(smollm2, tmp_path_factory):
    return convert(smollm2, tmp_path_factory.mktemp("gguf") / "F16.gguf", Type.F16, pre="smollm")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Q4_K_M", "Q4_0", "F16"])
def test_perplexity_is_that_of_llama_cpp(nybble, smollm2_f16, tmp_path, kind):
    """llama.cpp quantizes the file, and tokenizes and scores the text, by itself."""
    file, text = smollm2_f16.with_stem(kind), tmp_path / "text"
    text.write_text(" ".join((ROOT / "LICENSE").read_text().split()))
    script = Path(__file__).with_name("llama_cpp_perplexity.py")
    command = [ROOT / "scripts/python.sh", "bench", script, smollm2_f16, kind, file, text, "512"]
    theirs = json.loads(subprocess.check_output(command))
    options = ["--low-bit", "fp16" if kind == "F16" else "auto", "--threads", 1, "--json"]
    ours = nybble.json("perplexity", file, "--text", text, "--context", 512, *options)
    print(f"{kind}: {ours['perplexity']:.3f}, and in llama.cpp {theirs['perplexity']:.3f}")
    assert ours["scored_tokens"] == theirs["scored_tokens"] > 1500
    assert ours["perplexity"] == pytest.approx(theirs["perplexity"], rel=0.01)
