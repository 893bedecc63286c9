"""The Auto classes: their options, devices, and saved folders."""

import json
import shutil
import struct
import weakref
from pathlib import Path

import nybble
import nybble.transformers
import pytest
import torch
import transformers
from nybble import NybbleWarning
from nybble.transformers import AutoModelForCausalLM, npu_model

load = AutoModelForCausalLM.from_pretrained


def error(model, reference, ids):
    with torch.no_grad():
        expected = reference(ids).logits
        return float((model(ids).logits - expected).norm() / expected.norm())


def contents(folder):
    return {file.name: file.is_file() and file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    ("options", "low_bit"),
    [
        ({}, "f32"),
        ({"torch_dtype": torch.bfloat16}, "bf16"),
        ({"dtype": "float16"}, "fp16"),
        ({"load_in_4bit": True, "torch_dtype": "auto"}, "sym_int4"),
        ({"load_in_4bit": True, "load_in_low_bit": "sym_int8"}, "sym_int8"),
        ({"load_in_4bit": True, "cpu_embedding": True, "disable_optimize_pre": True}, "sym_int4"),
        ({"use_cache": True, "attn_implementation": "eager", "device_map": "cpu"}, "f32"),
        ({"speculative": False, "imatrix": None, "model_hub": "huggingface"}, "f32"),
    ],
)
def test_options_choose_the_type(options, low_bit, folders):
    assert load(folders["llama"], **options).engine.info.low_bit == low_bit


def test_more_bits_where_they_are_asked_for(folders, theirs, ids):
    plain = load(folders["llama"], load_in_low_bit="sym_int4")
    for options in ({"mixed_precision": True}, {"modules_to_not_convert": ["lm_head", "mlp"]}):
        better = load(folders["llama"], load_in_low_bit="sym_int4", **options)
        assert better.get_memory_footprint() > plain.get_memory_footprint()
        assert error(better, theirs, ids) < error(plain, theirs, ids)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("model_hub", "modelscope"),
        ("gguf_file", "a.gguf"),
        ("load_in_four_bits", True),
    ],
)
def test_an_option_is_refused_by_name(name, value, folders):
    with pytest.raises((NotImplementedError, TypeError), match=name):
        load(folders["llama"], **{name: value})


def test_imatrix_steers_the_rounding(folders, tmp_path):
    plain = load(folders["llama"], load_in_4bit=True)
    name, width = b"blk.0.attn_v.weight", plain.config.hidden_size
    values = torch.logspace(-3, 0, width).numpy().tobytes()
    header = struct.pack(f"<ii{len(name)}sii", 1, len(name), name, 1, width)
    (tmp_path / "imatrix.dat").write_bytes(header + values)
    with pytest.warns(UserWarning, match="the importance matrix .* lacks"):
        guided = load(folders["llama"], load_in_4bit=True, imatrix=tmp_path / "imatrix.dat")
    ids = torch.tensor([[1, 2, 3]])
    assert not torch.equal(guided(ids).logits, plain(ids).logits)


def test_other_refusals(folders, tmp_path):
    with pytest.raises(nybble.Error, match=r"int3.*sym_int4"):
        load(folders["llama"], load_in_low_bit="int3")
    with pytest.raises(FileNotFoundError, match="no folder"):
        load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="from_pretrained"):
        AutoModelForCausalLM.load_low_bit(folders["llama"])


def test_the_table_names_everything():
    text = (Path(__file__).parents[3] / "docs/reference/migrating.md").read_text()
    for name in nybble.transformers.__all__:
        assert f"`{name}`" in text


def test_what_only_transformers_reads_still_ends_in_the_engine(folders, theirs, tmp_path, ids):
    shutil.copy(folders["llama"] / "config.json", tmp_path)
    torch.save(theirs.state_dict() | {"spare": torch.ones(1)}, tmp_path / "pytorch_model.bin")
    changed = transformers.AutoModelForCausalLM.from_pretrained(folders["llama"], rms_norm_eps=0.5)
    for model, reference in (
        (load(tmp_path), theirs),
        (load(folders["llama"], rms_norm_eps=0.5), changed),
    ):
        assert model.engine.info.family == "llama"
        assert error(model, reference, ids) < 1e-4


def test_no_remote_code_runs_for_our_families(folders, tmp_path):
    folder = shutil.copytree(folders["llama"], tmp_path / "model")
    (folder / "own.py").write_text("raise SystemExit('the remote code ran')")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    for options in ({}, {"rms_norm_eps": 0.5}, {"optimize_model": False}):
        model = load(folder, load_in_4bit=True, trust_remote_code=True, **options)
        model.save_low_bit(tmp_path / "saved")
        again = AutoModelForCausalLM.load_low_bit(tmp_path / "saved", trust_remote_code=True)
        assert type(again).__name__ == "LlamaForCausalLM"


REMOTE_CODE = """
import torch, transformers

class OwnConfig(transformers.PretrainedConfig):
    model_type = "own"

class OwnModel(transformers.PreTrainedModel):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.layer = torch.nn.Linear(32, 4)
        self.post_init()

    def chat(self):
        return self.layer(torch.ones(32)).tolist()
"""


def test_a_model_with_its_own_code(tmp_path):
    (tmp_path / "own.py").write_text(REMOTE_CODE)
    classes = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    weights = {"layer.weight": torch.ones(4, 32), "layer.bias": torch.arange(4.0)}
    torch.save(weights, tmp_path / "pytorch_model.bin")
    auto = nybble.transformers.AutoModel
    with pytest.warns(NybbleWarning, match="linear layers"):
        model = auto.from_pretrained(tmp_path, load_in_4bit=True, trust_remote_code=True)
    assert model.chat() == pytest.approx([32, 33, 34, 35], rel=0.01)
    model.save_low_bit(tmp_path / "saved")
    assert auto.load_low_bit(tmp_path / "saved", trust_remote_code=True).chat() == model.chat()


def test_remote_code_runs_for_a_task_that_the_engine_lacks(folders, tmp_path):
    folder = shutil.copytree(folders["llama"], tmp_path / "model")
    (folder / "own.py").write_text("import transformers\nclass Own(transformers.LlamaModel): ...")
    config = json.loads((folder / "config.json").read_text())
    config |= {"auto_map": {"AutoModel": "own.Own"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.warns(NybbleWarning, match="Own runs in PyTorch"):
        nybble.transformers.AutoModel.from_pretrained(folder, trust_remote_code=True)


def test_a_model_in_pytorch_has_the_attention_that_was_asked_for(folders, tmp_path, ids):
    options = {"optimize_model": False, "attn_implementation": "eager"}
    model = load(folders["llama"], load_in_4bit=True, **options)
    model.save_low_bit(tmp_path)
    for each in (model, AutoModelForCausalLM.load_low_bit(tmp_path, **options)):
        assert each(ids, output_attentions=True).attentions[0].shape == (1, 4, 9, 9)


def test_a_replaced_module_is_not_dropped(make, ids):
    model, reference = make("llama"), make("llama")
    for each in (model, reference):
        each.model.layers[0].mlp.act_fn = torch.nn.ReLU()
    with pytest.warns(NybbleWarning, match=r"layers\.0\.mlp\.act_fn"):
        nybble.optimize_model(model, "f32")
    assert error(model, reference, ids) < 1e-4


def test_a_family_that_we_lack_says_so(folders, make, ids):
    with pytest.warns(NybbleWarning, match=r"linear layers.*gpt_neox") as caught:
        model = load(folders["gpt_neox"], load_in_low_bit="sym_int8")
    assert caught[0].filename == __file__
    assert isinstance(model, transformers.GPTNeoXForCausalLM)
    assert 0 < error(model, make("gpt_neox"), ids) < 0.05


@pytest.mark.parametrize("family", ["llama", "qwen2", "gpt2", "gpt_neox"])
@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.filterwarnings("ignore:GPTNeoXForCausalLM runs in PyTorch")
def test_saved_equals_quantized_on_load(family, whole, folders, tmp_path, ids):
    model = load(folders[family], load_in_4bit=True, optimize_model=whole)
    model.generation_config.max_new_tokens = 7
    model.save_low_bit(tmp_path / "new/folder")
    for loader in (AutoModelForCausalLM.load_low_bit, load):
        again = loader(tmp_path / "new/folder")
        assert hasattr(again, "engine") == (whole and family != "gpt_neox")
        assert error(again, model, ids) == 0
        assert again.generation_config.max_new_tokens == 7
        assert torch.equal(again.generate(ids), model.generate(ids))


def test_saving_keeps_what_else_the_folder_has(folders, tokenizer, tmp_path, ids):
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    for family, whole in (("llama", True), ("llama", True), ("gpt2", False), ("qwen2", True)):
        model = load(folders[family], load_in_4bit=True, optimize_model=whole)
        model.save_low_bit(tmp_path)
        assert error(AutoModelForCausalLM.load_low_bit(tmp_path), model, ids) == 0
        assert before.items() <= contents(tmp_path).items()
    added = contents(tmp_path).keys() - before.keys()
    assert added == {"config.json", "generation_config.json", "nybble.safetensors"}


def test_whose_tokenizer_and_settings_are_saved(folders, tmp_path):
    saved = tmp_path / "saved"
    sources = {name: shutil.copytree(folders[name], tmp_path / name) for name in ("llama", "gpt2")}
    (sources["llama"] / "chat_template.jinja").write_text("llama's")
    for name, source in sources.items():
        (source / "tokenizer_config.json").write_text(json.dumps({"chat_template": name}))
    model = load(sources["llama"], use_cache=False)
    model.save_low_bit(saved)
    (saved / "chat_template.jinja").write_text("the script's")
    model.config.pad_token_id = 5
    model.save_low_bit(saved)
    config = AutoModelForCausalLM.load_low_bit(saved).config
    assert (config.use_cache, config.pad_token_id) == (False, 5)
    assert (saved / "chat_template.jinja").read_text() == "the script's"

    load(sources["gpt2"]).save_low_bit(saved)
    assert "gpt2" in (saved / "tokenizer_config.json").read_text()
    assert not (saved / "chat_template.jinja").exists()


@pytest.mark.parametrize("whole", [True, False])
def test_a_folder_named_like_a_file_is_refused(whole, folders, tmp_path):
    with pytest.raises(ValueError, match="writes a folder"):
        load(folders["llama"], optimize_model=whole).save_low_bit(tmp_path / "out.gguf")
    assert not contents(tmp_path)


def test_a_failed_save_changes_nothing(folders, ours, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"model\.safetensors"):
        ours.save_low_bit(folders["llama"])
    ours.save_low_bit(tmp_path)
    before = contents(tmp_path)

    def full_disk(file, target):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("nybble._core.publish_file", full_disk)
    other = load(folders["gpt2"], load_in_4bit=True, optimize_model=False)
    for folder in (tmp_path, tmp_path / "new"):
        with pytest.raises(nybble.FileError, match="No space"):
            other.save_low_bit(folder)
    assert contents(tmp_path) == before


@pytest.mark.usefixtures("no_accelerator")
@pytest.mark.parametrize("whole", [True, False])
def test_devices(whole, folders, ids):
    model = load(folders["llama"], load_in_4bit=True, optimize_model=whole)
    expected = model.generate(ids)
    for device, name in (("xpu", "GPU"), (torch.device("xpu:0"), "GPU"), ("npu", "NPU")):
        with pytest.warns(NybbleWarning, match=f"runs on the CPU, not on the {name}: .+"):
            assert model.to(device) is model
    with pytest.raises(nybble.DeviceError, match="cuda"):
        model.to("cuda")
    assert torch.equal(model.to("cpu").eval().generate(ids), expected)
    assert (model.half().dtype, model.device.type) == (torch.float16, "cpu")
    assert model(ids).logits.isfinite().all()


def test_moving_to_a_device_that_is_there(folders, ids, monkeypatch, tmp_path):
    monkeypatch.setitem(nybble.optimize.devices._ENGINE_NAMES, "xpu", "reference")
    model = load(folders["llama"], load_in_low_bit="sym_int8", modules_to_not_convert=["mlp"])
    before = load(folders["llama"], load_in_low_bit="sym_int8", modules_to_not_convert=["mlp"])
    assert model.to("xpu").engine.info.decode_device == "reference"
    assert error(model, before, ids) < 0.05
    assert model.cpu().engine.info.decode_device == "cpu"
    model.save_low_bit(tmp_path)
    assert error(AutoModelForCausalLM.load_low_bit(tmp_path), before, ids) == 0


@pytest.mark.usefixtures("no_accelerator")
def test_npu_classes(folders, tmp_path, ids):
    options = {"max_context_len": 128, "max_prompt_len": 64, "transpose_value_cache": True}
    with pytest.warns(NybbleWarning, match="not on the NPU"):
        model = npu_model.AutoModelForCausalLM.from_pretrained(
            folders["llama"], save_directory=tmp_path, quantization_group_size=0, **options
        )
    assert (model.engine.info.low_bit, model.engine.info.context) == ("sym_int4", 128)
    with pytest.warns(NybbleWarning, match="not on the NPU"):
        again = npu_model.AutoModelForCausalLM.load_low_bit(tmp_path, **options)
    assert error(again, model, ids) == 0


@pytest.mark.parametrize("whole", [True, False])
def test_del_frees_at_once(whole, folders, ids):
    model = load(folders["llama"], load_in_4bit=True, optimize_model=whole)
    model.generate(ids)
    reference = weakref.ref(model)
    del model
    assert reference() is None
