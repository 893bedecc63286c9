"""Runs the whole stack of a BERT's layers in the engine, on the bytes of its low-bit layers."""

import json
from typing import Any

import torch
from torch import nn

from nybble import _core
from nybble.errors import UnsupportedError
from nybble.optimize.layers import add_mixin
from nybble.optimize.packed_weight import PackedWeight, as_array

_STACKS = {
    f"transformers.models.{family}.modeling_{family}.{name}Encoder"
    for family, name in (("bert", "Bert"), ("roberta", "Roberta"), ("xlm_roberta", "XLMRoberta"))
}
_SETTINGS = (
    *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("hidden_act", "layer_norm_eps", "position_embedding_type", "is_decoder"),
)
_WITHOUT_EFFECT = {"return_dict", "use_cache", "position_ids", "cache_position"}


def _is_unset(value: object) -> bool:
    return (
        all(map(_is_unset, value)) if isinstance(value, list) else value is None or value is False
    )


def _runs(mask: torch.Tensor | None, texts: int, length: int) -> list[tuple[int, int]] | None:
    """Each text's first token and count. None if the mask is more than padding."""
    if mask is None:
        return [(0, length)] * texts
    if mask.dim() != 4 or not (mask == mask[:, :1, :1]).all():
        return None
    row = mask[:, 0, 0].expand(texts, length)
    seen = row if row.dtype == torch.bool else row == 0
    if row.dtype != torch.bool and not (seen | (row <= -1e4)).all():
        return None
    runs = list(zip(seen.byte().argmax(1).tolist(), seen.sum(1).tolist(), strict=True))
    whole = (
        count and seen[i, first : first + count].all() for i, (first, count) in enumerate(runs)
    )
    return runs if all(whole) else None


class FusedEncoder(nn.Module):
    """A mixin. A call that needs PyTorch between the layers takes the class's own way."""

    config: Any

    def forward(
        self, hidden_states: torch.Tensor, attention_mask: Any = None, *more: Any, **options: Any
    ) -> Any:
        from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

        plain = not more and all(
            _is_unset(options[key]) for key in options.keys() - _WITHOUT_EFFECT
        )
        result = self._in_engine(hidden_states, attention_mask) if plain else None
        if result is None:
            return super().forward(hidden_states, attention_mask, *more, **options)
        output = BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=result)
        return output.to_tuple() if options.get("return_dict") is False else output

    def _in_engine(self, hidden: torch.Tensor, mask: Any) -> torch.Tensor | None:
        if self.training or not hidden.numel() or not isinstance(mask, torch.Tensor | None):
            return None
        matrices, vectors = {}, {}
        needs_gradient = hidden.requires_grad
        for path, layer in self.named_modules(prefix="encoder"):
            foreign = not type(layer).__module__.startswith(("torch.", "transformers."))
            if foreign or (
                layer is not self and (layer._forward_hooks or layer._forward_pre_hooks)
            ):
                return None
            if isinstance(weight := getattr(layer, "weight", None), PackedWeight):
                matrices[f"{path}.weight"] = weight.matrix
            for name, tensor in layer.named_parameters(prefix=path, recurse=False):
                if tensor.dim() != 1:  # a matrix that is kept in floats
                    return None
                needs_gradient |= tensor.requires_grad
                vectors[name] = as_array(tensor)
        runs = _runs(mask, *hidden.shape[:2])
        if runs is None or (needs_gradient and torch.is_grad_enabled()):
            return None
        settings = {name: getattr(self.config, name, None) for name in _SETTINGS}
        settings["num_hidden_layers"] = len(self.get_submodule("layer")._modules)
        rows = as_array(hidden.float())
        try:
            result = _core.run_encoder_layers(json.dumps(settings), matrices, vectors, rows, runs)
        except UnsupportedError:
            return None
        return torch.from_numpy(result).view(hidden.shape).to(hidden.dtype)


def is_encoder_stack(module: nn.Module) -> bool:
    return f"{type(module).__module__}.{type(module).__name__}" in _STACKS


def fuse_encoders(model: nn.Module) -> None:
    for module in filter(is_encoder_stack, model.modules()):
        add_mixin(module, FusedEncoder)
