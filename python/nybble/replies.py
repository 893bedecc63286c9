"""What generation gives: a whole reply, or a stream of its text."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from nybble import _core
from nybble.errors import CancelledError


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Reply:
    """str(reply) is its text. Seconds count from the call."""

    text: str
    token_ids: list[int]  # a stop token included
    logprobs: list[float] | None  # with logprobs=True; before any sampling adjustment
    finish_reason: Literal["stop", "length", "tool_calls"]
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
    reasoning: str = ""  # with tools or split_reasoning=True; not in the text
    tool_calls: list[ToolCall] = field(default_factory=list)
    top_logprobs: list[dict[int, float]] = field(default_factory=list)  # likeliest first

    def __str__(self) -> str:
        return self.text

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's turn, to append to the conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [
                {"type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in self.tool_calls
            ]
        return message


class Stream:
    """Iterates over pieces of a reply's text. Closing or dropping it cancels the request."""

    def __init__(self, events: _core.Stream, logprobs: bool, dropped_messages: int = 0) -> None:
        self._dropped_messages = dropped_messages
        self._events = events
        self._pieces: list[str] = []
        self._token_ids: list[int] = []
        self._logprobs: list[float] | None = [] if logprobs else None
        self._top_logprobs: list[dict[int, float]] = []
        self._reasoning: list[str] = []
        self._calls: dict[int, tuple[str, str]] = {}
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
                    if likeliest := event.top_logprobs:
                        self._top_logprobs.append(dict(likeliest))
            if reasoning := event.reasoning:
                self._reasoning.append(reasoning)
            for index, name, arguments in event.tool_calls:
                known, earlier = self._calls.get(index, (name, ""))
                self._calls[index] = known, earlier + arguments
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
            reasoning="".join(self._reasoning),
            tool_calls=[ToolCall(name, json.loads(text)) for name, text in self._calls.values()],
            top_logprobs=self._top_logprobs,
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
