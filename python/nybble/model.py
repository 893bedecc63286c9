"""Loading and running a model."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any, overload

from nybble import _core
from nybble._core import Activity, ModelInfo, Perplexity, Placement
from nybble.errors import InvalidArgumentError, NybbleWarning
from nybble.images import ImageInput, engine_image, image_list, put_images, take_images, with_images
from nybble.options import (
    ChatOptions,
    GenerateOptions,
    LoadOptions,
    StrPath,
    load_options,
    request,
    token_ids,
)
from nybble.replies import Reply, Stream

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Unpack

Prompt = str | Sequence[int]
Messages = str | Sequence[Mapping[str, Any]]


class Model:
    """A model in the engine; `nybble.load` makes one. Calls from several threads run together.

    Its memory is freed when it and its unfinished streams are dropped.
    """

    def __init__(self, core: _core.Model) -> None:
        self._core = core

    @property
    def info(self) -> ModelInfo:
        return self._core.info

    @property
    def activity(self) -> Activity:
        return self._core.activity()

    @property
    def placement(self) -> Placement:
        """Where it runs now. `info` says where it ran at the load."""
        return self._core.placement()

    def __repr__(self) -> str:
        info = self.info
        device = info.decode_device
        if info.prefill_device != device:
            device = f"{info.prefill_device} (prefill) and {device} (decode)"
        weights = f"{info.parameters:,} parameters in {info.low_bit}"
        return f"<nybble.Model {info.family}, {weights}, on {device}>"

    def tokenize(self, text: str, *, add_special: bool = True) -> list[int]:
        return self._core.tokenizer.encode(text, add_special)

    def detokenize(self, ids: Iterable[int], *, skip_special: bool = True) -> str:
        return self._core.tokenizer.decode(token_ids(ids), skip_special)

    def token_bytes(self, token: int) -> bytes:
        """What the token adds within a text, which may be a part of a character."""
        return self._core.tokenizer.token_bytes(token_ids([token])[0])

    def chat_prompt(self, messages: Messages, **variables: Any) -> list[int]:
        """The conversation's ids, with -200 for each image. `variables` go to the template."""
        conversation = _conversation(take_images(_listed(messages))[0], variables)
        return self._core.tokenizer.chat_json(conversation)[1]

    def stream(self, prompt: Prompt, **options: Unpack[GenerateOptions]) -> Stream:
        """Starts to continue the text or ids as they are, with no chat template."""
        submitted = request(self._ids(prompt), options)
        return Stream(self._core.submit(submitted), submitted.logprobs)

    @overload
    def generate(  # type: ignore[overload-overlap]  # a str is also a sequence of str
        self, prompt: Prompt, **options: Unpack[GenerateOptions]
    ) -> Reply: ...

    @overload
    def generate(
        self, prompt: Sequence[Prompt], **options: Unpack[GenerateOptions]
    ) -> list[Reply]: ...

    def generate(
        self, prompt: Prompt | Sequence[Prompt], **options: Unpack[GenerateOptions]
    ) -> Reply | list[Reply]:
        """Continues a prompt or, together, each of a list of prompts."""
        several = _several(prompt)
        with ExitStack() as running:
            prompts: Any = prompt if several else [prompt]
            streams = [running.enter_context(self.stream(each, **options)) for each in prompts]
            replies = [stream.reply() for stream in streams]
        return replies if several else replies[0]

    def chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Reply:
        """Answers a conversation, or one user's message. `images` go with the last message."""
        with self.stream_chat(messages, **options) as stream:
            return stream.reply()

    def stream_chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Stream:
        drops = options.pop("drop_old_turns", None)
        switches = {
            "adapt_messages": options.pop("adapt_messages", None),
            "continue_final_message": options.pop("continue_final_message", None),
        }
        options["raw_prompt"] = options.get("raw_prompt") or False
        bare, options["images"] = with_images(_listed(messages), image_list(options.get("images")))
        submitted = request([], options)
        tools = json.loads(submitted.tools) if options.get("tools") else None
        conversation, dropped = _chat_conversation(bare, {"tools": tools, **switches}), 0
        if drops:
            submitted.prompt, submitted.images, dropped = _core.fit_chat(
                self._core, conversation, submitted.images, submitted.max_tokens
            )
        else:
            submitted.prompt = self._core.prompt_tokenizer.chat_json(conversation)[1]
        return Stream(self._core.submit(submitted), submitted.logprobs, dropped)

    def save_chat(
        self,
        file: StrPath,
        messages: Messages,
        *,
        drop_old_turns: bool = False,
        max_tokens: int | None = None,
        cache_scope: str | None = None,
        without_cache: bool = False,
        **variables: Any,
    ) -> None:
        """Writes the messages with their cache. Pass the keywords that the next turn will have."""
        bare, images = with_images(_listed(messages), [])
        _core.save_chat(
            self._core,
            file,
            _chat_conversation(bare, variables),
            [engine_image(image) for image in images],
            max_tokens if drop_old_turns else 0,
            cache_scope or "",
            without_cache,
        )

    def resume_chat(self, file: StrPath, *, cache_scope: str | None = None) -> list[dict[str, Any]]:
        """The saved messages. Their cache is put back if it suits this model; if not, it warns."""
        conversation, images, why_uncached = _core.resume_chat(self._core, file, cache_scope or "")
        if why_uncached:
            warnings.warn(
                f"{file} resumes without its cache, so the next turn reads every message: "
                f"{why_uncached}",
                NybbleWarning,
                stacklevel=2,
            )
        messages: list[dict[str, Any]] = json.loads(conversation)["messages"]
        put_images(messages, images)
        return messages

    def logits(
        self, prompt: Prompt, *, start: int = 0, images: ImageInput = None
    ) -> NDArray[np.float32]:
        """Scores of the next token at each position from `start` on, which may be negative."""
        import numpy as np

        ids = self._ids(prompt)
        submitted = request(ids, {"max_tokens": 0, "images": images})
        length = len(ids)
        if submitted.images:  # only the engine knows how many tokens they become
            length = Stream(self._core.submit(submitted), False).reply().prompt_tokens
        if length and not -length <= start < length:
            raise InvalidArgumentError(f"start is {start}, but the prompt has {length} tokens")
        submitted.logits_from = first = start % max(length, 1)
        with closing(self._core.submit(submitted)) as events:
            rows = np.empty((length - first, self.info.vocabulary), np.float32)
            for event in events:
                if event.kind == "logits":
                    rows[event.position - first] = event.logits
        return rows

    def perplexity(
        self, text: str, *, window: int = 512, against: Model | None = None
    ) -> Perplexity:
        """With `against`, also the KL divergence from that model."""
        return self._core.perplexity(text, window, None if against is None else against._core)

    def reload(self, **options: Unpack[LoadOptions]) -> Model:
        """A model with the same weights, and the device, context and cache that `options` give.

        Nothing is read or rounded again. This model stays usable until it is dropped.
        """
        return Model(self._core.reload(load_options(options)))

    def save(self, folder: StrPath) -> None:
        """Writes a self-contained low-bit model, whole or not at all, for `load` to map."""
        self._core.save(folder)

    def _ids(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt, str):
            return self._core.prompt_tokenizer.encode(prompt, True)
        return token_ids(prompt)


def _listed(messages: Messages) -> Sequence[Mapping[str, Any]]:
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages


def _conversation(messages: Sequence[Any], variables: Mapping[str, Any]) -> str:
    return json.dumps({**variables, "messages": messages}, ensure_ascii=False)


def _chat_conversation(messages: Sequence[Any], variables: Mapping[str, Any]) -> str:
    """Lets the engine adapt what the template cannot take. A variable that is None is left out."""
    adapting = {"adapt_messages": True, **({"adapt_tools": True} if variables.get("tools") else {})}
    given = {name: value for name, value in variables.items() if value is not None}
    return _conversation(messages, {**adapting, **given})


def _several(prompt: Prompt | Sequence[Prompt]) -> bool:
    if isinstance(prompt, str | bytes):
        return False
    if len(prompt) == 0:
        return True
    first = prompt[0]
    return isinstance(first, Sequence) or getattr(first, "ndim", 0) > 0


def load(model: StrPath, **options: Unpack[LoadOptions]) -> Model:
    """Loads a folder or a Hugging Face id, quantizing it unless it was saved low-bit."""
    return Model(_core.Model.load(model, load_options(options)))


def info(model: StrPath, **options: Unpack[LoadOptions]) -> ModelInfo:
    """What `load(...).info` would be, without reading the weights."""
    return _core.Model.inspect(model, load_options(options))


def convert(model: StrPath, folder: StrPath, **options: Unpack[LoadOptions]) -> ModelInfo:
    """As `load(...).save(folder)`, but holds one matrix in memory at a time."""
    return _core.Model.convert(model, folder, load_options(options))
