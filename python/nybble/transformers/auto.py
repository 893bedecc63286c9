"""The Auto classes."""

import functools
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
import transformers

from nybble.dtypes import FOUR_BITS
from nybble.errors import BadFileError, InvalidArgumentError, UnsupportedError
from nybble.optimize import folders
from nybble.optimize.devices import engine_device
from nybble.optimize.empty_models import hollow_parameters
from nybble.optimize.layered_model import layered, load_layered
from nybble.optimize.settings import (
    FLOAT_LOW_BITS,
    Quantization,
    parse_dtype,
    quantization,
    screen,
    warn,
)
from nybble.options import LoadOptions, StrPath
from nybble.transformers import sources
from nybble.transformers.adoption import move_into_engine, open_folder
from nybble.transformers.engine import engine_options, why_unsupported
from nybble.transformers.gguf import VOCABULARY_FILE, GgufTokenizer, gguf_settings
from nybble.transformers.leaving import allow_leaving

# Arguments of transformers that say how it loads or computes, not what.
_ATTENTION = ("attn_implementation", "_attn_implementation")
_LOADER_HINTS = (*_ATTENTION, "low_cpu_mem_usage", "weights_only")


@dataclass
class _Call:
    """The arguments of `from_pretrained` or `load_low_bit`, sorted by whom they are for."""

    name: StrPath
    settings: Quantization
    whole: bool  # may go into the engine
    device: str
    dtype: Any
    trust_remote_code: bool | None
    capacity: LoadOptions
    hub: dict[str, Any]
    others: dict[str, Any]  # for transformers

    @staticmethod
    def parse(name: StrPath, options: dict[str, Any], device: str) -> "_Call":
        screen(options)
        four_bits, eight_bits = (options.pop(f"load_in_{n}bit", False) for n in (4, 8))
        by_flag = FOUR_BITS if four_bits else "sym_int8" if eight_bits else None
        device_map = options.pop("device_map", None)
        if isinstance(device_map, dict) and list(device_map) == [""]:
            device_map = device_map[""]
        if device_map not in (None, "auto"):
            device = engine_device(device_map)
        if "use_auth_token" in options:
            options.setdefault("token", options.pop("use_auth_token"))
        old_dtype = options.pop("torch_dtype", None)
        return _Call(
            name=name,
            settings=quantization(
                options.pop("load_in_low_bit", None) or by_flag,
                options.pop("modules_to_not_convert", None),
                options.pop("mixed_precision", False),
                options,
            ),
            whole=options.pop("optimize_model", True),
            device=device,
            dtype=parse_dtype(options.pop("dtype", None) or old_dtype),
            trust_remote_code=options.pop("trust_remote_code", None),
            capacity={
                "context": options.pop("max_context_len", None),
                "cache_tokens": options.pop("cache_tokens", None),
                "kv_cache": options.pop("kv_cache", None),
                "threads": options.pop("threads", None),
                "vision_device": options.pop("vision_device", None),
                "image_tokens": options.pop("image_tokens", None),
                "speculative": options.pop("speculative", None),
                "draft": options.pop("draft", None),
                "lora": options.pop("lora", None),
                "calibrate": options.pop("calibrate", None) or None,
                "calibration_text": options.pop("calibration_text", None),
            },
            hub={key: options.pop(key) for key in sources.HUB_OPTIONS if key in options},
            others=options,
        )

    def changes(self) -> dict[str, Any]:
        """What may change the config, or where the weights come from."""
        changes = {key: value for key, value in self.others.items() if key not in _LOADER_HINTS}
        if changes.get("use_safetensors") is not False:
            changes.pop("use_safetensors", None)
        return changes

    def float_dtype(self, config: Any) -> torch.dtype:
        dtype = config.dtype if self.dtype == "auto" else self.dtype
        return dtype if dtype in FLOAT_LOW_BITS else torch.float32

    def warn_of_unused_capacity(self) -> None:
        if self.capacity.get("lora"):
            raise UnsupportedError(
                "lora needs a model that runs in the engine; for this one, use PEFT"
            )
        names = {"context": "max_context_len"}
        for key, value in self.capacity.items():
            if value is not None:
                warn(f"{names.get(key, key)} is not applied: the model is not in the engine")


class AutoClass:
    """A subclass has the name of the class of transformers that it stands in for."""

    _device: ClassVar[str] = "cpu"

    def __init__(self) -> None:
        raise TypeError(f"make a model with {type(self).__name__}.from_pretrained")

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: StrPath, *arguments: Any, **options: Any
    ) -> Any:
        """Loads and quantizes a model. docs/reference/migrating.md lists the options."""
        call = _Call.parse(pretrained_model_name_or_path, options, cls._device)
        if str(call.name).lower().endswith(".gguf") and not Path(call.name).is_dir():
            raise InvalidArgumentError(f"{call.name} is a GGUF file; load it with from_gguf")
        folder = sources.locate(call.name, call.hub, weights=False)
        if folders.is_quantized_elsewhere(folder):
            return cls._load_quantized(call, folder)
        if folders.saved_weights(folder) is not None:
            return cls._load_saved(call, folder)
        settings = sources.read_config(folder)

        reason = why_unsupported(settings)
        ours = not reason and settings.get("model_type") in transformers.CONFIG_MAPPING
        if not sources.generates_text(cls.__name__, settings):
            reason = "the engine runs only causal language models"
            ours = ours and cls.__name__ not in (settings.get("auto_map") or ())

        def read_with_transformers(for_engine: bool) -> Any:
            """What is to be quantized stays in the file's dtype until then, to halve the peak."""
            return getattr(transformers, cls.__name__).from_pretrained(
                call.name,
                *arguments,
                dtype=call.dtype or ("auto" if call.settings.low_bit else torch.float32),
                trust_remote_code=False if ours else call.trust_remote_code,
                **call.hub,
                **{k: v for k, v in call.others.items() if not (for_engine and k in _ATTENTION)},
            )

        def in_pytorch() -> Any:
            call.warn_of_unused_capacity()
            return layered(read_with_transformers(False), call.settings, "cpu")

        plain = not arguments and call.changes().keys() <= folders.PYTHON_SETTINGS
        if "model_type" in settings and call.whole and not reason and plain:
            with suppress(UnsupportedError):  # only transformers can read the repository's weights
                folder = sources.locate(call.name, call.hub, weights=True)
            if folders.saved_weights(folder) is not None:
                return cls._load_saved(call, folder)
            if sources.has_any(folder, (*sources.SAFETENSORS, *sources.TORCH)):
                try:
                    return allow_leaving(cls._open(call, folder), in_pytorch)
                except (UnsupportedError, BadFileError) as error:
                    # transformers may still make a model for the engine of PyTorch's files.
                    if not ours or sources.has_any(folder, sources.SAFETENSORS):
                        if isinstance(error, BadFileError):
                            raise
                        reason = str(error)  # a setting or a tensor that the family lacks

        # transformers reads what the engine does not: other weight files, and changed settings.
        for_engine = call.whole and not reason
        model = read_with_transformers(for_engine)
        if for_engine:
            again = functools.partial(read_with_transformers, for_engine)
            reason = move_into_engine(model, call.settings, call.device, call.capacity, again)
            if not reason:
                return allow_leaving(model if call.dtype else model.float(), in_pytorch)
        call.warn_of_unused_capacity()
        model = layered(model, call.settings, call.device, reason if call.whole else "")
        return model if call.dtype else model.float()

    @classmethod
    def load_low_bit(cls, pretrained_model_name_or_path: StrPath, **options: Any) -> Any:
        """Loads what `save_low_bit`, ours or IPEX-LLM's, or `nybble convert` wrote."""
        call = _Call.parse(pretrained_model_name_or_path, options, cls._device)
        folder = sources.locate(call.name, call.hub, weights=True)
        if folders.is_quantized_elsewhere(folder):
            return cls._load_quantized(call, folder)
        return cls._load_saved(call, folder)

    @classmethod
    def from_gguf(
        cls,
        fpath: StrPath,
        optimize_model: bool = True,
        cpu_embedding: bool = False,
        low_bit: str | None = None,
        *,
        mmproj: StrPath | None = None,
        **options: Any,
    ) -> tuple[Any, GgufTokenizer]:
        """The model and its tokenizer. Without `low_bit`, a quantized file runs as it is."""
        options.setdefault("load_in_low_bit", low_bit)
        call = _Call.parse(fpath, options, cls._device)
        call.capacity["mmproj"] = mmproj
        if unknown := sorted(call.hub.keys() | call.changes().keys() - folders.PYTHON_SETTINGS):
            raise InvalidArgumentError(f"{unknown[0]} cannot be set for a GGUF file")
        if not optimize_model:
            raise UnsupportedError(
                "optimize_model=False cannot be used: only the engine reads GGUF"
            )
        with gguf_settings(fpath) as folder:
            if sources.read_config(folder)["model_type"] == "bert":
                raise UnsupportedError(
                    f"{fpath} holds an encoder; open it with nybble.load_encoder"
                )
            tokenizer = GgufTokenizer(folder / VOCABULARY_FILE, name_or_path=str(fpath))
            return cls._open(call, folder, float_type="auto", weights=Path(fpath)), tokenizer

    @classmethod
    def _load_quantized(cls, call: _Call, folder: Path) -> Any:
        settings = sources.read_config(folder)
        reason = why_unsupported(settings)
        if not sources.generates_text(cls.__name__, settings):
            reason = f"{cls.__name__} does not put a model there"
        if reason:
            raise UnsupportedError(
                f"{call.name} is quantized already, so only the engine runs it, but {reason}; "
                "use the float model"
            )
        if fixed := sorted(call.changes().keys() - folders.PYTHON_SETTINGS):
            raise InvalidArgumentError(f"{fixed[0]} cannot be set for a quantized model")
        # IPEX-LLM's scripts ask for these to keep GPTQ's or AWQ's own 4 bits.
        keep = call.settings.low_bit in (FOUR_BITS, "sym_int4", "asym_int4")
        if keep:
            call = replace(call, settings=replace(call.settings, low_bit=None))
        folder = sources.locate(call.name, call.hub, weights=True)
        model = cls._open(call, folder, float_type="auto")
        if keep and "int4" not in (stored := model.engine.info.low_bit):
            warn(f"{call.name} is quantized already, and stays in {stored}")
        return model

    @classmethod
    def _load_saved(cls, call: _Call, folder: Path) -> Any:
        weights = folders.require_saved_weights(folder)
        if weights.name == folders.ENGINE_FILE:
            if not sources.generates_text(cls.__name__, sources.read_config(folder)):
                raise InvalidArgumentError(f"load {folder} with AutoModelForCausalLM")
            if fixed := sorted(call.changes().keys() - folders.PYTHON_SETTINGS):
                raise InvalidArgumentError(f"{fixed[0]} cannot be set for a saved model")
            return cls._open(call, folder, float_type="auto")

        builtin = sources.read_config(folder).get("model_type") in transformers.CONFIG_MAPPING
        trusted = {"trust_remote_code": call.trust_remote_code}
        if builtin and not any(folder.glob("*.py")):  # the saved model did not use remote code
            trusted = {"trust_remote_code": False}
        config, unknown = transformers.AutoConfig.from_pretrained(
            folder, return_unused_kwargs=True, **trusted, **call.changes()
        )
        for name in call.changes().keys() & unknown.keys():
            raise TypeError(f"load_low_bit has no option {name!r}")
        attention = {key.lstrip("_"): call.others[key] for key in _ATTENTION if key in call.others}
        with hollow_parameters():
            model = getattr(transformers, cls.__name__).from_config(config, **trusted, **attention)
        model = load_layered(model, weights, call.device)
        call.warn_of_unused_capacity()
        if call.settings.low_bit is not None:
            warn(f"{folder} is loaded in the low-bit type that it was saved in")
        return model if call.dtype in (None, "auto") else model.to(call.dtype)

    @staticmethod
    def _open(
        call: _Call, folder: Path, float_type: str | None = None, weights: Path | None = None
    ) -> Any:
        config = sources.builtin_config(sources.read_config(folder), call.name, **call.changes())
        dtype = call.float_dtype(config)
        options = engine_options(call.settings, float_type or FLOAT_LOW_BITS[dtype])
        model = open_folder(folder, config, options | call.capacity, call.device, weights)
        model.generation_config.update(**call.changes())
        return model.to(dtype)
