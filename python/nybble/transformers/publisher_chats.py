"""`chat` and its streaming forms, with each publisher's own arguments, defaults and results."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import StoppingCriteria, StoppingCriteriaList

from nybble.errors import InvalidArgumentError
from nybble.model import Model
from nybble.transformers.chatting import ChatModel, Message, Pairs, as_messages, first_that_fits
from nybble.transformers.engine import Engine
from nybble.transformers.model import EngineModel

_QWEN_SYSTEM = "You are a helpful assistant."


class _StopWords(StoppingCriteria):
    def __init__(self, words: Sequence[Sequence[int]]) -> None:
        self._words = [list(word) for word in words if word]

    def __call__(self, input_ids: Any, scores: Any, **options: Any) -> Any:
        rows = input_ids.tolist()
        return torch.tensor([any(r[-len(w) :] == w for w in self._words) for r in rows])


class Qwen(ChatModel):
    def chat(
        self,
        tokenizer: Any,
        query: str,
        history: Pairs | None = None,
        system: str = _QWEN_SYSTEM,
        stream: bool | None = None,
        stop_words_ids: list[list[int]] | None = None,
        generation_config: Any = None,
        **options: Any,
    ) -> tuple[str, Pairs]:
        if stream:
            raise InvalidArgumentError("chat does not stream; use chat_stream")
        options["generation_config"] = generation_config
        prompt = self._begin(query, history or [], system, stop_words_ids, options)
        response = self.engine.detokenize(self._reply(prompt, **options)).strip()
        return response, [*(history or []), (query, response)]

    def chat_stream(
        self,
        tokenizer: Any,
        query: str,
        history: Pairs | None = None,
        system: str = _QWEN_SYSTEM,
        stop_words_ids: list[list[int]] | None = None,
        logits_processor: Any = None,
        generation_config: Any = None,
        **options: Any,
    ) -> Iterator[str]:
        options |= {"generation_config": generation_config, "logits_processor": logits_processor}
        prompt = self._begin(query, history or [], system, stop_words_ids, options)
        return (self.engine.detokenize(reply) for reply in self._growing_reply(prompt, **options))

    def _begin(
        self, query: str, history: Pairs, system: str, stop_words: Any, options: dict[str, Any]
    ) -> list[int]:
        """The prompt, with as many of the last rounds as fit the window. Completes `options`."""
        if stop_words:
            criteria = [*(options.get("stopping_criteria") or []), _StopWords(stop_words)]
            options["stopping_criteria"] = StoppingCriteriaList(criteria)
        config = options["generation_config"] or self.generation_config
        usual = getattr(config, "max_window_size", 6144)
        window: int = options.pop("max_window_size", None) or usual

        def earlier(dropped: int) -> list[Message]:
            return [{"role": "system", "content": system}, *as_messages(history[dropped:])]

        def fits(dropped: int) -> bool:
            return len(self._prompt(earlier(dropped), add_generation_prompt=False)) <= window

        kept = earlier(first_that_fits(len(history), fits))
        return self._prompt([*kept, {"role": "user", "content": query}])


class Baichuan(ChatModel):
    def chat(
        self,
        tokenizer: Any,
        messages: list[Message],
        stream: bool = False,
        generation_config: Any = None,
    ) -> str | Iterator[str]:
        """Drops the oldest rounds that do not fit beside `max_new_tokens`, but never the last."""
        config = generation_config or self.generation_config
        length = getattr(self.config, "model_max_length", self._engine.info.trained_context)
        room = length - (config.max_new_tokens or 0)
        system = [message for message in messages[:1] if message["role"] == "system"]
        questions = [i for i, message in enumerate(messages) if message["role"] == "user"]
        starts = [len(system), *questions[1:]]

        def prompt_from(first: int) -> list[int]:
            return self._prompt([*system, *messages[starts[first] :]])

        prompt = prompt_from(
            first_that_fits(len(starts) - 1, lambda i: len(prompt_from(i)) <= room)
        )
        if stream:
            replies = self._growing_reply(prompt, generation_config=config)
            return (self.engine.detokenize(reply) for reply in replies)
        return self.engine.detokenize(self._reply(prompt, generation_config=config))


class MiniCpm(ChatModel):
    def chat(
        self,
        tokenizer: Any,
        query: str,
        history: list[Message] | None = None,
        role: str = "user",
        max_length: int = 4096,
        num_beams: int = 1,
        do_sample: bool = True,
        top_p: float = 0.8,
        temperature: float = 0.3,
        logits_processor: Any = None,
        **options: Any,
    ) -> tuple[str, list[Message]]:
        """Adds to `history` in place. Later MiniCPMs have other formats, so the template rules."""
        options |= _settings(max_length, do_sample, top_p, temperature, logits_processor)
        history = [] if history is None else history
        asked = {"role": role, "content": query}
        prompt = self.engine.chat_prompt([*history, asked])
        text = self.engine.detokenize(self._reply(prompt, num_beams=num_beams, **options))
        response = re.split("<AI>|<用户>", text)[0]
        history += [asked, {"role": "assistant", "content": response}]
        return response, history


def _settings(*values: Any) -> dict[str, Any]:
    names = ("max_length", "do_sample", "top_p", "temperature", "logits_processor")
    return dict(zip(names, values, strict=True))


@dataclass
class _Past:
    """Stands in for `past_key_values`. The engine finds a conversation's keys by its tokens."""

    history: list[Any]


class _ChatGlm(ChatModel):
    """A history holds pairs of a question and its answer, unless a subclass says otherwise."""

    def _messages(self, history: list[Any], asked: Message) -> list[Message]:
        return [*as_messages(history), asked]

    def _result(self, history: list[Any], asked: Message, reply: list[int]) -> tuple[Any, Any]:
        response = self._polish(self.engine.detokenize(reply))
        return response, [*history, (asked["content"], response)]

    def _polish(self, text: str) -> str:
        return text.strip().replace("[[训练时间]]", "2023年")

    def _answer(
        self, history: list[Any] | None, query: str, role: str, **options: Any
    ) -> tuple[Any, Any]:
        asked = {"role": role, "content": query}
        prompt = self._prompt(self._messages(history or [], asked))
        return self._result(history or [], asked, self._reply(prompt, **options))

    def _stream(
        self,
        history: list[Any] | None,
        query: str,
        role: str,
        past: Any,
        return_past: bool,
        options: dict[str, Any],
    ) -> Iterator[tuple[Any, ...]]:
        if past is not None and not isinstance(past, _Past):
            raise InvalidArgumentError("past_key_values must be what stream_chat returned")
        earlier = history or (past.history if past else [])
        asked = {"role": role, "content": query}
        prompt = self._prompt(self._messages(earlier, asked))
        for reply in self._growing_reply(prompt, **options):
            response, longer = self._result(earlier, asked, reply)
            yield (response, longer, _Past(longer)) if return_past else (response, longer)


class ChatGlm1(_ChatGlm):
    def chat(
        self,
        tokenizer: Any,
        query: str,
        history: Pairs | None = None,
        max_length: int = 2048,
        num_beams: int = 1,
        do_sample: bool = True,
        top_p: float = 0.7,
        temperature: float = 0.95,
        logits_processor: Any = None,
        **options: Any,
    ) -> tuple[str, Pairs]:
        options |= _settings(max_length, do_sample, top_p, temperature, logits_processor)
        return self._answer(history, query, "user", num_beams=num_beams, **options)

    def stream_chat(
        self,
        tokenizer: Any,
        query: str,
        history: Pairs | None = None,
        max_length: int = 2048,
        do_sample: bool = True,
        top_p: float = 0.7,
        temperature: float = 0.95,
        logits_processor: Any = None,
        **options: Any,
    ) -> Iterator[tuple[Any, ...]]:
        options |= _settings(max_length, do_sample, top_p, temperature, logits_processor)
        return self._stream(history, query, "user", None, False, options)

    def _polish(self, text: str) -> str:
        """Its vocabulary has only ASCII punctuation, which is widened beside Chinese."""
        beside = "(?<=[\u4e00-\u9fff])[,!:;?]|[,!:;?](?=[\u4e00-\u9fff])"
        return re.sub(beside, lambda mark: chr(ord(mark[0]) + 0xFEE0), super()._polish(text))


class ChatGlm2(_ChatGlm):
    def chat(
        self,
        tokenizer: Any,
        query: str,
        history: Pairs | None = None,
        max_length: int = 8192,
        num_beams: int = 1,
        do_sample: bool = True,
        top_p: float = 0.8,
        temperature: float = 0.8,
        logits_processor: Any = None,
        **options: Any,
    ) -> tuple[str, Pairs]:
        options |= _settings(max_length, do_sample, top_p, temperature, logits_processor)
        return self._answer(history, query, "user", num_beams=num_beams, **options)

    def stream_chat(
        self,
        tokenizer: Any,
        query: str,
        history: Pairs | None = None,
        past_key_values: Any = None,
        max_length: int = 8192,
        do_sample: bool = True,
        top_p: float = 0.8,
        temperature: float = 0.8,
        logits_processor: Any = None,
        return_past_key_values: bool = False,
        **options: Any,
    ) -> Iterator[tuple[Any, ...]]:
        options |= _settings(max_length, do_sample, top_p, temperature, logits_processor)
        return self._stream(
            history, query, "user", past_key_values, return_past_key_values, options
        )


def _tool_parameters(content: str) -> Any:
    """Of GLM-4's JSON, or of ChatGLM3's fenced `tool_call(a=1)`, which is read and never run."""
    if not content.lstrip().startswith("```"):
        return json.loads(content)
    call = ast.parse("\n".join(content.strip().split("\n")[1:-1]).strip(), mode="eval").body
    if not isinstance(call, ast.Call) or call.args:
        raise ValueError("not a call with keywords")
    return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}


class ChatGlm3(_ChatGlm):
    """Also GLM-4. A history holds messages, and a response that calls a tool is a dict."""

    def chat(
        self,
        tokenizer: Any,
        query: str,
        history: list[Message] | None = None,
        role: str = "user",
        max_length: int = 8192,
        num_beams: int = 1,
        do_sample: bool = True,
        top_p: float = 0.8,
        temperature: float = 0.8,
        logits_processor: Any = None,
        **options: Any,
    ) -> tuple[Any, list[Message]]:
        options |= _settings(max_length, do_sample, top_p, temperature, logits_processor)
        return self._answer(history, query, role, num_beams=num_beams, **options)

    def stream_chat(
        self,
        tokenizer: Any,
        query: str,
        history: list[Message] | None = None,
        role: str = "user",
        past_key_values: Any = None,
        max_length: int = 8192,
        do_sample: bool = True,
        top_p: float = 0.8,
        temperature: float = 0.8,
        logits_processor: Any = None,
        return_past_key_values: bool = False,
        **options: Any,
    ) -> Iterator[tuple[Any, ...]]:
        options |= _settings(max_length, do_sample, top_p, temperature, logits_processor)
        return self._stream(history, query, role, past_key_values, return_past_key_values, options)

    def _messages(self, history: list[Any], asked: Message) -> list[Message]:
        return [*history, asked]

    def _result(self, history: list[Any], asked: Message, reply: list[int]) -> tuple[Any, Any]:
        """A reply is one or more messages, each with a tool's name or nothing on its first line."""
        (marker,) = self.engine.tokenize("<|assistant|>", add_special=False)
        ends = [i for i, token in enumerate([*reply, marker]) if token == marker]
        longer = [*history, asked]
        response: Any = ""
        for before, end in zip([-1, *ends], ends, strict=False):
            text = self.engine.detokenize(reply[before + 1 : end])
            metadata, content = text.split("\n", 1) if "\n" in text else ("", text)
            if not (name := metadata.strip()):
                content = content.strip()
            longer.append({"role": "assistant", "metadata": metadata, "content": content})
            response = self._call(longer[0], name, content) if name else self._polish(content)
        return response, longer

    @staticmethod
    def _call(first: Message, name: str, content: str) -> dict[str, Any]:
        if first["role"] == "system" and "tools" in first:
            try:
                return {"name": name, "parameters": _tool_parameters(content)}
            except (SyntaxError, TypeError, ValueError):
                pass  # unfinished, or no call: the caller gets the text
        return {"name": name, "content": content}


def class_with_chat(model_type: str, engine: Engine) -> type[EngineModel]:
    """The subclass that has this family's `chat`, if its publisher wrote one."""
    if model_type != "chatglm":
        by_type: dict[str, type[EngineModel]]
        by_type = {"qwen": Qwen, "baichuan": Baichuan, "minicpm": MiniCpm}
        return by_type.get(model_type, EngineModel)
    if not engine.core.has_tokenizer:
        return ChatGlm3  # whose methods say what is missing
    # All versions have this model type, and the tokenizer has told them apart.
    model = Model(engine.core)
    if model.detokenize(model.tokenize("a")[-1:], skip_special=False) == "<sop>":
        return ChatGlm1
    has_roles = len(model.tokenize("<|assistant|>", add_special=False)) == 1
    return ChatGlm3 if has_roles else ChatGlm2
