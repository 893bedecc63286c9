"""Finding a model's files, and reading and writing its settings."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import transformers
from transformers import GenerationConfig, PreTrainedModel
from transformers.dynamic_module_utils import custom_object_save

from nybble import _core
from nybble.errors import BadFileError, InvalidArgumentError, NetworkError, NotFoundError
from nybble.optimize.folders import PYTHON_SETTINGS
from nybble.optimize.settings import parse_dtype
from nybble.options import StrPath
from nybble.transformers.publisher_configs import publisher_config_class

HUB_OPTIONS = ("revision", "cache_dir", "token", "local_files_only", "force_download", "subfolder")

SAFETENSORS = ("model.safetensors", "model.safetensors.index.json")
TORCH = ("pytorch_model.bin", "pytorch_model.bin.index.json")

_PUBLISHERS_CLASSES = {
    "baichuan": "BaichuanForCausalLM",
    "chatglm": "ChatGLMForConditionalGeneration",
    "minicpm": "MiniCPMForCausalLM",
    "qwen": "QWenLMHeadModel",
    "yuan": "YuanForCausalLM",
}

_VISION_CLASSES = {
    "idefics3": "Idefics3ForConditionalGeneration",
    "llava": "LlavaForConditionalGeneration",
    "llava_llama": "LlavaLlamaForCausalLM",
    "minicpmv": "MiniCPMV",
    "qwen2_5_vl": "Qwen2_5_VLForConditionalGeneration",
    "qwen2_vl": "Qwen2VLForConditionalGeneration",
    "smolvlm": "SmolVLMForConditionalGeneration",
}


def locate(model: StrPath, hub: dict[str, Any], *, weights: bool) -> Path:
    """The model's folder. For a hub id, the engine downloads the settings, or the weights too."""
    subfolder = str(hub.get("subfolder") or "")
    if Path(model).exists():
        path = Path(model)
        return (path if path.is_dir() else path.parent) / subfolder
    token, cache = hub.get("token"), hub.get("cache_dir")
    try:
        with _progress_bars() as on_progress:
            return _core.download(
                f"{model}@{hub['revision']}" if hub.get("revision") else str(model),
                weights,
                on_progress,
                subfolder,
                cache=Path(cache).expanduser().absolute() if cache else None,
                token=None if token in (None, True) else token or "",
                offline=bool(hub.get("local_files_only")),
                force=bool(hub.get("force_download")),
            )
    except (InvalidArgumentError, NotFoundError, NetworkError) as error:
        kind = NetworkError if isinstance(error, NetworkError) else NotFoundError
        raise kind(
            f"there is no folder {model}, so it was taken for a Hugging Face id: {error}"
        ) from error


@contextmanager
def _progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """One bar for each file, unless the script has turned off those of transformers."""
    bars: dict[str, Any] = {}
    positions: dict[str, int] = {}

    def show(file: str, done: int, total: int) -> None:
        if file not in bars:
            bar = transformers.logging.tqdm(desc=file, total=total, unit="B", unit_scale=True)
            bars[file] = shown.enter_context(bar)
        bars[file].update(done - positions.get(file, 0))
        positions[file] = done

    with ExitStack() as shown:
        yield show


def has_any(folder: Path, names: tuple[str, ...]) -> bool:
    return any((folder / name).exists() for name in names)


def read_config(folder: Path) -> dict[str, Any]:
    file = folder / "config.json"
    try:
        settings = json.loads(file.read_bytes())
    except FileNotFoundError:
        if (folder / "adapter_config.json").exists():
            raise NotFoundError(
                f"{folder} holds an adapter, not a whole model; load the model that it was trained "
                "on, and pass this folder as lora"
            ) from None
        raise NotFoundError(f"{folder} has no config.json, so it is no model's folder") from None
    except ValueError as error:
        raise BadFileError(f"{file} is not valid JSON: {error}") from error
    if not isinstance(settings, dict):
        raise BadFileError(f"{file} must hold a JSON object")
    for kind, name in _PUBLISHERS_CLASSES.items():  # MiniCPM's files name only the class
        if settings.get("architectures") == [name]:
            settings.setdefault("model_type", kind)
    return settings


def builtin_config(settings: dict[str, Any], name: StrPath, **changes: Any) -> Any:
    """In the class of transformers or ours, whatever `auto_map` says."""
    # The original LLaVA calls itself what a class of transformers with other settings is called.
    kind = "llava_llama" if "mm_vision_tower" in settings else settings["model_type"]
    known = kind in transformers.CONFIG_MAPPING
    config_class = transformers.CONFIG_MAPPING[kind] if known else publisher_config_class(kind)
    config = config_class.from_dict(dict(settings), **changes)
    config.name_or_path = str(name)
    return config


def causal_class_name(model_type: str) -> str | None:
    names = transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    return names.get(model_type) or (_PUBLISHERS_CLASSES | _VISION_CLASSES).get(model_type)


def generates_text(auto_class: str, settings: dict[str, Any]) -> bool:
    """Whether that Auto class gives this model with its head. For ChatGLM, three of them do."""
    if settings.get("model_type") == "chatglm":
        return auto_class in ("AutoModel", "AutoModelForCausalLM", "AutoModelForSeq2SeqLM")
    if (kind := settings.get("model_type")) in _VISION_CLASSES:
        classes = ("AutoModelForCausalLM", "AutoModelForImageTextToText", "AutoModelForVision2Seq")
        return auto_class in classes or (auto_class, kind) == ("AutoModel", "minicpmv")
    return auto_class == "AutoModelForCausalLM"


def read_generation_config(model: Any, folder: Path) -> None:
    if not model.can_generate():
        return
    if (folder / "generation_config.json").exists():
        model.generation_config = GenerationConfig.from_pretrained(folder)
    elif (folder / "config.json").exists():
        # An old config.json has generation settings, which a Config object may have dropped.
        settings = read_config(folder)
        known = vars(GenerationConfig()).keys() & settings.keys() - {"transformers_version"}
        model.generation_config.update(**{name: settings[name] for name in known})


def update_config(config: Any, folder: Path) -> None:
    """Adds what a script has set in `config` to the config.json that the engine saved."""
    settings = read_config(folder)
    saved = builtin_config(settings, folder)
    changes = {
        name: value
        for name in sorted(PYTHON_SETTINGS)
        if (value := getattr(config, name, None)) != getattr(saved, name, None)
    }
    if changes:
        (folder / "config.json").write_text(json.dumps(settings | changes, indent=2) + "\n")


def update_generation_config(config: Any, folder: Path) -> None:
    """Writes `config` over the source's generation_config.json, if the engine copied one."""
    file = folder / "generation_config.json"
    settings = json.loads(config.to_json_string())
    # transformers 4 leaves out a do_sample of false, but `nybble run` samples where none is stated.
    stated = file.exists() and json.loads(file.read_bytes()).get("do_sample") is not None
    if stated:
        settings["do_sample"] = bool(config.do_sample)
    file.write_text(json.dumps(settings, indent=2) + "\n")


def write_settings(model: Any, folder: Path) -> None:
    """With the model's own code, if transformers does not have it."""
    model.config.architectures = [type(model).__name__]
    model.config.dtype = model.dtype
    for part in (model, model.config):
        if part._auto_class is not None:
            custom_object_save(part, folder, config=model.config)
    model.config.to_json_file(folder / "config.json")
    if model.can_generate():
        model.generation_config.to_json_file(folder / "generation_config.json")


@contextmanager
def loading_settings_only() -> Iterator[None]:
    """On this thread, `from_pretrained` of transformers reads no weights."""
    original = PreTrainedModel.__dict__["from_pretrained"]
    thread = threading.get_ident()

    def from_pretrained(cls: Any, name: StrPath, *arguments: Any, **options: Any) -> Any:
        if threading.get_ident() != thread:
            return original.__func__(cls, name, *arguments, **options)
        dtype = parse_dtype(options.pop("dtype", None) or options.pop("torch_dtype", None))
        config = options.pop("config", None) or cls.config_class.from_pretrained(name, **options)
        dtype = config.dtype if dtype in (None, "auto") else dtype
        return cls._from_config(config, dtype=dtype).eval()

    PreTrainedModel.from_pretrained = classmethod(from_pretrained)
    try:
        yield
    finally:
        PreTrainedModel.from_pretrained = original
