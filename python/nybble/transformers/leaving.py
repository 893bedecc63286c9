"""Leaving the engine for a call that only PyTorch can serve, such as one for hidden states."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from nybble.optimize.layers import add_mixin, become
from nybble.optimize.settings import warn

_OUTPUTS = ("output_hidden_states", "output_attentions")


class LeavesEngine:
    """A mixin for an engine model. Once it has left, the object is the PyTorch model."""

    config: Any
    generation_config: Any
    dtype: Any
    _load_in_pytorch: Callable[[], nn.Module]

    def _leave_for(self, what: str) -> None:
        warn(
            f"{what} is not available in the engine, so the model is loaded again to run in "
            "PyTorch on the CPU; optimize_model=False does that from the start"
        )
        other = self._load_in_pytorch().to(self.dtype)
        other.generation_config = self.generation_config
        for name in _OUTPUTS:
            if getattr(self.config, name, False):
                other.set_attn_implementation("eager")
                setattr(other.config, name, True)
        become(self, other)

    def _lacks(self, options: Mapping[str, Any], *settings: Any) -> str:
        if options.get("pixel_values") is not None and self.config.model_type == "gemma3":
            return "Gemma 3's vision tower"
        for name in _OUTPUTS:
            if options.get(name) or any(getattr(each, name, False) for each in settings):
                return name
        return ""

    def _serve(self, method: str, lacked: str, arguments: Any, options: Mapping[str, Any]) -> Any:
        if not lacked:
            return getattr(super(), method)(*arguments, **options)
        self._leave_for(lacked)
        return getattr(self, method)(*arguments, **options)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._serve("__call__", self._lacks(options, self.config), arguments, options)

    def generate(self, *arguments: Any, **options: Any) -> Any:
        settings = options.get("generation_config") or self.generation_config
        lacked = self._lacks(options, self.config, settings)
        return self._serve("generate", lacked, arguments, options)

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        return self._serve("state_dict", "state_dict", arguments, options)

    def save_pretrained(self, *arguments: Any, **options: Any) -> Any:
        return self._serve("save_pretrained", "save_pretrained", arguments, options)

    def resize_token_embeddings(self, *arguments: Any, **options: Any) -> Any:
        name = "resize_token_embeddings"
        wanted = arguments[0] if arguments else options.get("new_num_tokens")
        same = wanted in (None, self.config.get_text_config().vocab_size)
        return self._serve(name, "" if same else name, arguments, options)


def allow_leaving(model: Any, load_in_pytorch: Callable[[], nn.Module]) -> Any:
    add_mixin(model, LeavesEngine)
    model._load_in_pytorch = load_in_pytorch
    return model
