"""The old packages' modules, each as a view of Nybble's."""

import importlib
import importlib.abc
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_NPU = "intel_npu_acceleration_library"
_IPEX = "intel_extension_for_pytorch"
_IPEX_LLM = {
    "": ("nybble.optimize",),
    ".optimize": ("nybble.optimize",),
    ".transformers": ("nybble.transformers",),
    ".transformers.model": ("nybble.transformers",),
    ".transformers.npu_model": ("nybble.transformers.npu_model",),
    ".utils": ("nybble.utils",),
}

# For each old module, those of Nybble's that have its names.
_SOURCES: dict[str, tuple[str, ...]] = {
    **{old + part: new for old in ("ipex_llm", "bigdl.llm") for part, new in _IPEX_LLM.items()},
    "bigdl": (),
    _NPU: ("nybble.compiler", "nybble.dtypes"),
    f"{_NPU}.compiler": ("nybble.compiler",),
    f"{_NPU}.modelling": ("nybble.compiler",),
    f"{_NPU}.dtypes": ("nybble.dtypes",),
    _IPEX: (),
}
_PACKAGES = ("ipex_llm", "bigdl", _NPU, _IPEX)


def _missing(name: str) -> str:
    return (
        f"nybble.compat has no stand-in for {name}; docs/reference/migrating.md lists what it has"
    )


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if f"{self.__name__}.{name}" in _SOURCES:
            return importlib.import_module(f"{self.__name__}.{name}")
        if not name.startswith("_") or name == "__all__":
            for source in _SOURCES[self.__name__]:
                if hasattr(module := importlib.import_module(source), name):
                    return getattr(module, name)
        raise AttributeError(_missing(f"{self.__name__}.{name}"))


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in _PACKAGES:
            return None
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        if spec.name not in _SOURCES:
            raise ImportError(_missing(spec.name), name=spec.name)
        return _StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> bool:
    """False if it was done before. The stand-ins win over the real packages."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return False
    for name in _PACKAGES:
        if name in sys.modules:
            raise RuntimeError(f"call nybble.compat.install() before {name} is imported")
    sys.meta_path.insert(0, _Finder())
    return True
