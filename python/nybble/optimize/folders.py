"""The folders of `save_low_bit`: telling their kinds apart, and writing them safely."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from nybble import _core
from nybble.errors import Error, FileError, InvalidArgumentError, NotFoundError
from nybble.optimize.settings import warn
from nybble.options import StrPath, load_options

ENGINE_FILE = "nybble.safetensors"
LAYERS_FILE = "nybble-layers.safetensors"
SETTINGS_FILES = ("config.json", "generation_config.json")
QUANTIZATION_FILES = ("bigdl_config.json", "quantize_config.json", "quant_config.json")
# Settings of a config that the engine has no need to see.
PYTHON_SETTINGS = {"use_cache", "pad_token_id", "bos_token_id", "eos_token_id", "return_dict"}

_WEIGHTS_FILES = (ENGINE_FILE, LAYERS_FILE)
_FOREIGN_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_TOKENIZER_SETTINGS = (
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "chat_template.json", "additional_chat_templates"),
)
_PROCESSOR_SETTINGS = ("preprocessor_config.json", "processor_config.json")


def saved_weights(folder: Path) -> Path | None:
    return next((folder / name for name in _WEIGHTS_FILES if (folder / name).exists()), None)


def is_quantized_elsewhere(folder: Path) -> bool:
    """By IPEX-LLM, GPTQ or another tool. Only the engine reads these, or says why it cannot."""
    if saved_weights(folder) is not None:
        return False
    settings = _architecture(folder)
    keys = ("bigdl_transformers_low_bit", "quantization_config")
    if isinstance(settings, dict) and any(settings.get(key) for key in keys):
        return True
    return any((folder / name).exists() for name in QUANTIZATION_FILES)


def require_saved_weights(folder: Path) -> Path:
    if (weights := saved_weights(folder)) is not None:
        return weights
    if not folder.is_dir():
        raise NotFoundError(f"there is no folder {folder}")
    raise NotFoundError(
        f"{folder} has neither {ENGINE_FILE} nor {LAYERS_FILE}, so save_low_bit did not write it; "
        "load a float model with from_pretrained"
    )


def save(folder: StrPath, write: Callable[[Path], None]) -> None:
    """Lets `write` make a model's folder at another path, and then moves that model to `folder`.

    Scripts keep a tokenizer and other files in the same folder, so it is added to, never replaced.
    """
    _core.check_folder_name(folder)
    target = Path(folder).resolve()
    _check_target(target)
    exists = target.exists()

    def fill(staging: Path) -> bool:
        written = staging / "model"
        write(written)
        stamp = _copy_stamp(require_saved_weights(written))
        for file in _files(written):
            if _is_processor_file(file):
                os.utime(written / file, ns=(stamp, stamp))
            (staging / file).parent.mkdir(exist_ok=True)
            _core.publish_file(written / file, staging / file)
        shutil.rmtree(written)
        if exists:
            _merge(staging, target)
        return not exists

    try:
        # The staging folder for a merge lies inside the target, which may be a disk of its own.
        _core.stage_folder(target / ".nybble-model" if exists else target, fill)
    except OSError as error:
        raise FileError(f"cannot save the model in {target}: {error}") from error


def _check_target(target: Path) -> None:
    if target.exists() and not target.is_dir():
        raise InvalidArgumentError(f"{target} is a file; name a folder to save the model in")
    for pattern in _FOREIGN_WEIGHTS:
        for file in target.glob(pattern):
            raise InvalidArgumentError(
                f"{target} holds another model's {file.name}; name another folder to save in"
            )


def _files(folder: Path) -> list[Path]:
    return sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file())


def _architecture(folder: Path) -> object:
    """What config.json says of the model itself, or None if it cannot be read."""
    try:
        settings = json.loads((folder / "config.json").read_bytes())
        return {name: value for name, value in settings.items() if name not in PYTHON_SETTINGS}
    except (FileNotFoundError, ValueError, AttributeError):
        return None


def _copy_stamp(weights: Path) -> int:
    """The time of change that marks a file as one that `save_low_bit` copied with these weights.

    It is a microsecond before theirs. Clocks tick more coarsely, so no other file gets it.
    """
    return weights.stat().st_mtime_ns - 1000


def _is_tokenizer_file(name: Path) -> bool:
    # A name from the file system may not be UTF-8, and every vocabulary's name is ASCII.
    first = name.parts[0]
    return first in _TOKENIZER_SETTINGS or (first.isascii() and _core.is_vocabulary_file(first))


def _is_processor_file(name: Path) -> bool:
    """Whether a script may save such a file beside the model, changed or not."""
    return _is_tokenizer_file(name) or name.parts[0] in _PROCESSOR_SETTINGS


def _processor_files(folder: Path) -> list[Path]:
    entries = [entry for entry in folder.iterdir() if _is_processor_file(Path(entry.name))]
    files = [file for entry in entries for file in (entry, *entry.glob("*")) if file.is_file()]
    return [file.relative_to(folder) for file in files]


def _has_another_vocabulary(target: Path, written: Path) -> bool:
    """Tokens that were added are no difference. What cannot be read is not known to be one."""
    text = "Some plain words, 1234567 times."
    try:
        one, other = (_core.Tokenizer.load(each, load_options({})) for each in (target, written))
        return one.encode(text, add_special=False) != other.encode(text, add_special=False)
    except Error:
        return False


def _merge(written: Path, target: Path) -> None:
    """The weights come last, and never lie beside the settings of another model."""
    weights, earlier = require_saved_weights(written), saved_weights(target)
    another_model = earlier is not None and (
        _architecture(written) != _architecture(target) or earlier.name != weights.name
    )
    # A model that brings no tokenizer leaves the folder's alone.
    present = _processor_files(target) if _processor_files(written) else []
    copies, outdated = [], []
    if earlier is not None:
        stamp = _copy_stamp(earlier)
        times = {name: (target / name).stat().st_mtime_ns for name in present}
        copies = [name for name in present if times[name] == stamp]
        # These were saved before the model that now leaves, and so for it.
        outdated = [name for name in present if another_model and times[name] < stamp]
    kept = {name for name in present if name not in copies + outdated}
    kept_vocabulary = any(_core.is_vocabulary_file(name.name) for name in kept)
    if another_model and kept_vocabulary and _has_another_vocabulary(target, written):
        warn(
            f"{target} keeps the tokenizer that was saved there, but it is not this model's; if it "
            "was for the earlier model, save this one's over it"
        )
    if kept_vocabulary and Path("tokenizer_config.json") in kept:
        # The script's tokenizer is whole, and a template of the model's would override its own.
        kept |= {name for name in _files(written) if _is_tokenizer_file(name)}
    names = [name for name in _files(written) if name not in kept and name.name != weights.name]

    previous = None
    if earlier is not None and another_model:
        previous = Path(tempfile.mkdtemp(prefix="previous-model-", dir=target))
        for name in SETTINGS_FILES:
            if (target / name).is_file():
                shutil.copy2(target / name, previous)
        earlier.rename(previous / earlier.name)
        _move(copies, target, previous)
    if outdated:
        _move(outdated, target, Path(tempfile.mkdtemp(prefix="previous-tokenizer-", dir=target)))
    _move([*names, Path(weights.name)], written, target)
    for copy in set(copies) - set(names):
        (target / copy).unlink(missing_ok=True)
    if previous is not None:
        shutil.rmtree(previous, ignore_errors=True)


def _move(names: list[Path], source: Path, target: Path) -> None:
    for name in names:
        (target / name).parent.mkdir(exist_ok=True)
        (source / name).replace(target / name)
