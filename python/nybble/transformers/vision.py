"""Vision models of transformers in the engine: `pixel_values` from their own processors."""

from typing import Any

import numpy as np
import torch

from nybble import _core
from nybble.errors import InvalidArgumentError, UnsupportedError
from nybble.transformers.batch import Tile, Tiles
from nybble.transformers.model import EngineModel

# What processors give that the ids and the pixels already say.
_IMPLIED = ("mm_token_type_ids", "image_sizes")


def tile_of(planes: torch.Tensor) -> _core.Image:
    if planes.dim() != 3 or not planes.is_floating_point():
        raise InvalidArgumentError(
            f"an image's pixels must be floats, 3 x height x width, not {planes.dtype} of shape "
            f"{tuple(planes.shape)}"
        )
    return _core.Image.from_tile(np.ascontiguousarray(planes.float().numpy(force=True)))


def _unpatched(patches: torch.Tensor, grids: torch.Tensor, config: Any) -> list[torch.Tensor]:
    """Qwen2-VL's processor has cut its pictures into patches, a token's side by side."""
    side, merge, frames = config.patch_size, config.spatial_merge_size, config.temporal_patch_size
    counts = grids.prod(1).tolist()
    if (grids[:, 0] != 1).any() or patches.shape != (sum(counts), 3 * frames * side * side):
        raise InvalidArgumentError("pixel_values must hold the still images of image_grid_thw")
    return [
        part.reshape(rows // merge, columns // merge, merge, merge, 3, frames, side, side)[
            ..., 0, :, :
        ]
        .permute(4, 0, 2, 5, 1, 3, 6)
        .reshape(3, rows * side, columns * side)
        for part, (_, rows, columns) in zip(patches.split(counts), grids.tolist(), strict=True)
    ]


class VisionModel(EngineModel):
    """The tower runs in the engine too, and encodes the same pixels only once."""

    def forward(  # type: ignore[override]
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        position_ids: torch.Tensor | None = None,
        inputs_embeds: torch.Tensor | None = None,
        logits_to_keep: int | torch.Tensor = 0,
        tiles: Tiles | None = None,
        tile_rows: torch.Tensor | None = None,
        **inputs: Any,
    ) -> Any:
        past = inputs.get("cache") if "cache" in inputs else inputs.get("past_key_values")
        start = 0 if past is None else past.get_seq_length()
        return super().forward(
            input_ids,
            attention_mask,
            position_ids,
            inputs_embeds=inputs_embeds,
            logits_to_keep=logits_to_keep,
            tiles=self._take_tiles(input_ids, inputs, start) or tiles,
            tile_rows=tile_rows,
            **inputs,
        )

    def generate(self, inputs: torch.Tensor | None = None, *arguments: Any, **options: Any) -> Any:
        ids = options.get("input_ids") if inputs is None else inputs
        past = options.get("cache", options.get("past_key_values"))
        cached = 0 if past is None else past.get_seq_length()
        if tiles := self._take_tiles(ids, options, 0, cached):
            # transformers repeats a tensor for beams and samples, and passes anything else on.
            options.update(tiles=tiles, tile_rows=torch.arange(len(tiles)))
        return super().generate(inputs, *arguments, **options)

    def _take_images(self, inputs: dict[str, Any]) -> list[_core.Image]:
        for name in _IMPLIED:
            inputs.pop(name, None)
        if inputs.pop("pixel_values_videos", None) is not None:
            raise UnsupportedError("the engine takes no videos; load with optimize_model=False")
        pixels, grids, mask = (
            inputs.pop(name, None)
            for name in ("pixel_values", "image_grid_thw", "pixel_attention_mask")
        )
        if pixels is None:
            return []
        if grids is not None:
            vision = self.config.vision_config
            self._engine.reserve_image(int(grids.prod(1).max()) // vision.spatial_merge_size**2)
            return [tile_of(planes) for planes in _unpatched(pixels, grids, vision)]
        if pixels.dim() == 5:  # a row's tiles, padded with tiles of zeros
            real = pixels.flatten(2).any(2)
            if mask is not None and not mask[real].all():
                raise UnsupportedError("pixel_attention_mask must keep the whole of each tile")
            pixels = pixels[real]
        return [tile_of(planes) for planes in pixels]

    def _take_tiles(
        self, ids: torch.Tensor | None, inputs: dict[str, Any], start: int, cached: int = 0
    ) -> Tiles:
        """Pairs the images with the placeholders. Those in the `cached` columns may go without."""
        if not (images := self._take_images(inputs)):
            return ()
        if ids is None:
            raise UnsupportedError("pixel_values needs input_ids, whose placeholders place them")
        counts = [self._engine.core.tile_tokens(image) for image in images]
        marked = (ids == self.config.image_token_id).numpy(force=True).copy()
        if marked.sum() != sum(counts):
            marked[:, :cached] = False
        places = np.argwhere(marked).tolist()
        if len(places) != sum(counts):
            raise InvalidArgumentError(
                f"input_ids has {len(places)} image tokens, but pixel_values makes {sum(counts)}"
            )
        rows: list[list[Tile]] = [[] for _ in marked]
        for image, count, end in zip(images, counts, np.cumsum(counts), strict=True):
            row, column = places[end - count]
            if places[end - 1] != [row, column + count - 1]:
                raise InvalidArgumentError("the tokens of an image must lie together in input_ids")
            rows[row].append(Tile(start + column, count, image))
        return tuple(map(tuple, rows))
