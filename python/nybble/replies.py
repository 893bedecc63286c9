"""What generation gives: a whole reply, or a stream of its text."""

from dataclasses import dataclass
from typing import Literal

from nybble import _core
from nybble.errors import CancelledError


@dataclass(frozen=True)
class Reply:
    """str(reply) is its text. Seconds count from the call."""

    text: str
    token_ids: list[int]  # a stop token included
    logprobs: list[float] | None  # with logprobs=True; before any sampling adjustment
    finish_reason: Literal["stop", "length"]
    prompt_tokens: int
    cached_tokens: int
    first_token_seconds: float
    total_seconds: float
    prefill_device: str
    decode_device: str  # empty if the prompt gave the only token
    handover_seconds: float
    encoded_images: int = 0  # those that the model had not kept from before
    image_seconds: float = 0.0  # part of first_token_seconds
    dropped_messages: int = 0  # with drop_old_turns=True
    drafted_tokens: int = 0  # guessed ahead
    accepted_tokens: int = 0  # of those, the right ones

    def __str__(self) -> str:
        return self.text


class Stream:
    """Iterates over pieces of a reply's text. Closing or dropping it cancels the request."""

    def __init__(self, events: _core.Stream, logprobs: bool, dropped_messages: int = 0) -> None:
        self._dropped_messages = dropped_messages
        self._events = events
        self._pieces: list[str] = []
        self._token_ids: list[int] = []
        self._logprobs: list[float] | None = [] if logprobs else None
        self._summary: _core.Summary | None = None

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> str:
        for event in self._events:
            if event.kind == "finished":
                self._summary = event.summary
            else:
                self._token_ids.append(event.token)
                if self._logprobs is not None:
                    self._logprobs.append(event.logprob)
            if text := event.text:
                self._pieces.append(text)
                return text
        raise StopIteration

    def reply(self) -> Reply:
        """Waits for the end, and gives the whole reply, whatever was read already."""
        for _ in self:
            pass
        if (summary := self._summary) is None:
            raise CancelledError("the stream was closed, or failed, before its reply was complete")
        return Reply(
            text="".join(self._pieces),
            token_ids=self._token_ids,
            logprobs=self._logprobs,
            finish_reason=summary.reason,
            prompt_tokens=summary.prompt_tokens,
            cached_tokens=summary.cached_tokens,
            first_token_seconds=summary.first_token_seconds,
            total_seconds=summary.total_seconds,
            prefill_device=summary.prefill_device,
            decode_device=summary.decode_device,
            handover_seconds=summary.handover_seconds,
            encoded_images=summary.encoded_images,
            image_seconds=summary.image_seconds,
            drafted_tokens=summary.drafted_tokens,
            accepted_tokens=summary.accepted_tokens,
            dropped_messages=self._dropped_messages,
        )

    def close(self) -> None:
        """Safe from any thread."""
        self._events.close()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
