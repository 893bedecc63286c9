"""What the publishers' `chat` methods share: messages to ids, and ids to a reply."""

import bisect
import copy
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from nybble.errors import InvalidArgumentError, UnsupportedError
from nybble.transformers.model import EngineModel

Message = Mapping[str, Any]
Pairs = list[tuple[str, str]]


def as_messages(pairs: Sequence[Sequence[str]]) -> list[Message]:
    roles = ("user", "assistant")
    return [
        {"role": role, "content": text}
        for pair in pairs
        for role, text in zip(roles, pair, strict=True)
    ]


def first_that_fits(count: int, fits: Callable[[int], bool]) -> int:
    """How many of the oldest rounds to drop: the least that `fits`, or else all `count`."""
    return bisect.bisect_left(range(count), True, key=fits)


class _AbandonedError(Exception):
    """Ends a generation whose reader has left."""


class _Relay:
    """A streamer that hands the tokens to another thread."""

    def __init__(self) -> None:
        self.items: queue.SimpleQueue[list[int] | BaseException | None] = queue.SimpleQueue()
        self.abandoned = False

    def put(self, tokens: torch.Tensor) -> None:
        if self.abandoned:
            raise _AbandonedError
        self.items.put(tokens.reshape(-1).tolist())

    def end(self) -> None:
        """The thread says so itself, also after an error."""


class ChatModel(EngineModel):
    """Its methods take a `tokenizer`, as the publishers' do, but use the one in the model's folder.

    That one needs no remote code, and keeps a special token that a message quotes as text.
    """

    def _prompt(self, messages: Sequence[Message], **variables: Any) -> list[int]:
        """In the format of the publisher's code, even if the folder has a template too."""
        if self._engine.core.has_tokenizer and not self._engine.core.tokenizer.has_chat_template:
            raise UnsupportedError(
                f"{self.name_or_path} is a base model, with no chat format; use generate"
            )
        return self.engine.chat_prompt(list(messages), chat_template="built_in", **variables)

    def _arguments(self, prompt: list[int], options: dict[str, Any]) -> dict[str, Any]:
        """For `generate`, which wants no settings beside a generation_config."""
        config = copy.deepcopy(options.pop("generation_config", None) or self.generation_config)
        stops = options.pop("eos_token_id", None) or list(self._engine.info.stop_tokens)
        config.eos_token_id = [stops] if isinstance(stops, int) else list(stops)
        if config.pad_token_id is None and stops:
            config.pad_token_id = config.eos_token_id[0]
        others = config.update(**options)
        if config.return_dict_in_generate or (config.num_return_sequences or 1) != 1:
            raise InvalidArgumentError(
                "chat gives one reply; use generate for return_dict_in_generate or "
                "num_return_sequences"
            )
        ids = torch.tensor([prompt])
        inputs = {"inputs": ids, "attention_mask": torch.ones_like(ids)}
        return {**others, **inputs, "generation_config": config}

    def _reply(self, prompt: list[int], **options: Any) -> list[int]:
        """Without the token that ended it."""
        arguments = self._arguments(prompt, options)
        tokens: list[int] = self.generate(**arguments)[0, len(prompt) :].tolist()
        ended = tokens and tokens[-1] in arguments["generation_config"].eos_token_id
        return tokens[:-1] if ended else tokens

    def _growing_reply(self, prompt: list[int], **options: Any) -> Iterator[list[int]]:
        """The reply so far, whenever it ends in a whole character; and last, all of it."""
        arguments = self._arguments(prompt, options)
        if "streamer" in arguments:
            raise InvalidArgumentError("a streamed chat takes no streamer; iterate over it")
        relay = _Relay()

        def generate() -> None:
            try:
                self.generate(**arguments, streamer=relay)
                relay.items.put(None)
            except BaseException as error:
                relay.items.put(error)

        # A daemon, or a script that leaves a reply half read would not exit until it is whole.
        thread = threading.Thread(target=generate, daemon=True)
        thread.start()
        stops = arguments["generation_config"].eos_token_id
        tokens: list[int] = []
        shown = None
        try:
            for step, item in enumerate(iter(relay.items.get, None)):
                if isinstance(item, BaseException):
                    raise item
                if step == 0 or not item or item[0] in stops:  # the first is the prompt
                    continue
                tokens = [*tokens, *item]
                if not self.engine.detokenize(tokens).endswith("\ufffd"):
                    yield (shown := tokens)
            if shown is not tokens:
                yield tokens
        finally:
            relay.abandoned = True
            thread.join()
