"""Configs for the families whose classes are in their publishers' code, which is never run."""

import functools
from typing import Any

from transformers import PretrainedConfig

# What transformers and scripts call a size, and the publishers' other names for it.
_OTHER_NAMES = {
    "vocab_size": ("padded_vocab_size",),
    "hidden_size": ("n_embd",),
    "num_hidden_layers": ("num_layers", "n_layer"),
    "num_attention_heads": ("n_head",),
}


class PublisherConfig(PretrainedConfig):
    """Has each setting of config.json as an attribute."""

    def __init__(self, **settings: Any) -> None:
        for name, others in _OTHER_NAMES.items():
            for other in settings.keys() & others:
                settings.setdefault(name, settings[other])
        # The engine reads it from the file. transformers would want it in a newer form.
        scaling = settings.pop("rope_scaling", None)
        super().__init__(**{"use_cache": True, **settings})
        self.__dict__["rope_scaling"] = scaling


@functools.cache
def publisher_config_class(model_type: str) -> type[PublisherConfig]:
    members = {"model_type": model_type, "__init__": PublisherConfig.__init__}
    return type(PublisherConfig.__name__, (PublisherConfig,), {**members, "__module__": __name__})
