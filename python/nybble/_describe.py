"""The repr of the extension's plain records, which shows every property."""

from typing import Any


def _describe(record: object) -> str:
    kind = type(record)
    values = {name: getattr(record, name) for name in vars(kind) if name[0] != "_"}
    fields = (f"{name}={value!r}" for name, value in values.items() if not callable(value))
    return f"{kind.__name__}({', '.join(fields)})"


def add_repr(*kinds: Any) -> None:
    for kind in kinds:
        kind.__repr__ = _describe
