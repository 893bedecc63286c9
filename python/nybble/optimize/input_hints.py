"""What `auto` needs to know to balance a layer's inputs, found from the layers' usual names.

The engine reads this from a model's graph. Layers with other names only have their inputs rotated.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

# Sibling layers that read a norm's output, with the values or `up` last; and the layer that reads
# the hidden units which they make, if they do.
_BLOCKS = (
    (("q_proj", "k_proj", "v_proj"), ""),
    (("query", "key", "value"), ""),
    (("q", "k", "v"), ""),
    (("query_key_value",), ""),
    (("qkv_proj",), ""),
    (("c_attn",), ""),
    (("gate_proj", "up_proj"), "down_proj"),
    (("gate_up_proj",), ""),
    (("wi_0", "wi_1"), "wo"),
    (("wi",), "wo"),
    (("fc1",), "fc2"),
    (("fc_in",), "fc_out"),
    (("c_fc",), "c_proj"),
    (("dense_h_to_4h",), "dense_4h_to_h"),
)


@dataclass(frozen=True)
class InputHints:
    guide: torch.Tensor | None = None  # its small columns mark large inputs
    factors: tuple[torch.Tensor, ...] = ()  # their large rows do


def input_hints(weights: Mapping[str, torch.Tensor]) -> dict[str, InputHints]:
    """Both are by the layer's path. Each weight is outputs x inputs."""
    hints = {}
    for path, guide in weights.items():
        name = path.rpartition(".")[2]
        parent = path.removesuffix(name)
        for names, contraction in _BLOCKS:
            if name != names[-1] or not all(parent + each in weights for each in names):
                continue
            readers = {parent + each: weights[parent + each] for each in names}
            for reader, weight in readers.items():
                if weight.shape[1] == guide.shape[1]:
                    hints[reader] = InputHints(guide=guide)
            down = weights.get(parent + contraction)
            if down is not None and all(len(up) == down.shape[1] for up in readers.values()):
                hints[parent + contraction] = InputHints(factors=tuple(readers.values()))
    return hints
