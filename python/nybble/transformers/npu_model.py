"""The Auto classes for the NPU. Without one, they warn and run on the CPU."""

from typing import Any

from nybble.errors import UnsupportedError
from nybble.optimize.settings import FLOAT_LOW_BITS
from nybble.options import StrPath
from nybble.transformers.auto import AutoClass

__all__ = [
    "AutoModel",
    "AutoModelForCausalLM",
    "AutoModelForMaskedLM",
    "AutoModelForMultipleChoice",
    "AutoModelForNextSentencePrediction",
    "AutoModelForQuestionAnswering",
    "AutoModelForSeq2SeqLM",
    "AutoModelForSequenceClassification",
    "AutoModelForSpeechSeq2Seq",
    "AutoModelForTokenClassification",
]

# They steered how IPEX-LLM cut a model into NPU programs. A prompt here may fill the context.
_MEANINGLESS = (
    *("optimize_model", "max_prompt_len", "transpose_value_cache", "pipeline", "inter_pp"),
    *("intra_pp", "fuse_layers", "convert_model", "keep_ir", "compile_blob", "enable_mp"),
)


def _screen(options: dict[str, Any]) -> int:
    """Returns the group size."""
    for name in _MEANINGLESS:
        options.pop(name, None)
    # 0, IPEX-LLM's default, is a scale for each row. Groups of 32 can express that, and err less.
    size: int = options.pop("quantization_group_size", 0)
    if size % 32 != 0:
        raise UnsupportedError(f"quantization_group_size is {size}, but must be a multiple of 32")
    return size


class _NpuAutoClass(AutoClass):
    _device = "npu"

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: StrPath, *arguments: Any, **options: Any
    ) -> Any:
        """The default is 4 bits. With `save_directory`, it also saves the model there."""
        group_size = _screen(options)
        if options.get("load_in_low_bit") not in FLOAT_LOW_BITS.values():
            options.setdefault("group_size", group_size)
        folder = options.pop("save_directory", None)
        options.setdefault("load_in_4bit", not options.get("load_in_8bit"))
        model = super().from_pretrained(pretrained_model_name_or_path, *arguments, **options)
        if folder is not None:
            model.save_low_bit(folder)
        return model

    @classmethod
    def load_low_bit(cls, pretrained_model_name_or_path: StrPath, **options: Any) -> Any:
        _screen(options)
        options.pop("save_directory", None)
        return super().load_low_bit(pretrained_model_name_or_path, **options)


class AutoModel(_NpuAutoClass): ...


class AutoModelForCausalLM(_NpuAutoClass): ...


class AutoModelForMaskedLM(_NpuAutoClass): ...


class AutoModelForMultipleChoice(_NpuAutoClass): ...


class AutoModelForNextSentencePrediction(_NpuAutoClass): ...


class AutoModelForQuestionAnswering(_NpuAutoClass): ...


class AutoModelForSeq2SeqLM(_NpuAutoClass): ...


class AutoModelForSequenceClassification(_NpuAutoClass): ...


class AutoModelForSpeechSeq2Seq(_NpuAutoClass): ...


class AutoModelForTokenClassification(_NpuAutoClass): ...
