"""Tiny random vision models in their publishers' layouts, each with a reference from transformers.

A reference has `tiles(image)`, the tensors of the publisher's processor; `prompt(text, images)`,
the ids of a chat; and `logits(ids, images)`.
"""

import json
import re

import numpy as np
import tokenizers
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

VERSION_4 = transformers.__version__.startswith("4.")
TEXT = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 320,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "bos_token_id": 256,
    "eos_token_id": 257,
}
VISION = {
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
}

# Each treats a message's parts as the publisher's template does. LLaVA's drops a plain string.
LLAVA_TEMPLATE = (
    "{% for m in messages %}{{ m.role | upper }}: "
    "{% for p in m.content | selectattr('type', 'equalto', 'image') %}{{ '<image>\n' }}{% endfor %}"
    "{% for p in m.content | selectattr('type', 'equalto', 'text') %}{{ p.text }} {% endfor %}"
    "{% endfor %}ASSISTANT:"
)
PARTS_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{{ p.text if p.type == 'text' else 'IMAGE' }}{% endfor %}{% endif %}"
    "</s>{% endfor %}assistant: "
)
TEXT_TEMPLATE = "{% for m in messages %}{{ m.role + ': ' + m.content }}</s>{% endfor %}assistant: "


def picture(width, height, seed=0):
    """Smooth colours under noise, so that both a shift and a wrong filter show."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 256, (4, 5, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.BILINEAR), np.int16)
    noisy = smooth + random.integers(-60, 60, smooth.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def _tokenizer(folder, specials, template=None, adds_first=False):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(["<s>", "</s>", *specials])
    if adds_first:
        core.post_processor = tokenizers.processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", 256)]
        )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", pad_token="</s>"
    )
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return tokenizer


def randomized(module):
    """Every bias and gain too, which transformers leaves at 0 and 1."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in module.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if parameter.dim() > 1:
            parameter.data = noise * 1.5 / parameter[0].numel() ** 0.5
        else:
            parameter.data = noise * 0.2 + name.endswith("weight")
    return module.eval()


def write_folder(folder, config, tensors, renamings=()):
    """`renamings` are regular expressions; the first that fits a name applies."""

    def renamed(name):
        fitting = next(((old, new) for old, new in renamings if re.match(old, name)), None)
        return re.sub(*fitting, name, count=1) if fitting else name

    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {renamed(name): tensor.clone().contiguous() for name, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def pillow_class(name):
    return getattr(transformers, name if VERSION_4 else f"{name}Pil")


def _image_processor(name, folder, **settings):
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_processor_type": name, **settings})
    )
    return pillow_class(name)(**settings)


def user(text, images):
    parts = [*({"type": "image"} for _ in images), {"type": "text", "text": text}]
    return [{"role": "user", "content": parts}]


class Native:
    """A family that transformers has."""

    def pixels(self, images):
        return dict(self.image_processor(images, return_tensors="pt"))

    def tiles(self, image):
        pixels = self.pixels([image])["pixel_values"]
        return list(pixels.reshape(-1, *pixels.shape[-3:]).numpy())

    def prompt(self, text, images):
        rendered = self.tokenizer.apply_chat_template(user(text, images), tokenize=False)
        return self.processor(text=rendered, images=images)["input_ids"][0]

    def inputs(self, ids, images):
        return {"input_ids": torch.tensor([ids]), **self.pixels(images)}

    def logits(self, ids, images):
        with torch.no_grad():
            return self.model(**self.inputs(ids, images)).logits[0].numpy()


class Llava(Native):
    def __init__(self, folder, side=28, patch=7):
        self.vision = {**VISION, "image_size": side, "patch_size": patch}
        self.vision["model_type"] = "clip_vision_model"
        self.preparation = {"size": {"shortest_edge": side}}
        self.preparation["crop_size"] = {"height": side, "width": side}
        config = {
            "model_type": "llava",
            "text_config": {**TEXT, "model_type": "llama"},
            "vision_config": self.vision,
            "image_token_index": 258,
        }
        built = transformers.LlavaConfig.from_dict(json.loads(json.dumps(config)))
        self.model = randomized(transformers.LlavaForConditionalGeneration(built))
        self.write(folder, config)

    def write(self, folder, config):
        renamings = [
            (r"model\.language_model", "language_model.model"),
            ("lm_head", "language_model.lm_head"),
            (r"model\.vision_tower\.(vision_model\.)?", "vision_tower.vision_model."),
            (r"model\.", ""),
        ]
        write_folder(folder, config, self.model.state_dict(), renamings)
        self.tokenizer = _tokenizer(folder, ["<image>"], LLAVA_TEMPLATE, adds_first=True)
        self.image_processor = _image_processor("CLIPImageProcessor", folder, **self.preparation)
        self.processor = transformers.LlavaProcessor(
            self.image_processor,
            self.tokenizer,
            patch_size=self.vision["patch_size"],
            vision_feature_select_strategy="default",
            num_additional_image_tokens=1,
        )


class OriginalLlava(Llava):
    """The same weights. Its tower is a whole CLIP model in a folder that the config names."""

    def write(self, folder, config):
        self.config = {
            **TEXT,
            "model_type": "llava",
            "mm_vision_tower": "clip",
            "mm_projector_type": "mlp2x_gelu",
            "mm_vision_select_layer": -2,
            "image_aspect_ratio": "pad",
        }
        tensors = self.model.state_dict()
        tower = {name: tensors.pop(name) for name in list(tensors) if "vision_tower" in name}
        renamings = [
            (r"model\.language_model", "model"),
            (r"model\.multi_modal_projector\.linear_1", "model.mm_projector.0"),
            (r"model\.multi_modal_projector\.linear_2", "model.mm_projector.2"),
        ]
        write_folder(folder, self.config, tensors, renamings)
        # Whatever is read of the text half or of the last layer shows as an error.
        tower |= {name: torch.zeros(3) for name in ("text_projection.weight", "logit_scale")}
        tower |= {name: tower[name] * torch.nan for name in tower if ".layers.2." in name}
        clip = {"model_type": "clip", "vision_config": self.vision}
        renaming = (r"model\.vision_tower\.(vision_model\.)?", "vision_model.")
        write_folder(folder / "clip", clip, tower, [renaming])
        side = self.vision["image_size"]
        old_settings = json.dumps({"size": side, "crop_size": side})
        (folder / "clip/preprocessor_config.json").write_text(old_settings)
        self.tokenizer = _tokenizer(folder, [], adds_first=True)
        self.image_processor = pillow_class("LlavaImageProcessor")(do_pad=True, **self.preparation)

    def prompt(self, text, images):
        opening = (
            "A chat between a curious human and an artificial intelligence assistant. The "
            "assistant gives helpful, detailed, and polite answers to the human's questions."
        )
        ids = self.tokenizer(f"{opening} USER: ").input_ids
        for _ in images:
            ids += [258] * 16 + self.tokenizer("\n").input_ids[1:]
        return ids + self.tokenizer(f"{text} ASSISTANT:").input_ids[1:]


class SmolVlm(Native):
    def __init__(self, folder, side=32, patch=8):
        config = {
            "model_type": "idefics3",
            "text_config": {**TEXT, "model_type": "llama"},
            "vision_config": {**VISION, "image_size": side, "patch_size": patch},
            "scale_factor": 2,
            "image_token_id": 258,
            "pad_token_id": 257,
        }
        built = transformers.Idefics3Config.from_dict(json.loads(json.dumps(config)))
        self.model = randomized(transformers.Idefics3ForConditionalGeneration(built))
        write_folder(folder, config, self.model.state_dict())
        specials = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
        specials += [f"<row_{row}_col_{column}>" for row in "1234" for column in "1234"]
        self.tokenizer = _tokenizer(folder, specials, PARTS_TEMPLATE.replace("IMAGE", "<image>"))
        sizes = {"size": {"longest_edge": 4 * side}, "max_image_size": {"longest_edge": side}}
        self.image_processor = _image_processor("Idefics3ImageProcessor", folder, **sizes)
        self.processor = transformers.Idefics3Processor(
            self.image_processor, self.tokenizer, image_seq_len=(side // patch // 2) ** 2
        )


class Qwen2Vl(Native):
    kind = "qwen2_vl"

    def vision(self):
        return {"embed_dim": 48, "hidden_size": 64, "mlp_ratio": 2}

    def __init__(self, folder, patch=4, most_pixels=6400):
        self.patch = patch
        config = {
            **TEXT,
            "model_type": self.kind,
            "rope_theta": 1000.0,
            "rope_scaling": {"type": "mrope", "mrope_section": [4, 6, 6]},
            "vision_config": {"depth": 3, "num_heads": 2, "patch_size": patch, **self.vision()},
            "image_token_id": 258,
            "vision_start_token_id": 259,
            "vision_end_token_id": 260,
            "video_token_id": 261,
        }
        built = transformers.CONFIG_MAPPING[self.kind].from_dict(json.loads(json.dumps(config)))
        self.model = randomized(transformers.AutoModelForImageTextToText.from_config(built))
        renamings = [(r"model\.language_model", "model"), (r"model\.visual", "visual")]
        write_folder(folder, config, self.model.state_dict(), renamings)
        specials = ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>"]
        template = PARTS_TEMPLATE.replace("IMAGE", "<|vision_start|><|image_pad|><|vision_end|>")
        self.tokenizer = _tokenizer(folder, specials, template)
        areas = {"min_pixels": 16 * patch**2, "max_pixels": most_pixels}
        self.image_processor = _image_processor(
            "Qwen2VLImageProcessor", folder, patch_size=patch, **areas
        )

    def tiles(self, image):
        pixels = self.pixels([image])
        _, rows, columns = pixels["image_grid_thw"][0].tolist()
        side = self.patch
        patches = (
            pixels["pixel_values"].numpy().reshape(rows // 2, columns // 2, 2, 2, 3, 2, side, side)
        )
        return [np.einsum("rcyxnhw->nryhcxw", patches[..., 0, :, :]).reshape(3, rows * side, -1)]

    def prompt(self, text, images):
        counts = iter((self.pixels(images)["image_grid_thw"].prod(1) // 4).tolist())
        rendered = self.tokenizer.apply_chat_template(user(text, images), tokenize=False)
        expanded = re.sub(r"<\|image_pad\|>", lambda mark: mark[0] * next(counts), rendered)
        return self.tokenizer(expanded).input_ids

    def inputs(self, ids, images):
        inputs = super().inputs(ids, images)
        if VERSION_4:
            return inputs
        return {**inputs, "mm_token_type_ids": (inputs["input_ids"] == 258).int()}


class Qwen25Vl(Qwen2Vl):
    kind = "qwen2_5_vl"

    def vision(self):
        sizes = {"hidden_size": 48, "out_hidden_size": 64, "intermediate_size": 70}
        return {**sizes, "window_size": 6 * self.patch, "fullatt_block_indexes": [1]}


class Resampler(torch.nn.Module):
    def __init__(self, queries, width, features):
        super().__init__()
        self.query = torch.nn.Parameter(torch.empty(queries, width))
        self.proj = torch.nn.Parameter(torch.empty(width, width))
        self.kv_proj = torch.nn.Linear(features, width, bias=False)
        self.attn = torch.nn.MultiheadAttention(width, width // 128)
        self.ln_q, self.ln_kv, self.ln_post = (torch.nn.LayerNorm(width, 1e-6) for _ in range(3))

    def forward(self, features, rows, columns):
        quarter = len(self.proj) // 4
        places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)
        angles = places[..., None] / 10000 ** (torch.arange(quarter) / quarter)
        waves = torch.cat([angles.sin(), angles.cos()], 2).flatten(1)
        values = self.ln_kv(self.kv_proj(features))
        attended, _ = self.attn(self.ln_q(self.query), values + waves, values)
        return self.ln_post(attended) @ self.proj


class MiniCpmV:
    """Qwen2, Idefics2's tower, torch's attention, and MiniCPM-V 4.6's slicing."""

    def __init__(self, folder, resolution=24, patch=4):
        from transformers.models.idefics2 import modeling_idefics2 as idefics2

        self.resolution, self.patch = resolution, patch
        text = {**TEXT, "hidden_size": 256}
        self.vision = {**VISION, "image_size": 70 * patch, "patch_size": patch}
        self.model = model = torch.nn.Module()
        model.llm = transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**text))
        model.vpm = idefics2.Idefics2VisionTransformer(idefics2.Idefics2VisionConfig(**self.vision))
        model.resampler = Resampler(5, 256, 48)
        randomized(model)
        config = {**text, "model_type": "minicpmv", "version": 2.6, "query_num": 5}
        config |= {"vision_config": self.vision, "drop_vision_last_layer": False}
        write_folder(folder, config, model.state_dict())
        settings = {"scale_resolution": resolution, "max_slice_nums": 9, "use_image_id": True}
        (folder / "preprocessor_config.json").write_text(json.dumps(settings))
        specials = [
            "<unk>",
            *(f"<{end}{n}>" for n in ("image", "slice", "image_id") for end in ("", "/")),
        ]
        self.tokenizer = _tokenizer(folder, specials, TEXT_TEMPLATE)

    def _sliced(self, image):
        # Its sides are multiples of two patches, so it is told of patches of half the size.
        processor = transformers.MiniCPMV4_6ImageProcessorPil(
            scale_resolution=self.resolution,
            patch_size=self.patch // 2,
            downsample_mode="4x",
            max_slice_nums=9,
            image_mean=[0.5] * 3,
            image_std=[0.5] * 3,
        )
        return processor([image], return_tensors="np")

    def tiles(self, image):
        sliced, side = self._sliced(image), self.patch // 2
        ends = np.cumsum(sliced["target_sizes"].prod(1)) * side
        strips = np.split(sliced["pixel_values"][0], ends[:-1], 2)
        return [
            strip.reshape(3, side, rows, -1).transpose(0, 2, 1, 3).reshape(3, rows * side, -1)
            for strip, (rows, _) in zip(strips, sliced["target_sizes"], strict=True)
        ]

    def prompt(self, text, images):
        lines = []
        for index, image in enumerate(images):
            rows, columns = self._sliced(image)["grids"][0]
            slices = "\n".join([f"<slice>{'<unk>' * 5}</slice>" * columns] * rows)
            lines.append(f"<image_id>{index}</image_id><image>{'<unk>' * 5}</image>{slices}")
        return self.tokenizer("user: " + "\n".join([*lines, text]) + "</s>assistant: ").input_ids

    @torch.no_grad()
    def logits(self, ids, images):
        rows = []
        for tile in (torch.tensor(tile) for image in images for tile in self.tiles(image)):
            features = self.model.vpm(tile[None]).last_hidden_state[0]
            rows.append(self.model.resampler(features, *(n // self.patch for n in tile.shape[1:])))
        tokens = torch.tensor([ids])
        embeddings = self.model.llm.model.embed_tokens(tokens)
        embeddings[tokens == 258] = torch.cat(rows)
        return self.model.llm(inputs_embeds=embeddings).logits[0].numpy()


FAMILIES = {
    "llava": Llava,
    "original-llava": OriginalLlava,
    "smolvlm": SmolVlm,
    "qwen2-vl": Qwen2Vl,
    "qwen2.5-vl": Qwen25Vl,
    "minicpm-v": MiniCpmV,
}
