"""MiniCPM-V's `chat`, as its publisher's code has it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nybble.errors import InvalidArgumentError, UnsupportedError
from nybble.optimize.settings import warn
from nybble.replies import Stream
from nybble.transformers.model import EngineModel

_SAMPLED = {"top_p": 0.8, "top_k": 100, "temperature": 0.7, "repetition_penalty": 1.05}
_SEARCHED = {"repetition_penalty": 1.2}


def _conversation(
    image: Any, messages: str | Sequence[Mapping[str, Any]], system: str
) -> list[Any]:
    """A content is a text, or a list of texts and images."""
    given = json.loads(messages) if isinstance(messages, str) else messages
    result: list[Any] = [{"role": "system", "content": system}] if system else []
    for index, message in enumerate(given):
        items = message["content"]
        items = [items] if isinstance(items, str) else list(items)
        if index == 0 and image is not None:
            items.insert(0, image)
        parts = [
            {"type": "text", "text": item}
            if isinstance(item, str)
            else {"type": "image", "image": item}
            for item in items
        ]
        is_text = all(isinstance(item, str) for item in items)
        result.append({"role": message["role"], "content": "\n".join(items) if is_text else parts})
    return result


def _pieces(stream: Stream) -> Iterator[str]:
    with stream:
        yield from stream


class MiniCpmVModel(EngineModel):
    def chat(
        self,
        image: Any = None,
        msgs: Any = (),
        tokenizer: Any = None,  # the folder's own is used, as is its processor's config
        processor: Any = None,
        *,
        max_new_tokens: int = 2048,
        sampling: bool = True,
        system_prompt: str = "",
        stream: bool = False,
        **options: Any,
    ) -> str | list[str] | Iterator[str]:
        """A list of conversations gives a list of replies."""
        options = {name: value for name, value in options.items() if value is not None}
        if "max_slice_nums" in options:
            raise UnsupportedError(
                "max_slice_nums is set at load, by image_tokens: 64 for each tile"
            )
        beams = options.pop("num_beams", 1 if sampling else 3)
        if beams != 1:
            warn(f"chat searches greedily and not with {beams} beams; num_beams=1 says so")
        for name in options.keys() - _SAMPLED.keys():
            raise UnsupportedError(f"chat has no option {name!r} for a model in the engine")
        settings: Any = {**_SAMPLED, **options} if sampling else {**_SEARCHED, **options}
        settings.update({} if sampling else {"temperature": 0.0}, max_tokens=max_new_tokens)
        settings["raw_prompt"] = True  # the rest comes from the model's files, as in transformers

        several = bool(msgs) and isinstance(msgs[0], list)
        if several and (stream or image is not None):
            raise InvalidArgumentError("several conversations take neither `image` nor `stream`")
        streams = [
            self.engine.stream_chat(_conversation(image, each, system_prompt), **settings)
            for each in (msgs if several else [msgs])
        ]
        if stream:
            return _pieces(streams[0])
        replies = [each.reply().text for each in streams]
        return replies if several else replies[0]
