from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bench.common.shapes import Shape

Figures = dict[str, float]

# Start-up is timed to the first token after this many, in a context of that many.
STARTUP_PROMPT_TOKENS = 8
STARTUP_CONTEXT = 512


@dataclass(frozen=True)
class Job:
    """One row of the report, which each contender that can measures once in each round."""

    case: str  # speed, int8, batch or startup
    shape: Shape
    prompt_tokens: int
    output_tokens: int

    @property
    def bits(self) -> int:
        return 8 if self.case == "int8" else 4

    def worker_arguments(self, threads: int) -> dict[str, Any]:
        return {
            "prompt_tokens": self.prompt_tokens,
            "output_tokens": self.output_tokens,
            "vocabulary": self.shape.vocabulary,
            "threads": threads,
        }


@dataclass(frozen=True)
class Setup:
    """One way to run an engine: a type of weights, and the settings that are not its defaults."""

    weights: str
    settings: dict[str, Any] = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        return ", ".join(
            [self.weights, *(f"{key} {value}" for key, value in self.settings.items())]
        )

    def changed(self, settings: dict[str, Any]) -> "Setup":
        return replace(self, settings=self.settings | settings)


class Contender(ABC):
    """Any method may raise CannotRunError."""

    name: str
    cases: tuple[str, ...] = ("speed",)
    # Ways to attend besides the default. Which is fastest depends on the length of the prompt.
    attention_settings: tuple[dict[str, Any], ...] = ()

    @abstractmethod
    def describe(self) -> str:
        """Its version."""

    @abstractmethod
    def setups(self, job: Job) -> list[Setup]:
        """Each type of weights that is worth trying, with each way to multiply by it."""

    @abstractmethod
    def prepare(self, job: Job, setup: Setup) -> Path:
        """Its model for the job, made if it is not cached."""

    @abstractmethod
    def measure(self, job: Job, setup: Setup, threads: int) -> Figures:
        """For speed and int8: prefill and decode in tokens/s, peak_memory and weight_bytes."""

    def score(self, job: Job, setup: Setup, threads: int) -> Figures:
        """The divergence of a real model, from this engine's own logits, if it gives them."""
        return {}
