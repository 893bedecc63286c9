"""A model of transformers whose weights and computation are in the engine."""

import functools
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from transformers import GenerationMixin, PreTrainedModel
from transformers.generation import GenerateDecoderOnlyOutput
from transformers.modeling_outputs import CausalLMOutputWithPast

from nybble import _core
from nybble.errors import InvalidArgumentError, UnsupportedError
from nybble.model import Model
from nybble.optimize import folders
from nybble.optimize.devices import ChoosesDevice
from nybble.optimize.settings import refuse_missing
from nybble.options import StrPath, token_ids
from nybble.transformers import decoding, scoring, shortcuts, sources
from nybble.transformers.batch import Batch, Tiles
from nybble.transformers.cache import CACHE_NAME, TokenCache
from nybble.transformers.engine import Engine

# What generate hands to its loop, besides the cache, in a call that the engine can take.
_USUAL_INPUTS = {"attention_mask", "position_ids", "inputs_embeds", "use_cache", "logits_to_keep"}
_USUAL_INPUTS |= {"tiles", "tile_rows"}
_NO_LABEL = -100


def _refuse(what: str) -> NoReturn:
    raise UnsupportedError(
        f"{what} is not available for a model in the engine; with optimize_model=False (or "
        "optimize_llm=False) the model stays in PyTorch, and has it"
    )


def _targets(labels: torch.Tensor, mask: NDArray[np.bool_]) -> torch.Tensor:
    """The label that each position but the last predicts. Padding predicts none."""
    real = torch.from_numpy(mask)
    targets = labels[:, 1:].cpu()
    if (~real[:, :-1] & ~real[:, 1:] & (targets != _NO_LABEL)).any():
        raise UnsupportedError(
            f"the engine has no logits at padding, so its labels must be {_NO_LABEL}; pass "
            f"labels.masked_fill(attention_mask == 0, {_NO_LABEL})"
        )
    return targets.masked_fill(~real[:, :-1], _NO_LABEL).reshape(-1)


class EngineEmbedding(nn.Module):
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine = engine
        self.num_embeddings = engine.info.vocabulary
        self.embedding_dim = engine.info.hidden_size
        # The model's one parameter, from which transformers and scripts read the device and dtype.
        self.marker = nn.Parameter(torch.empty(0), requires_grad=False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        rows = self._engine.core.embeddings(token_ids(ids.reshape(-1).tolist()))
        return torch.from_numpy(rows).view(*ids.shape, self.embedding_dim).to(self.marker.dtype)


class EngineModel(ChoosesDevice, PreTrainedModel, GenerationMixin):
    """Stands in for a causal language model. Logits are float32, whatever its dtype."""

    _supports_sdpa = True

    def __init__(self, config: Any, engine: Engine) -> None:
        config._attn_implementation = "eager"  # or transformers would look for its package
        super().__init__(config)
        self._engine = engine
        # Under the names by which scripts reach it: model.model.embed_tokens, model.transformer.wte
        body, table = ("model", "embed_tokens")
        if config.model_type == "gpt2":
            body, table = ("transformer", "wte")
        self.add_module(body, nn.ModuleDict({table: EngineEmbedding(engine)}))
        self.eval()

    @property
    def engine(self) -> Model:
        """The same model with Nybble's own API. Its `info` says where and how it runs."""
        return Model(self._engine.core)

    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        position_ids: torch.Tensor | None = None,
        past_key_values: Any = None,
        inputs_embeds: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        use_cache: bool | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        cache_position: torch.Tensor | None = None,
        logits_to_keep: int | torch.Tensor = 0,
        cache: Any = None,
        token_type_ids: torch.Tensor | None = None,
        tiles: Tiles | None = None,
        tile_rows: torch.Tensor | None = None,
    ) -> Any:
        """`cache` is the later name of `past_key_values`. Logits at padding are zeros.

        A vision model makes `tiles` of its `pixel_values`.
        """
        if output_attentions or (output_attentions is None and self.config.output_attentions):
            _refuse("output_attentions")
        if output_hidden_states or (
            output_hidden_states is None and self.config.output_hidden_states
        ):
            _refuse("output_hidden_states")
        if token_type_ids is not None and self.config.model_type == "gpt2":  # others ignore them
            _refuse("token_type_ids")
        if cache is not None and past_key_values is not None:
            raise InvalidArgumentError("pass only one of cache and past_key_values")
        given = past_key_values if cache is None else cache
        cache = TokenCache.adopt(given, self._engine.info.layers)
        if use_cache is None:
            use_cache = getattr(self.config, "use_cache", True)

        inputs = Batch.of(input_ids, inputs_embeds, self._engine.info.hidden_size)
        if not inputs.ids.size:
            raise InvalidArgumentError("the input is empty")
        batch = inputs.after(cache.batch).masked(attention_mask).showing(tiles, tile_rows)
        self._check_positions(batch, position_ids, inputs.length)
        batch.check_positions(cache_position, inputs.length, may_count_padding=True)
        targets = None if labels is None else _targets(labels, batch.mask[:, -inputs.length :])

        count = inputs.length
        if isinstance(logits_to_keep, int) and logits_to_keep > 0:
            count = min(count, logits_to_keep)
        continued = given is not None or (use_cache and labels is None)
        logits = torch.from_numpy(scoring.logits(self._engine, batch, count, continued))
        if not isinstance(logits_to_keep, int):
            logits = logits[:, logits_to_keep]
        cache.batch = batch

        loss = None
        if targets is not None:
            loss = nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), targets)
        kept = {CACHE_NAME: cache if use_cache or given is not None else None}
        output = CausalLMOutputWithPast(loss=loss, logits=logits, **kept)
        if return_dict is None:
            return_dict = self.config.return_dict
        return output if return_dict else output.to_tuple()

    def _check_positions(self, batch: Batch, position_ids: torch.Tensor | None, count: int) -> None:
        """Counting the padding only shifts a row with no holes, which none but GPT-2 notices."""
        if position_ids is not None:
            harmless = self.config.model_type != "gpt2" and not batch.has_holes()
            batch.check_positions(position_ids, count, may_count_padding=harmless)

    @functools.wraps(GenerationMixin.prepare_inputs_for_generation)  # generate reads its signature
    def prepare_inputs_for_generation(self, *arguments: Any, **options: Any) -> Any:
        """Every loop of transformers calls it, and then picks a token from the last column."""
        mask = options.get("attention_mask")
        if mask is not None and (mask.any(-1) & (mask[..., -1] == 0)).any():
            raise UnsupportedError(
                "a row is padded on the right, and this call would continue it from the padding; "
                'pad on the left, with tokenizer.padding_side = "left"'
            )
        return super().prepare_inputs_for_generation(*arguments, **options)

    def generate(self, *arguments: Any, **options: Any) -> Any:
        """As in transformers. docs/reference/migrating.md says which calls stay in the engine."""
        refuse_missing(options)
        if "past_key_values" in options and CACHE_NAME not in options:
            options[CACHE_NAME] = options.pop("past_key_values")
        with shortcuts.requested(options, self._engine.device):
            return super().generate(*arguments, **options)

    def _prepare_cache_for_generation(
        self, generation_config: Any, model_kwargs: dict[str, Any], *_: Any, **__: Any
    ) -> None:
        # The other kinds only say where and how the bytes lie.
        if generation_config.cache_implementation == "quantized":
            _refuse('cache_implementation="quantized"')
        given = model_kwargs.get(CACHE_NAME)
        if given is not None or generation_config.use_cache:
            model_kwargs[CACHE_NAME] = TokenCache.adopt(given, self._engine.info.layers)

    def _sample(
        self,
        input_ids: torch.Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        synced_gpus: bool = False,
        streamer: Any = None,
        tokenizer: Any = None,  # already applied, to `stop_strings`
        **inputs: Any,
    ) -> Any:
        """Where `generate` ends up for greedy search and for sampling."""
        cache = inputs.get(CACHE_NAME)
        batch = None if synced_gpus else self._history(input_ids, cache, inputs)
        rows = [] if batch is None else batch.rows()
        plan = None
        if rows:
            plan = decoding.plan(
                input_ids, rows, logits_processor, stopping_criteria, generation_config
            )
        if batch is None or plan is None:
            settings = (logits_processor, stopping_criteria, generation_config)
            return super()._sample(input_ids, *settings, synced_gpus, streamer, **inputs)

        self._check_positions(batch, inputs.get("position_ids"), batch.length)
        plan.options |= shortcuts.take()
        pad = generation_config._pad_token_tensor
        sequences = decoding.decode(self._engine, plan, input_ids, rows, pad, streamer)
        if cache is not None:  # as in transformers, it holds all but the last token
            added = sequences[:, input_ids.shape[1] : -1].numpy(force=True).copy()
            cache.batch = Batch(added, np.ones(added.shape, bool)).after(batch)
        if generation_config.return_dict_in_generate:
            return GenerateDecoderOnlyOutput(sequences=sequences, **{CACHE_NAME: cache})
        return sequences

    def _history(
        self, input_ids: torch.Tensor, cache: TokenCache | None, inputs: dict[str, Any]
    ) -> Batch | None:
        given = {name for name, value in inputs.items() if value is not None}
        if not given <= {*_USUAL_INPUTS, CACHE_NAME}:
            return None
        embeddings = inputs.get("inputs_embeds")
        ids = input_ids if embeddings is None else None
        batch = Batch.of(ids, embeddings, self._engine.info.hidden_size)
        past = None if cache is None else cache.batch
        whole = decoding.history(batch, past, inputs.get("attention_mask"))
        return whole and whole.showing(inputs.get("tiles"), inputs.get("tile_rows"))

    def _run_on(self, device: str) -> None:
        self._engine.move_to(device)

    def save_low_bit(self, save_directory: StrPath) -> None:
        """The folder also runs with `nybble run` and `nybble.load`, once it has a tokenizer."""

        def write(folder: Path) -> None:
            self._engine.core.save(folder)
            sources.update_generation_config(self.generation_config, folder)
            sources.update_config(self.config, folder)

        folders.save(save_directory, write)

    def save_pretrained(self, *arguments: Any, **options: Any) -> NoReturn:
        _refuse("save_pretrained (use save_low_bit)")

    def state_dict(self, *arguments: Any, **options: Any) -> NoReturn:
        _refuse("state_dict (use save_low_bit)")

    def get_input_embeddings(self) -> EngineEmbedding:
        return next(module for module in self.modules() if isinstance(module, EngineEmbedding))

    def resize_token_embeddings(
        self, new_num_tokens: int | None = None, *arguments: Any, **options: Any
    ) -> EngineEmbedding:
        if new_num_tokens not in (None, self._engine.info.vocabulary) or arguments or options:
            raise UnsupportedError("resize the embeddings first, and then call optimize_model")
        return self.get_input_embeddings()

    def tie_weights(self, *arguments: Any, **options: Any) -> None:
        """The engine has tied them already, if the config says so."""

    def num_parameters(self, only_trainable: bool = False, exclude_embeddings: bool = False) -> int:
        info: _core.ModelInfo = self._engine.info
        table = info.vocabulary * info.hidden_size if exclude_embeddings else 0
        return 0 if only_trainable else info.parameters - table

    def get_memory_footprint(self, return_buffers: bool = True) -> int:
        return self._engine.info.weight_bytes

    def extra_repr(self) -> str:
        return repr(self.engine)


@functools.cache
def model_class(name: str, config_class: type, base: type[EngineModel]) -> type[EngineModel]:
    """Under the name of the class that it stands in for, by which pipelines accept a model."""
    return type(name, (base,), {"config_class": config_class, "__module__": __name__})
