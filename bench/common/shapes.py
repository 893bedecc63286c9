"""The published dimensions of the models that the benchmark runs or imitates."""

import math
from dataclasses import dataclass, replace

TRAINED_CONTEXT = 32768
NORM_EPSILON = 1e-5
ROUTER = "mlp.gate.weight"


@dataclass(frozen=True)
class Tensor:
    """One tensor, under its Hugging Face name and its GGUF name.

    One of three dimensions stacks a matrix for each expert, and its name has {} for the index.
    """

    name: str
    gguf_name: str
    size: tuple[int, ...]

    def in_folder(self) -> dict[str, tuple[int, ...]]:
        """The sizes of the tensors that a Hugging Face folder has for it."""
        if len(self.size) < 3:
            return {self.name: self.size}
        return {self.name.format(expert): self.size[1:] for expert in range(self.size[0])}

    def is_quantized(self) -> bool:
        return len(self.size) > 1 and not self.name.endswith(ROUTER)


@dataclass(frozen=True)
class Shape:
    name: str
    model_type: str
    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    vocabulary: int
    rope_theta: float
    tied_head: bool
    hub_id: str | None = None  # where the real weights are; without it they are random
    by_default: bool = False  # `make bench` runs it without being asked
    own_head_size: int | None = None
    experts: int = 0  # each of mlp_width
    chosen_experts: int = 0

    @property
    def head_size(self) -> int:
        return self.own_head_size or self.width // self.heads

    def cut(self, layers: int) -> "Shape":
        return replace(self, name=f"{self.name}-{layers}-layers", layers=layers, hub_id=None)

    def tensors(self) -> list[Tensor]:
        table = (self.vocabulary, self.width)
        found = [Tensor("model.embed_tokens.weight", "token_embd.weight", table)]
        for layer in range(self.layers):
            found += self._layer(f"model.layers.{layer}", f"blk.{layer}")
        found.append(Tensor("model.norm.weight", "output_norm.weight", (self.width,)))
        if not self.tied_head:
            found.append(Tensor("lm_head.weight", "output.weight", table))
        return found

    def matrix_weights(self) -> int:
        """The number of weights in matrices, a tied table counted once."""
        return sum(math.prod(t.size) for t in self.tensors() if len(t.size) > 1)

    def _layer(self, prefix: str, gguf_prefix: str) -> list[Tensor]:
        found: list[Tensor] = []

        def add(name: str, gguf_name: str, *size: int) -> None:
            found.append(Tensor(f"{prefix}.{name}", f"{gguf_prefix}.{gguf_name}", size))

        add("input_layernorm.weight", "attn_norm.weight", self.width)
        for letter, heads in {"q": self.heads, "k": self.kv_heads, "v": self.kv_heads}.items():
            rows = heads * self.head_size
            add(f"self_attn.{letter}_proj.weight", f"attn_{letter}.weight", rows, self.width)
            if self.model_type == "qwen2":
                add(f"self_attn.{letter}_proj.bias", f"attn_{letter}.bias", rows)
            if self.model_type == "qwen3_moe" and letter != "v":
                add(f"self_attn.{letter}_norm.weight", f"attn_{letter}_norm.weight", self.head_size)
        add(
            "self_attn.o_proj.weight", "attn_output.weight", self.width, self.heads * self.head_size
        )
        add("post_attention_layernorm.weight", "ffn_norm.weight", self.width)
        if self.experts:
            add(ROUTER, "ffn_gate_inp.weight", self.experts, self.width)
        widening = (self.mlp_width, self.width)
        for part, size in {"gate": widening, "up": widening, "down": widening[::-1]}.items():
            if self.experts:
                name = f"mlp.experts.{{}}.{part}_proj.weight"
                add(name, f"ffn_{part}_exps.weight", self.experts, *size)
            else:
                add(f"mlp.{part}_proj.weight", f"ffn_{part}.weight", *size)
        return found


_QWEN3_MOE = Shape(
    name="qwen3-30b-a3b",
    model_type="qwen3_moe",
    layers=48,
    width=2048,
    mlp_width=768,
    heads=32,
    kv_heads=4,
    vocabulary=151936,
    rope_theta=1e6,
    tied_head=False,
    own_head_size=128,
    experts=128,
    chosen_experts=8,
)

SHAPES = {
    shape.name: shape
    for shape in (
        Shape(
            name="smollm2-1.7b",
            model_type="llama",
            layers=24,
            width=2048,
            mlp_width=8192,
            heads=32,
            kv_heads=32,
            vocabulary=49152,
            rope_theta=1.3e5,
            tied_head=True,
            hub_id="HuggingFaceTB/SmolLM2-1.7B-Instruct",
            by_default=True,
        ),
        Shape(
            name="qwen2.5-0.5b",
            model_type="qwen2",
            layers=24,
            width=896,
            mlp_width=4864,
            heads=14,
            kv_heads=2,
            vocabulary=151936,
            rope_theta=1e6,
            tied_head=True,
            by_default=True,
        ),
        Shape(
            name="llama-3.2-1b",
            model_type="llama",
            layers=16,
            width=2048,
            mlp_width=8192,
            heads=32,
            kv_heads=8,
            vocabulary=128256,
            rope_theta=5e5,
            tied_head=True,
            by_default=True,
        ),
        Shape(
            name="mistral-7b",
            model_type="mistral",
            layers=32,
            width=4096,
            mlp_width=14336,
            heads=32,
            kv_heads=8,
            vocabulary=32000,
            rope_theta=1e6,
            tied_head=False,
        ),
        _QWEN3_MOE,
        # With its vocabulary cut as its layers are, the head keeps its share of the work.
        replace(_QWEN3_MOE, name="qwen3-30b-a3b-twelfth", layers=4, vocabulary=12672),
    )
}
SHAPES["llama-3.2-1b-quarter"] = replace(
    SHAPES["llama-3.2-1b"],
    name="llama-3.2-1b-quarter",
    layers=4,
    vocabulary=32064,
    by_default=False,
)
