"""The C++ API of include/nybble, bound one to one. Private: it may change in any release.

Every call that can take long releases the GIL. Failures raise the classes of `nybble.errors`.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, final

import numpy as np
from numpy.typing import NDArray

__version__: str
IMAGE_TOKEN: int

_Path = str | PathLike[str]

# C-contiguous float32 or float16; bfloat16, which NumPy lacks, as its bits in uint16 or int16.
_Floats = NDArray[Any]

@final
class LoadOptions:
    def __init__(self) -> None: ...
    @staticmethod
    def rows() -> list[dict[str, Any]]:
        """Describes the options, each of which is an attribute. A list that is read is a copy."""
    def __getattr__(self, option: str) -> Any: ...
    def __setattr__(self, option: str, value: Any) -> None: ...
    # (stage, item, bytes done, bytes in all or 0)
    on_progress: Callable[[str, str, int, int], object] | None

@final
class Sampling:
    def __init__(self) -> None: ...
    @staticmethod
    def rows() -> list[dict[str, Any]]: ...
    # Written by scripts/write_options.py.
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    repetition_window: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    # End of what is written.

@final
class ModelInfo:
    family: str
    folder: Path | None  # None for a model made from tensors
    parameters: int
    low_bit: str
    bits_per_weight: float
    layers: int
    hidden_size: int
    vocabulary: int
    trained_context: int
    context: int
    cache_tokens: int
    memory_budget: int
    kv_cache: str
    weight_bytes: int
    cache_bytes: int
    scratch_bytes: int
    prefill_device: str
    decode_device: str
    device_reason: str
    instruction_set: str
    threads: int
    sampling: Sampling
    chat_sampling: Sampling
    stop_tokens: list[int]
    kl_divergence: float | None  # only from convert
    load_seconds: float
    vision_device: str  # these three: empty or 0 for a text model
    vision_low_bit: str
    image_tokens: int
    draft: str

@final
class Activity:
    running_requests: int
    waiting_requests: int
    used_cache_tokens: int

@final
class Placement:
    prefill_device: str
    decode_device: str
    reason: str
    settled: bool

@final
class DeviceInfo:
    name: str
    description: str
    driver: str
    usable: bool
    for_testing: bool
    problem: str

def devices() -> list[DeviceInfo]:
    """Every device that can be named, whether this machine has it or not."""

@final
class Device:
    """What a device can do. Only `problem` may load its runtime."""

    @staticmethod
    def named(name: str) -> Device: ...
    name: str
    has_int8_cache: bool
    compresses_cache: bool
    rounds_weights: bool  # into a form of its own, as an NPU does
    guesses_only_if_asked: bool  # the engine does not know what a draft token costs there
    def problem(self) -> str:
        """Why it cannot be used; empty if it can."""

def locate_model(model: _Path, options: LoadOptions) -> Path: ...
def gguf_companions(path: _Path) -> dict[str, bytes]: ...
def gguf_vocabulary(path: _Path) -> tuple[list[bytes], dict[str, str], dict[str, str]]: ...
def set_openvino_folder(folder: _Path) -> None: ...
def download(
    id: str,
    weights: bool,
    on_progress: Callable[[str, int, int], object],
    subfolder: str,
    cache: _Path | None,
    token: str | None,
    offline: bool,
    force: bool,
) -> Path:
    """The folder of a Hugging Face id, with the files that the Auto classes read."""

def is_vocabulary_file(name: str) -> bool: ...
def stage_folder(target: _Path, write: Callable[[Path], bool]) -> None:
    """Calls `write` with a hidden folder beside `target`. If it returns true, that folder takes
    the target's place in one step; otherwise it is removed.
    """

def publish_file(file: _Path, target: _Path) -> None:
    """Flushes the file to the disk, and then renames it."""

def check_folder_name(folder: _Path) -> None:
    """Raises if a new folder for a model is named like a file, such as out.gguf."""

@final
class Image:
    @staticmethod
    def read(file: _Path) -> Image: ...
    @staticmethod
    def from_bytes(file: bytes) -> Image: ...
    @staticmethod
    def from_rgb(pixels: NDArray[np.uint8]) -> Image:
        """Height x width x 3."""
    @staticmethod
    def from_tile(planes: NDArray[np.float32]) -> Image:
        """3 x height x width, from the model's own processor. It gets no markers in a prompt."""

@final
class Request:
    def __init__(self) -> None: ...
    @staticmethod
    def rows() -> list[dict[str, Any]]:
        """As for LoadOptions. They include those of `sampling`."""
    def __getattr__(self, option: str) -> Any: ...
    def __setattr__(self, option: str, value: Any) -> None: ...
    prompt: list[int]
    sampling: Sampling
    images: list[Image]
    def add_splice(self, first: int, rows: NDArray[np.float32]) -> None:
        """Copies `rows` (count x hidden size), to replace the embeddings from prompt[first] on."""

@final
class Summary:
    reason: Literal["stop", "length", "tool_calls"]
    prompt_tokens: int
    cached_tokens: int
    first_token_seconds: float
    total_seconds: float
    prefill_device: str
    decode_device: str  # empty if the prompt gave the only token
    handover_seconds: float
    drafted_tokens: int
    accepted_tokens: int
    encoded_images: int
    image_seconds: float

@final
class Event:
    kind: Literal["token", "logits", "finished"]
    token: int
    top_logprobs: list[tuple[int, float]]
    reasoning: str
    tool_calls: list[tuple[int, str, str]]  # (index, name, arguments)
    logprob: float
    text: str
    position: int
    logits: NDArray[np.float32]  # a writable view, which keeps the event alive
    summary: Summary

@final
class Stream:
    """Iterates over events; a wait stops on Ctrl-C. Dropping it cancels the request."""

    def __iter__(self) -> Stream: ...
    def __next__(self) -> Event: ...
    def close(self) -> None:
        """Cancels the request and ends the iteration. Safe from any thread, and twice."""

@final
class Tokenizer:
    @staticmethod
    def load(model: _Path, options: LoadOptions) -> Tokenizer: ...
    def encode(self, text: str, add_special: bool) -> list[int]: ...
    def token_bytes(self, id: int) -> bytes: ...
    def decode(self, ids: Sequence[int], skip_special: bool) -> str: ...
    has_chat_template: bool
    def chat_json(self, conversation: str) -> tuple[str, list[int]]: ...

@final
class Perplexity:
    scored_tokens: int
    perplexity: float
    reference_perplexity: float | None
    kl_divergence: float | None
    top1_agreement: float | None

@final
class Model:
    @staticmethod
    def load(model: _Path, options: LoadOptions) -> Model: ...
    @staticmethod
    def from_tensors(config: str, tensors: Mapping[str, _Floats], options: LoadOptions) -> Model:
        """`config` is config.json's text, and `tensors` a state dict. Keeps no reference to it.

        The model has no tokenizer. Raises UnsupportedError for a family that the engine lacks.
        """
    @staticmethod
    def inspect(model: _Path, options: LoadOptions) -> ModelInfo: ...
    @staticmethod
    def convert(model: _Path, folder: _Path, options: LoadOptions) -> ModelInfo: ...
    info: ModelInfo
    has_tokenizer: bool
    tokenizer: Tokenizer  # raises if there is none
    prompt_tokenizer: Tokenizer
    def reload(self, options: LoadOptions) -> Model: ...
    def submit(self, request: Request) -> Stream: ...
    def activity(self) -> Activity: ...
    def placement(self) -> Placement: ...
    def save(self, folder: _Path) -> None: ...
    def stepping_cache_tokens(self, sequences: int) -> int:
        """The least cache_tokens that hold the recurrent states of such a batch between steps."""
    def embeddings(self, ids: Sequence[int]) -> NDArray[np.float32]:
        """len(ids) x hidden size: the rows that the engine itself would use."""
    def tile_tokens(self, tile: Image) -> int: ...
    def tile_rows(self, tile: Image) -> NDArray[np.float32]: ...
    def perplexity(self, text: str, window: int, reference: Model | None) -> Perplexity: ...

def fit_chat(
    model: Model, conversation: str, images: Sequence[Image], reply_tokens: int | None
) -> tuple[list[int], list[Image], int]:
    """The prompt, its images, and how many messages it leaves out."""

def save_chat(
    model: Model,
    file: _Path,
    conversation: str,
    images: Sequence[Image],
    reply_tokens: int | None,
    cache_scope: str,
    without_cache: bool,
) -> None: ...
def resume_chat(model: Model, file: _Path, cache_scope: str) -> tuple[str, list[Image], str]:
    """The conversation, its images, and why its cache was not used, if it was not."""

def check_low_bit_options(options: LoadOptions) -> None:
    """Raises for types and group sizes that no model can take."""

@final
class Linear:
    """x @ weight.T on the CPU kernels. All layers share one thread pool; safe from threads."""

    @staticmethod
    def quantize(
        weight: _Floats,
        low_bit: str,
        group_size: int = 0,
        guide: _Floats | None = None,
        factors: Sequence[_Floats] = (),
    ) -> Linear:
        """`weight` is outputs x inputs. `auto` and `4bit` guess the inputs' sizes from the rest."""
    @staticmethod
    def from_packed(
        packed: NDArray[np.uint8],
        low_bit: str,
        outputs: int,
        inputs: int,
        hadamard: bool = False,
        scales: Sequence[float] = (),
    ) -> Linear:
        """Copies the bytes."""
    low_bit: str
    outputs: int
    inputs: int
    hadamard: bool  # these two: the transform of the inputs
    scales: list[float]  # empty if there are none
    packed: NDArray[np.uint8]  # a read-only view, which keeps the layer alive
    def dequantize(self) -> NDArray[np.float32]: ...
    def rows(self, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        """Only those rows of `dequantize()`."""
    def __call__(
        self, rows: NDArray[np.float32], bias: NDArray[np.float32] | None = None
    ) -> NDArray[np.float32]:
        """count x inputs gives count x outputs."""

def run_encoder_layers(
    config: str,
    matrices: Mapping[str, Linear],
    vectors: Mapping[str, _Floats],
    rows: NDArray[np.float32],
    runs: Sequence[tuple[int, int]],
) -> NDArray[np.float32]:
    """A BERT's layers over texts x length x width. A run is a text's first token and count."""

@final
class Encoder:
    @staticmethod
    def load(model: _Path, options: LoadOptions) -> Encoder: ...
    info: ModelInfo
    def encode(
        self, query: str | None, texts: Sequence[str], truncate: bool | None, prefix: str | None
    ) -> NDArray[np.float32]:
        """A row for each text: its embedding or, with a query, its scores."""

@final
class RouteOptions:
    api_key: str
    allowed_hosts: Sequence[str]
    allowed_origins: Sequence[str]
    max_requests: int
    max_body_bytes: int
    max_request_memory: int
    sampling: Sampling
    drop_old_turns: bool
    truncate_texts: bool
    def check(self) -> None: ...

def new_api_key() -> str: ...

@final
class Exchange:
    """One thread at a time waits in it, and any may close it."""

    def admit(self) -> bool:
        """Whether the head passes. If not, the body need not be read."""
    def add_body(self, piece: bytes) -> bool:
        """False once the request is refused."""
    def head(self) -> tuple[int, list[tuple[bytes, bytes]], bool]:
        """The status, the headers, and whether the body is streamed."""
    def read(self) -> bytes | None: ...
    def close(self) -> None: ...

@final
class Routes:
    """Those of `nybble serve`; see apps/server/routes/routes.h."""

    @staticmethod
    def load(
        models: Sequence[str], options: LoadOptions, route_options: RouteOptions
    ) -> Routes: ...
    def open(
        self, method: str, target: bytes, headers: Sequence[tuple[bytes, bytes]]
    ) -> Exchange: ...
