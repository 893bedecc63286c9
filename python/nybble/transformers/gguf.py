"""A GGUF file's settings and vocabulary, as transformers has them."""

import itertools
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import transformers

from nybble import _core
from nybble.errors import InvalidArgumentError, UnsupportedError
from nybble.options import StrPath, load_options

VOCABULARY_FILE = "tokenizer.gguf"


@contextmanager
def gguf_settings(model: StrPath) -> Iterator[Path]:
    """A temporary folder with all of a GGUF model but its weights."""
    file = _core.locate_model(model, load_options({}))
    if file.is_dir():
        raise InvalidArgumentError(f"{model} is no GGUF model; load it with from_pretrained")
    with tempfile.TemporaryDirectory(prefix="nybble-") as folder:
        for name, content in _core.gguf_companions(file).items():
            Path(folder, name).write_bytes(content)
        yield Path(folder)


def _with_bos(template: str, bos: str) -> str:
    """A file's template may leave BOS to the tokenizer, which transformers never asks for it."""
    return template if "bos_token" in template or bos in template else "{{ bos_token }}" + template


class GgufTokenizer(transformers.PreTrainedTokenizer):
    """Nybble's own tokenizer does the work, so the ids are those of `nybble tokenize`."""

    vocab_files_names: ClassVar[dict[str, str]] = {"vocab_file": VOCABULARY_FILE}
    model_input_names: ClassVar[list[str]] = ["input_ids", "attention_mask"]

    def __init__(self, vocab_file: StrPath, **options: Any) -> None:
        """`vocab_file` holds no tensors. It is not read again."""
        self._file = Path(vocab_file).read_bytes()
        self._core = _core.Tokenizer.load(vocab_file, load_options({}))
        spellings, named_tokens, templates = _core.gguf_vocabulary(vocab_file)
        self._tokens = [token.decode(errors="surrogateescape") for token in spellings]
        self._ids = {token: index for index, token in enumerate(self._tokens)}
        bos = named_tokens.get("bos_token")
        if bos and self._surroundings()[0] == [self._ids[bos]]:
            templates = {name: _with_bos(source, bos) for name, source in templates.items()}
        template = templates["default"] if templates.keys() == {"default"} else templates or None
        usual = {"chat_template": template, "clean_up_tokenization_spaces": False}
        super().__init__(**(named_tokens | usual | options))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_core"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        with tempfile.TemporaryDirectory() as folder:
            self._core = _core.Tokenizer.load(self.save_vocabulary(folder)[0], load_options({}))

    @property
    def vocab_size(self) -> int:
        return len(self._tokens)

    def get_vocab(self) -> dict[str, int]:
        return self._ids | dict(self.added_tokens_encoder)

    def save_vocabulary(
        self, save_directory: str, filename_prefix: str | None = None
    ) -> tuple[str]:
        file = Path(save_directory, "-".join(filter(None, [filename_prefix, VOCABULARY_FILE])))
        file.write_bytes(self._file)
        return (str(file),)

    def tokenize(self, text: str, **options: Any) -> list[str]:
        """The text is cut only at the tokens that were added since the file was read."""
        if options.get("split_special_tokens", self.split_special_tokens):
            raise UnsupportedError("split_special_tokens cannot be used with a GGUF tokenizer")
        added = sorted(self.added_tokens_encoder.keys() - self._ids.keys(), key=len, reverse=True)
        pieces = re.split(f"({'|'.join(map(re.escape, added))})", text) if added else [text]
        return [
            token
            for piece in pieces
            for token in ([piece] if piece in added else self._tokenize(piece))
        ]

    def _tokenize(self, text: str) -> list[str]:
        return [self._tokens[index] for index in self._core.encode(text, add_special=False)]

    def _convert_token_to_id(self, token: str) -> int | None:
        return self._ids.get(token, self._ids.get(str(self.unk_token)))

    def _convert_id_to_token(self, index: int) -> str:
        """A head may have more rows than there are tokens."""
        return self._tokens[index] if 0 <= index < len(self._tokens) else ""

    def _surroundings(self) -> tuple[list[int], list[int]]:
        """The special tokens before and after a text."""
        plain, whole = (self._core.encode("a", add_special) for add_special in (False, True))
        start = whole.index(plain[0])
        return whole[:start], whole[start + len(plain) :]

    def build_inputs_with_special_tokens(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        before, after = self._surroundings()
        texts = [token_ids_0] if token_ids_1 is None else [token_ids_0, token_ids_1]
        return [token for ids in texts for token in (*before, *ids, *after)]

    def get_special_tokens_mask(
        self,
        token_ids_0: list[int],
        token_ids_1: list[int] | None = None,
        already_has_special_tokens: bool = False,
    ) -> list[int]:
        if already_has_special_tokens:
            return list(super().get_special_tokens_mask(token_ids_0, token_ids_1, True))
        second = None if token_ids_1 is None else [-1] * len(token_ids_1)
        ids = self.build_inputs_with_special_tokens([-1] * len(token_ids_0), second)
        return [int(token >= 0) for token in ids]

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return self._decode(self.convert_tokens_to_ids(tokens))

    def _decode(
        self,
        token_ids: int | Sequence[int],
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        **options: Any,
    ) -> str:
        skipped = set(self.all_special_ids) if skip_special_tokens else set()
        ids = [token_ids] if isinstance(token_ids, int) else token_ids
        kept = (index for index in ids if index not in skipped)
        text = "".join(
            self._core.decode(list(run), skip_special_tokens)
            if known
            else "".join(self.convert_ids_to_tokens(list(run)))
            for known, run in itertools.groupby(kept, lambda index: index < len(self._tokens))
        )
        if clean_up_tokenization_spaces is None:
            clean_up_tokenization_spaces = self.clean_up_tokenization_spaces
        return str(self.clean_up_tokenization(text)) if clean_up_tokenization_spaces else text


class _NoModel(transformers.PretrainedConfig):
    """AutoTokenizer finds a saved tokenizer's class only among those that have a config."""


transformers.AutoTokenizer.register(_NoModel, slow_tokenizer_class=GgufTokenizer, exist_ok=True)
