"""The vision families against transformers, and images through the command line and the package."""

import base64
import json
import shutil

import numpy as np
import nybble as package
import pytest
import vision_models
from PIL import Image, ImageDraw
from vision_models import picture, user

IMAGES = [picture(70, 45, 1), picture(19, 37, 2)]
GREEDY = {"temperature": 0, "ignore_eos": True}
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """`tiny(family)` gives a folder and its reference."""
    made = {}

    def make(family):
        if family not in made:
            folder = tmp_path_factory.mktemp(family)
            made[family] = folder, vision_models.FAMILIES[family](folder)
        return made[family]

    return make


def load(folder, **options):
    return package.load(folder, **{"low_bit": "f32", "threads": 1, **options})


def logits_of(model, images=IMAGES):
    return model.logits(model.chat_prompt(user("What?", images)), images=images)


@pytest.mark.parametrize("family", vision_models.FAMILIES)
def test_prefill_and_decode_match_the_reference(tiny, family):
    folder, reference = tiny(family)
    model = load(folder)
    ids = reference.prompt("What?", IMAGES)
    reply = model.chat("What?", images=IMAGES, max_tokens=6, logprobs=True, **GREEDY)
    assert reply.prompt_tokens == len(ids)
    assert 258 not in reply.token_ids  # which the reference would take for an image's place
    expected = reference.logits(ids + reply.token_ids, IMAGES)
    assert np.abs(logits_of(model) - expected[: len(ids)]).max() < 1e-3
    steps = expected[len(ids) - 1 : -1]
    assert reply.token_ids == steps[:, : len(reference.tokenizer)].argmax(1).tolist()
    logprobs = steps[range(6), reply.token_ids] - np.log(np.exp(steps).sum(1))
    assert np.abs(reply.logprobs - logprobs).max() < 1e-3


@pytest.mark.parametrize("family", vision_models.FAMILIES)
def test_a_saved_model_has_its_tower(tiny, family, tmp_path):
    source = shutil.copytree(tiny(family)[0], tmp_path / "source")
    model = load(source, low_bit="auto")
    assert model.info.vision_low_bit == "sym_int8"
    model.save(tmp_path / "saved")
    package.convert(source, tmp_path / "converted", threads=1)
    expected = logits_of(model)
    shutil.rmtree(source)
    for name in ("saved", "converted"):
        assert np.array_equal(logits_of(load(tmp_path / name, low_bit="auto")), expected)


def test_keep_float_reaches_the_tower_or_says_why_not(tiny, tmp_path, recwarn):
    folder, _ = tiny("qwen2-vl")
    kept = package.info(folder, keep_float="visual")
    assert (kept.vision_low_bit, kept.low_bit) == ("f32", "sym_int4")
    assert not [each for each in recwarn if "floats" in str(each.message)]
    package.convert(folder, tmp_path / "saved", threads=1)
    with pytest.warns(package.NybbleWarning, match="needs the original model"):
        package.info(tmp_path / "saved", keep_float="visual")


@pytest.mark.parametrize(
    ("family", "device"),
    [
        ("qwen2.5-vl", "reference"),
        ("qwen2.5-vl", "openvino-cpu"),
        *(
            pytest.param(f, "openvino-cpu", marks=pytest.mark.slow)
            for f in ("llava", "smolvlm", "minicpm-v")
        ),
    ],
)
def test_the_tower_runs_on_its_own_device(tiny, family, device):
    if not next(each for each in package.devices() if each.name == device).usable:
        pytest.skip("OpenVINO is not installed")
    folder, reference = tiny(family)
    model = load(folder, device="cpu", vision_device=device, image_tokens=128)
    assert (model.info.vision_device, model.info.decode_device) == (device, "cpu")
    expected = reference.logits(reference.prompt("What?", IMAGES), IMAGES)
    assert np.abs(logits_of(model) - expected).max() < 1e-3


@pytest.mark.parametrize("family", ["llava", "qwen2-vl", "minicpm-v"])
def test_a_conversation_encodes_and_prefills_an_image_once(tiny, family):
    model = load(tiny(family)[0])
    messages = user("What?", IMAGES[:1])
    first = model.chat(messages, images=IMAGES[0], max_tokens=1)
    messages += [{"role": "assistant", "content": "A"}, {"role": "user", "content": "Why?"}]
    options = {"max_tokens": 4, "logprobs": True, **GREEDY}
    second = model.chat(messages, images=IMAGES[0].copy(), **options)
    assert (first.encoded_images, second.encoded_images) == (1, 0)
    assert 0 < first.image_seconds < first.first_token_seconds
    assert second.cached_tokens >= first.prompt_tokens
    fresh = model.chat(messages, images=IMAGES[0], reuse_prefix=False, **options)
    assert second.logprobs == fresh.logprobs

    other = model.chat(messages, images=picture(*IMAGES[0].size, 9), **options)
    assert (other.encoded_images, other.prompt_tokens) == (1, second.prompt_tokens)
    assert other.cached_tokens < 12
    assert other.logprobs != second.logprobs


@pytest.mark.parametrize("family", ["llava", "original-llava", "qwen2-vl"])
def test_a_reply_that_is_sent_back_continues_its_prompt(tiny, family):
    model = load(tiny(family)[0])
    messages = user("What?", IMAGES[:1])
    said = model.chat_prompt(messages) + model.tokenize(" A cat", add_special=False)
    messages += [{"role": "assistant", "content": " A cat"}, {"role": "user", "content": "Why?"}]
    assert model.chat_prompt(messages)[: len(said)] == said


def test_requests_that_run_together_keep_their_own_images(tiny):
    model = load(tiny("qwen2.5-vl")[0])
    images = [picture(20 + 9 * n, 50, n) for n in range(4)]
    options = {"max_tokens": 5, "logprobs": True, "reuse_prefix": False, **GREEDY}
    model.stream_chat("Dropped", images=IMAGES).close()
    streams = [model.stream_chat("What?", images=image, **options) for image in images * 2]
    together = [stream.reply() for stream in streams]
    assert sum(reply.encoded_images for reply in together) == len(images)
    for image, reply in zip(images * 2, together, strict=True):
        assert reply.logprobs == model.chat("What?", images=image, **options).logprobs


@pytest.mark.parametrize("family", vision_models.FAMILIES)
def test_a_quoted_placeholder_stays_text(tiny, family):
    model = load(tiny(family)[0])
    words = "Is <image> or <|image_pad|> or (<image>./</image>) <unk> a tag?"
    for messages in (words, user(words, IMAGES[:1])):
        ids = model.chat_prompt(messages)
        assert ids.count(-200) == (messages != words)
        assert words in model.detokenize(ids)


def test_an_image_may_come_in_any_form(tiny, tmp_path):
    folder, reference = tiny("qwen2-vl")
    model = load(folder)
    file = tmp_path / "é.png"
    IMAGES[0].save(file)
    url = "data:image/png;base64," + base64.b64encode(file.read_bytes()).decode()
    options = {"max_tokens": 2, "logprobs": True, **GREEDY}
    expected = model.chat("What?", images=IMAGES[0], **options).logprobs
    parts = [
        {"type": "image", "image": each} for each in (file, file.read_bytes(), np.array(IMAGES[0]))
    ]
    parts += [
        {"type": "image", "path": str(file)},
        {"type": "image_url", "image_url": {"url": url}},
    ]
    for part in parts:
        messages = [{"role": "user", "content": [part, {"type": "text", "text": "What?"}]}]
        assert model.chat(messages, **options).logprobs == expected

    # Raw text marks the place with the model's own placeholder, or else the image goes first.
    raw = reference.tokenizer.apply_chat_template(user("What?", [0]), tokenize=False)
    assert model.generate(raw, images=file, **options).logprobs == expected
    marked = model.generate("<|vision_start|><|image_pad|><|vision_end|>Hi", images=file, **options)
    assert model.generate("Hi", images=file, **options).logprobs == marked.logprobs


@pytest.mark.parametrize(
    ("family", "limit", "most"), [("qwen2-vl", 10, 10), ("smolvlm", 21, 20), ("minicpm-v", 16, 15)]
)
def test_image_tokens_limits_an_image(tiny, family, limit, most):
    model = load(tiny(family)[0], image_tokens=limit)
    assert model.info.image_tokens == most
    limited = model.chat("", images=picture(90, 90), max_tokens=0).prompt_tokens
    whole = load(tiny(family)[0]).chat("", images=picture(90, 90), max_tokens=0).prompt_tokens
    assert limited < whole - 30


def test_mistakes_are_named(tiny, saved_smollm2, tmp_path):
    folder, _ = tiny("qwen2-vl")
    model = load(folder, context=64)
    IMAGES[0].save(tmp_path / "cut.png")
    cut = (tmp_path / "cut.png").read_bytes()[:-99]
    text_model = load(saved_smollm2, low_bit="auto")
    cases = [
        ("reads only text", lambda: text_model.chat("Hi", images=IMAGES[0])),
        ("reads only text", lambda: text_model.generate("Hi", images=IMAGES[0])),
        ("is for a vision model", lambda: load(saved_smollm2, vision_device="cpu")),
        ("for the vision tower", lambda: load(folder, vision_device="abacus")),
        ("needs at least 16", lambda: load(tiny("llava")[0], image_tokens=15)),
        ("has its own vision tower", lambda: load(folder, mmproj="x.gguf")),
        ("places for 2 images", lambda: model.generate([1, -200, -200], images=IMAGES[0])),
        ("places for 1 images", lambda: model.generate([1, -200])),
        ("the context holds 64", lambda: model.chat("Hi", images=picture(90, 90))),
        ("200 times", lambda: model.chat("Hi", images=picture(402, 2))),
        ("ends early", lambda: model.generate([1], images=cut)),
        ("downloads no images", lambda: model.chat("Hi", images="http://127.0.0.1/a.png")),
        ("cannot read", lambda: model.chat("Hi", images=tmp_path / "absent.png")),
    ]
    for cause, call in cases:
        with pytest.raises(package.Error, match=cause):
            call()
    assert model.generate([1], images=IMAGES[1], max_tokens=1).token_ids


def test_run_and_chat_take_images(nybble, tiny, tmp_path):
    folder, _ = tiny("smolvlm")
    files = [tmp_path / "a b.png", tmp_path / "c.png"]
    for image, file in zip(IMAGES, files, strict=True):
        image.save(file)
    expected = load(folder).chat("What?", images=IMAGES, max_tokens=3, **GREEDY)
    common = [folder, "--low-bit", "f32", "--threads", 1, "-n", 3, "--ignore-eos", "--json"]
    common += ["--temperature", 0]
    result = nybble("run", *common, "-p", "What?", "--image", files[0], "--image", files[1])
    output = json.loads(result.stdout)
    assert output["token_ids"] == expected.token_ids
    assert 0 < output["timings"]["image_seconds"] < output["timings"]["first_token_seconds"]
    assert "vision tower in f32 on cpu" in result.stderr

    typed = f"/image absent\n/image '{files[0]}'\n/image {files[1]}\nWhat?\nWhy?\n"
    result = nybble("chat", *common, input=typed, status=1)
    assert json.loads(result.stdout)["messages"][1]["content"] == expected.text
    assert "cannot read absent" in result.stderr
    assert result.stderr.count("[2 images ") == result.stderr.count(" cached)") == 1


def test_the_c_example_describes_an_image(driver, tiny, tmp_path):
    folder, _ = tiny("llava")
    IMAGES[0].save(tmp_path / "a.png")
    model = load(folder, low_bit="auto")
    expected = model.chat("Describe this image.", images=IMAGES[0], max_tokens=64, temperature=0)
    assert driver("describe")(folder, tmp_path / "a.png").stdout == expected.text != ""
    assert "is not a JPEG" in driver("describe")(folder, folder / "config.json", status=1).stderr


def test_smolvlm_describes_a_picture_in_4_bits(nybble, tmp_path):
    drawing = Image.new("RGB", (640, 480), "white")
    ImageDraw.Draw(drawing).ellipse((170, 90, 470, 390), fill="red")
    drawing.save(tmp_path / "drawing.jpg")
    reply = nybble.json(
        *("run", SMOLVLM, "--low-bit", "sym_int4", "--image-tokens", 64, "--json", "-n", 24),
        *("--image", tmp_path / "drawing.jpg", "-p", "Describe this image.", "--temperature", 0),
    )
    assert "red" in reply["text"].lower()
    assert "circle" in reply["text"].lower()
