"""`optimize_model`, `compile`, and the way back from a saved folder."""

import copy
import gc
import shutil
import sys
import weakref
from pathlib import Path

import nybble
import pytest
import torch
import transformers
from nybble import NybbleWarning, optimize_model
from nybble.compiler import CompilerConfig
from nybble.optimize import load_low_bit, low_memory_init
from nybble.optimize.packed_weight import PackedWeight
from nybble.transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM
from nybble.utils import BenchmarkWrapper
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

SAVED_V1 = Path(__file__).parent / "saved-layers-v1"


class Transposing(nn.Linear):
    def forward(self, rows):
        return rows @ self.weight.T + self.bias


class Casting(nn.Linear):
    def forward(self, rows):
        return nn.functional.linear(rows, self.weight.to(rows.dtype), bias=self.bias)


class Network(nn.Module):
    """Has each way in which models use a matrix. Each saved-layers folder holds one."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(21, 40)
        self.layers = nn.Sequential(
            nn.Linear(40, 33), nn.LayerNorm(33), Transposing(33, 18), Casting(18, 40)
        )
        self.lm_head = nn.Linear(40, 21, bias=False)
        self.lm_head.weight = self.table.weight
        self.register_buffer("gain", torch.rand(40))
        self.register_buffer("steps", torch.arange(40) / 40, persistent=False)

    def forward(self, ids):
        return self.lm_head(self.layers(self.table(ids)) * self.gain + self.steps)


def network():
    torch.manual_seed(0)
    return Network()


def error(got, expected):
    return float((got - expected).detach().norm() / expected.detach().norm())


IDS = torch.arange(21).view(3, 7)


@pytest.mark.parametrize(
    ("low_bit", "bound"),
    [("sym_int4", 0.15), ("sym_int8", 0.02), ("bf16", 0.01), ("fp16", 1e-3), ("f32", 1e-5)],
)
def test_any_module(low_bit, bound, monkeypatch):
    reference, model = network(), network()
    floats = weakref.ref(model.layers[0].weight)
    assert optimize_model(model, low_bit) is model
    assert floats() is None
    assert model.layers[2].weight.matrix.low_bit == low_bit
    monkeypatch.delattr(PackedWeight, "dequantize")  # so all of it runs on the packed bytes
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            assert error(model(IDS), reference(IDS)) < bound
            assert model(IDS[:0]).shape == (0, 7, 21)


def test_a_packed_weight_passes_for_a_tensor():
    model = optimize_model(network(), "sym_int8")
    assert model.table.weight.matrix is model.lm_head.weight.matrix
    assert torch.equal(model.table(IDS), model.table.weight[IDS])
    assert error(model.layers[0].weight[3:] * 2, network().layers[0].weight[3:] * 2) < 0.01
    with pytest.raises(IndexError):
        model.table(torch.tensor([21]))
    with pytest.raises(NotImplementedError, match="cannot be changed"):
        model.layers[0].weight.data.mul_(2)

    floats = network()
    floats.load_state_dict(model.state_dict())
    assert error(copy.deepcopy(model)(IDS), floats(IDS)) < 0.02
    rows = torch.randn(5, 40, requires_grad=True)
    got, expected = (torch.autograd.grad(m.layers(rows).sum(), rows)[0] for m in (model, floats))
    assert error(got, expected) < 0.03
    assert model.bfloat16()(IDS).dtype == torch.bfloat16


def test_layers_of_torch_that_read_weights_themselves():
    torch.manual_seed(0)
    reference = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True).eval()
    model = optimize_model(copy.deepcopy(reference), "sym_int8")
    rows = torch.randn(2, 5, 32)
    with torch.no_grad():
        assert 0 < error(model(rows), reference(rows)) < 0.02


def test_which_layers_are_converted(make):
    model = optimize_model(
        make("llama"), optimize_llm=False, modules_to_not_convert=["1.mlp"], mixed_precision=True
    )
    assert model.lm_head.weight.matrix.low_bit == "sym_int8"
    assert model.model.layers[0].mlp.up_proj.weight.matrix.low_bit == "sym_int4"
    assert type(model.model.layers[1].mlp.up_proj) is nn.Linear
    with pytest.warns(NybbleWarning, match="'nowhere'"):
        optimize_model(network(), modules_to_not_convert=["nowhere"])
    with pytest.warns(NybbleWarning, match="nothing was quantized"):
        optimize_model(nn.Conv2d(1, 1, 1))


@pytest.mark.parametrize("family", ["llama", "qwen2", "gpt2"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_our_families_move_whole_into_the_engine(family, dtype, make, tmp_path, ids):
    model = make(family).to(dtype)
    model.save_pretrained(tmp_path / "float")
    floats = weakref.ref(model.get_input_embeddings().weight)
    assert optimize_model(model) is model
    assert floats() is None
    assert model.engine.info.family == family
    expected = AutoModelForCausalLM.from_pretrained(tmp_path / "float", load_in_4bit=True)(ids)
    assert torch.equal(model(ids).logits, expected.logits)

    model.save_low_bit(tmp_path / "saved")
    with low_memory_init():
        empty = transformers.AutoModelForCausalLM.from_pretrained(
            tmp_path / "saved", torch_dtype="auto", trust_remote_code=True
        )
    assert all(parameter.is_meta for parameter in empty.parameters())
    assert torch.equal(load_low_bit(empty, tmp_path / "saved")(ids).logits, expected.logits)
    assert transformers.AutoModel.from_pretrained(tmp_path / "float").device.type == "cpu"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("whole", [True, False])
def test_the_float_checkpoint_is_let_go(whole, make, tmp_path):
    make("llama").save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    optimize_model(model, optimize_llm=whole)
    gc.collect()
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


def test_a_model_in_pytorch_does_not_change_with_its_file(make, tmp_path, ids):
    make("llama").save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, optimize_model=False)
    expected = model(ids).logits
    weights = tmp_path / "model.safetensors"
    with weights.open("r+b") as file:
        file.write(bytes(weights.stat().st_size))
    assert torch.equal(model(ids).logits, expected)


def test_a_changed_model_keeps_its_changes(make, ids):
    hooked, replaced = make("llama"), make("llama")
    hooked.model.norm.register_forward_hook(lambda module, inputs, output: -output)
    replaced.lm_head = Casting(64, 101)
    for model, reason in ((hooked, "model.norm has a hook"), (replaced, "lm_head is a Casting")):
        expected = model(ids).logits
        with pytest.warns(NybbleWarning, match=reason):
            optimize_model(model, "f32")
        assert error(model(ids).logits, expected) < 1e-4


def test_encoder_and_decoder(tmp_path, ids):
    sizes = {"d_model": 32, "d_ff": 48, "d_kv": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=101, decoder_start_token_id=0, **sizes)
    torch.manual_seed(0)
    reference = transformers.T5ForConditionalGeneration(config).eval()
    reference.save_pretrained(tmp_path / "float")
    with pytest.warns(NybbleWarning, match="linear layers"):
        model = AutoModelForSeq2SeqLM.from_pretrained(
            tmp_path / "float", load_in_low_bit="sym_int8"
        )
    expected = model(ids, labels=ids).logits
    assert error(expected, reference(ids, labels=ids).logits) < 0.03

    model.save_low_bit(tmp_path / "saved")
    with low_memory_init():
        empty = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "saved")
    for again in (
        AutoModelForSeq2SeqLM.load_low_bit(tmp_path / "saved"),
        load_low_bit(empty, tmp_path / "saved"),
    ):
        assert torch.equal(again(ids, labels=ids).logits, expected)
    wrapper = BenchmarkWrapper(model)
    assert torch.equal(wrapper.generate(ids, num_beams=2), model.generate(ids, num_beams=2))
    assert min(wrapper.encoder_time, wrapper.first_cost) > 0


def test_save_and_load_any_module(tmp_path):
    model = optimize_model(network())
    model.save_low_bit(tmp_path)
    with low_memory_init():
        empty = Network()
    with pytest.raises(ValueError, match="load_low_bit"):
        optimize_model(empty)
    for target in (empty, Network()):
        assert torch.equal(load_low_bit(target, tmp_path)(IDS), model(IDS))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_saved_version_still_loads(version):
    got = load_low_bit(Network(), SAVED_V1.with_name(f"saved-layers-v{version}"))(IDS)
    assert error(got, load_file(SAVED_V1 / "float-outputs.safetensors")["logits"]) < 0.15


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1", "4", "format version 4"),
        ('"rows": 33', '"rows": 3300', "damaged"),
        ('"rows": 33', '"rows": -1', "damaged"),
        ('"rows": 33', '"rows": 34', r"another model: layers\.0\.weight"),
        ("sym_int4", "sym_int3", "sym_int3"),
        ("table.weight", "absent", "damaged"),
    ],
)
def test_a_damaged_file_leaves_the_model_alone(old, new, message, tmp_path):
    file = SAVED_V1 / "nybble-layers.safetensors"
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    key = "format_version" if old == "1" else "aliases" if old == "table.weight" else "matrices"
    metadata[key] = metadata[key].replace(old, new)
    save_file(load_file(file), tmp_path / file.name, metadata)
    model = network()
    with pytest.raises(nybble.Error, match=message):
        load_low_bit(model, tmp_path)
    assert torch.equal(model(IDS), network()(IDS))


def test_bad_arguments(tmp_path):
    file = Path(shutil.copy(SAVED_V1 / "nybble-layers.safetensors", tmp_path))
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(nybble.BadFileError, match=file.name):
        load_low_bit(Network(), tmp_path)
    with pytest.raises(ValueError, match="another model"):
        load_low_bit(nn.Linear(2, 2), SAVED_V1)
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        optimize_model("a name")
    with pytest.raises(TypeError, match="lowbit"):
        optimize_model(network(), lowbit="sym_int8")
    with pytest.raises(ValueError, match="already optimized"):
        optimize_model(optimize_model(network()))
    with pytest.raises(NotImplementedError, match="training"):
        nybble.compile(network(), torch.float16, True)
    with pytest.raises(NotImplementedError, match="int32"):
        nybble.compile(network(), torch.int32)


@pytest.mark.usefixtures("no_accelerator")
@pytest.mark.parametrize(
    ("arguments", "options", "low_bit"),
    [
        ((), {}, "fp16"),
        ((), {"dtype": torch.int8}, "sym_int8"),
        ((nybble.int4,), {}, "sym_int4"),
        ((CompilerConfig(dtype=nybble.int8),), {}, "sym_int8"),
        ((), {"config": CompilerConfig(use_to=True, dtype=torch.bfloat16)}, "bf16"),
    ],
)
def test_compile(arguments, options, low_bit, make, folders):
    with pytest.warns(NybbleWarning, match="runs on the CPU, not on the NPU") as caught:
        whole, layered, loaded = (
            nybble.compile(make("llama"), *arguments, **options),
            nybble.compile(network(), *arguments, **options),
            nybble.NPUModelForCausalLM.from_pretrained(folders["llama"], *arguments, **options),
        )
    assert sum(each.category is NybbleWarning for each in caught) == 3
    assert whole.engine.info.low_bit == loaded.engine.info.low_bit == low_bit
    assert layered.layers[0].weight.matrix.low_bit == low_bit
