"""The original LLaVA's own subclass of Llama, in the engine."""

import json
from typing import Any

import torch
from torch import nn

from nybble import _core
from nybble.errors import InvalidArgumentError, UnsupportedError
from nybble.transformers.model import EngineModel
from nybble.transformers.vision import tile_of

# What LLaVA adds to Llama's modules, by path. Inside them all is from torch or transformers.
OWN_MODULES = ("", "model", "model.vision_tower")


def is_original_llava(model: Any) -> bool:
    inner = getattr(model, "model", None)
    return (
        any(base.__name__ == "LlamaForCausalLM" for base in type(model).__mro__)
        and hasattr(model.config, "mm_vision_tower")
        and hasattr(inner, "mm_projector")
    )


def tower_config(model: Any) -> dict[str, Any]:
    """What the model's own config leaves to the tower's. Loads the tower, if the script has not."""
    tower = model.model.vision_tower
    if not hasattr(tower, "vision_tower"):
        tower.load_model()
    return {
        "model_type": "llava_llama",
        "vision_config": json.loads(tower.vision_tower.config.to_json_string(use_diff=False)),
        "preprocessor_config": json.loads(tower.image_processor.to_json_string()),
    }


class TowerSettings(nn.Module):
    """What scripts read from `get_vision_tower()`."""

    is_loaded = True

    def __init__(self, tower: Any) -> None:
        super().__init__()
        self.config = tower.vision_tower.config
        self.image_processor = tower.image_processor
        self.hidden_size = self.config.hidden_size
        self.num_patches = (self.config.image_size // self.config.patch_size) ** 2


class LlavaModel(EngineModel):
    """Each -200 in the ids stands for one of `images`."""

    # LLaVA 1.2 began to generate from embeddings, and so to return the new tokens alone.
    returns_prompt = False

    def take_after(self, original: Any) -> None:
        self.returns_prompt = "generate" not in vars(type(original))
        if hasattr(tower := original.model.vision_tower, "vision_tower"):
            self.model["vision_tower"] = TowerSettings(tower)

    def get_model(self) -> Any:
        return self.model

    def get_vision_tower(self) -> TowerSettings:
        tower: TowerSettings | None = getattr(self.model, "vision_tower", None)
        if tower is None:
            raise UnsupportedError(
                "the tower is in the engine; use CLIPImageProcessor for its pixels"
            )
        return tower

    def encode_images(self, images: Any) -> torch.Tensor:
        rows = [self._engine.core.tile_rows(tile_of(planes)) for planes in images]
        return torch.stack([torch.from_numpy(each) for each in rows])

    def forward(  # type: ignore[override]
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        position_ids: torch.Tensor | None = None,
        inputs_embeds: torch.Tensor | None = None,
        logits_to_keep: int | torch.Tensor = 0,
        images: Any = None,
        image_sizes: Any = None,
        **inputs: Any,
    ) -> Any:
        if input_ids is not None and (input_ids == _core.IMAGE_TOKEN).any():
            if inputs.get("labels") is not None:
                raise UnsupportedError("labels cannot go with images for a model in the engine")
            inputs_embeds, attention_mask = self._embed(input_ids, attention_mask, images)
            input_ids = position_ids = None
        return super().forward(
            input_ids,
            attention_mask,
            position_ids,
            inputs_embeds=inputs_embeds,
            logits_to_keep=logits_to_keep,
            **inputs,
        )

    def generate(
        self,
        inputs: torch.Tensor | None = None,
        images: Any = None,
        image_sizes: Any = None,  # only LLaVA 1.6 reads them
        **options: Any,
    ) -> Any:
        ids = options.pop("input_ids", None) if inputs is None else inputs
        if ids is None or "inputs_embeds" in options:
            raise InvalidArgumentError("LLaVA generates from token ids, not from inputs_embeds")
        options.pop("position_ids", None)
        rows, mask = self._embed(ids, options.pop("attention_mask", None), images)
        prompt = ids if self.returns_prompt else None
        return super().generate(prompt, inputs_embeds=rows, attention_mask=mask, **options)

    def _embed(
        self, ids: torch.Tensor, mask: torch.Tensor | None, images: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Padded on the left. As in LLaVA, a row without a mark passes over one image."""
        kept = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask.bool()
        marks = ((ids == _core.IMAGE_TOKEN) & kept).sum(1)
        given = [] if images is None else list(images)
        if len(given) not in (marks.sum(), marks.clamp(min=1).sum()) or (given and not marks.any()):
            raise InvalidArgumentError(
                f"the ids mark {int(marks.sum())} images with {_core.IMAGE_TOKEN}, but images has "
                f"{len(given)}"
            )
        passes_over = len(given) != marks.sum()
        pixels = iter(given)
        sequences = []
        for row, row_kept, row_marks in zip(ids, kept, marks, strict=True):
            tokens = row[row_kept]
            text = tokens.masked_fill(tokens == _core.IMAGE_TOKEN, 0)
            words = torch.from_numpy(self._engine.core.embeddings(text.tolist()))
            parts = [
                self.encode_images([next(pixels)])[0] if token == _core.IMAGE_TOKEN else word[None]
                for token, word in zip(tokens.tolist(), words, strict=True)
            ]
            if passes_over and not row_marks:
                next(pixels)
            sequences.append(torch.cat(parts))
        length = max(map(len, sequences))
        rows = [nn.functional.pad(each, (0, 0, length - len(each), 0)) for each in sequences]
        visible = [torch.arange(length) >= length - len(each) for each in sequences]
        return torch.stack(rows), torch.stack(visible).long()
