"""Making an engine model from a folder, or out of a model of transformers."""

import copy
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from nybble.errors import InvalidArgumentError, UnsupportedError
from nybble.optimize.layers import become
from nybble.optimize.settings import FLOAT_LOW_BITS, Quantization
from nybble.options import LoadOptions
from nybble.transformers import llava, sources
from nybble.transformers.engine import Engine, engine_options, why_unsupported
from nybble.transformers.minicpmv import MiniCpmVModel
from nybble.transformers.model import EngineModel, model_class
from nybble.transformers.publisher_chats import class_with_chat
from nybble.transformers.vision import VisionModel
from nybble.transformers.weight_sources import FileSource, TensorSource


def _class_name(settings: dict[str, Any]) -> str | None:
    original = "mm_vision_tower" in settings
    return sources.causal_class_name("llava_llama" if original else settings.get("model_type", ""))


def _vision_class(config: Any, engine: Engine) -> type[EngineModel] | None:
    if hasattr(config, "mm_vision_tower"):
        return llava.LlavaModel
    if config.model_type == "minicpmv":
        return MiniCpmVModel
    return VisionModel if engine.info.image_tokens and hasattr(config, "vision_config") else None


def _wrap(config: Any, engine: Engine) -> EngineModel:
    name = _class_name(config.to_dict()) or EngineModel.__name__
    config_class: type = type(config)
    base: type = _vision_class(config, engine) or class_with_chat(config.model_type, engine)
    return model_class(name, config_class, base)(config, engine)


def open_folder(
    folder: Path, config: Any, options: LoadOptions, device: str, weights: Path | None = None
) -> EngineModel:
    """With a GGUF model as `weights`, the folder holds only its settings."""
    engine = Engine(FileSource(weights or folder.resolve()), options, device)
    model = _wrap(config, engine)
    sources.read_generation_config(model, folder)
    return model


def _become(model: nn.Module, other: EngineModel) -> None:
    if isinstance(other, llava.LlavaModel):
        other.take_after(model)
    become(model, other)


def _why_not_stock(model: Any) -> str:
    """The engine computes what the class of transformers does, and would drop any change to it."""
    own = llava.OWN_MODULES if llava.is_original_llava(model) else ()
    if not own and type(model).__name__ != sources.causal_class_name(model.config.model_type):
        return "the engine runs only causal language models"
    if model.config.model_type == "gemma3":
        return "the engine has only the text model of Gemma 3, and would drop its vision tower"
    for path, module in model.named_modules():
        where = path or "the model"
        if path not in own and not type(module).__module__.startswith(
            ("torch.nn.", "transformers.")
        ):
            return f"{where} is a {type(module).__name__} from outside transformers"
        hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
        if "forward" in vars(module):
            hooks.append(module.forward)
        if any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks):
            return f"{where} has a hook or a replaced forward"
    if own:  # making another would load its tower again
        return ""
    with torch.device("meta"):
        stock = type(model)(copy.deepcopy(model.config))
    actual, expected = _module_types(model), _module_types(stock)
    for path in actual | expected:
        if actual.get(path) is not expected.get(path):
            return f"{path} was added, removed or replaced, so the config does not describe it"
    return ""


def _module_types(model: nn.Module) -> dict[str, type]:
    return {path: type(module) for path, module in model.named_modules(remove_duplicate=False)}


def move_into_engine(
    model: Any,
    settings: Quantization,
    device: str,
    capacity: LoadOptions | None = None,
    read_again: Callable[[], nn.Module] | None = None,
) -> str:
    """Changes `model` in place. If it cannot, it leaves it as it is and returns the reason."""
    config = json.loads(model.config.to_json_string(use_diff=False))
    if llava.is_original_llava(model):
        config |= llava.tower_config(model)
    if reason := why_unsupported(config) or _why_not_stock(model):
        return reason
    head, table = model.get_output_embeddings().weight, model.get_input_embeddings().weight
    config["tie_word_embeddings"] = head is table
    options = engine_options(settings, FLOAT_LOW_BITS.get(model.dtype, "f32")) | (capacity or {})
    try:
        engine = Engine(TensorSource(model, config, read_again), options, device)
    except UnsupportedError as error:
        return str(error)
    other = _wrap(model.config, engine).to(model.dtype)
    other.generation_config = model.generation_config
    _become(model, other)
    return ""


def load_into_engine(model: Any, folder: Path) -> None:
    settings = sources.read_config(folder)
    name = _class_name(settings)
    if (
        "LlavaLlamaForCausalLM" if llava.is_original_llava(model) else type(model).__name__
    ) != name:
        raise InvalidArgumentError(f"{folder} holds a {name}, not a {type(model).__name__}")
    config = sources.builtin_config(settings, folder)
    _become(model, open_folder(folder, config, {}, "cpu").to(model.dtype))
