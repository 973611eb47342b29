"""A local model for one cell. It caches the engine's calls, and loads the weights on demand."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..chat_model import ChatRequest, ChatResponse, split_thinking
from ..engine.calls import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Example, Generate, Progress, Read, Training
from ..errors import UserError
from ..progress import show_progress
from ..storage.call_cache import open_call_cache
from ..storage.files import hash_json
from ..storage.serialization import (
    hash_generation,
    hash_log_probs_read,
    hash_mean_state_read,
    hash_top_tokens_read,
    serialize_pinned_model,
)
from .chat import ChatTokenizer
from .continuations import Readout
from .hub import convert_load_errors, download_file
from .pins import PinnedSource

if TYPE_CHECKING:
    from ..engine.engine import Engine
    from .resource import ModelResource

# Raise this when a fix changes what a model call returns. It invalidates all local calls and cells.
ENGINE_VERSION = 1


@dataclass(frozen=True)
class PinnedModel:
    weights: PinnedSource
    dtype: str
    adapter: PinnedSource | None

    @property
    def identity(self) -> dict[str, str | None]:
        adapter = self.adapter.identity if self.adapter else None
        return serialize_pinned_model(self.weights.identity, self.dtype, adapter)


class LocalModel:
    def __init__(
        self,
        pinned_model: PinnedModel,
        *,
        system: str | None,
        resource: "ModelResource",
        calls_directory: Path,
        blocks_to_load: Callable[[int], int | None],
    ) -> None:
        """`blocks_to_load` maps the model's block count to the number to load, or to None for all."""
        self.pinned_model = pinned_model
        self._system = system
        self._resource = resource
        self._cache = open_call_cache(calls_directory / hash_json([ENGINE_VERSION, pinned_model.identity]))
        self._blocks_to_load = blocks_to_load
        self._counts: Counter[str] = Counter()
        self._engine_metadata: dict[str, Any] = {}
        self.caveats: list[str] = []

    @property
    def metadata(self) -> dict[str, Any]:
        """The call counts and model time of this cell."""
        return {**self._counts, **self._engine_metadata}

    @cached_property
    def chat(self) -> ChatTokenizer:
        tokenizer = _load_pretrained("AutoTokenizer", self.pinned_model.weights, self._resource.cache_dir)
        return ChatTokenizer(tokenizer, self._system)

    @property
    def block_count(self) -> int:
        return self._config.get_text_config().num_hidden_layers

    @cached_property
    def context_length(self) -> int | None:
        from ..engine.architecture import get_context_length

        return get_context_length(self._config)

    @property
    def _config(self) -> Any:
        return _load_pretrained("AutoConfig", self.pinned_model.weights, self._resource.cache_dir)

    def read_hidden_states(
        self, reads: Sequence[Read], *, layers: Sequence[int], mean: bool = False
    ) -> np.ndarray:
        """Return [layers, positions of all reads, width]. The states are too large for the call cache."""
        if not reads:
            raise UserError("There is no reply to read activations from.")
        self._counts["calls"] += len(reads)
        return self._compute_hidden_states(reads, layers, mean)

    def read_mean_states(self, reads: Sequence[Read], *, layers: Sequence[int]) -> np.ndarray:
        """Return each read's mean hidden state over its positions, as [reads, layers, width]."""

        def compute_batch(batch: list[Read]) -> list[Any]:
            return self._compute_hidden_states(batch, layers, mean=True).swapaxes(0, 1).tolist()

        return np.array(self._call_cached(reads, partial(hash_mean_state_read, layers=layers), compute_batch))

    def compute_log_probs(self, reads: Sequence[Read]) -> list[list[float]]:
        """Return the log-probabilities of each read's targets."""

        def compute_batch(batch: list[Read]) -> list[Any]:
            with self._use_engine("reading") as (engine, progress):
                readings = engine.read(batch, progress=progress)
            return [np.asarray(reading.log_probs).tolist() for reading in readings]

        return self._call_cached(reads, hash_log_probs_read, compute_batch)

    def find_top_tokens(self, reads: Sequence[Read], *, count: int) -> list[list[tuple[str, float]]]:
        """Return the text and log-probability of each sequence's `count` likeliest next tokens, in order."""

        def compute_batch(batch: list[Read]) -> list[Any]:
            with self._use_engine("reading") as (engine, progress):
                return engine.top_tokens(batch, count=count, progress=progress)

        rows = self._call_cached(reads, partial(hash_top_tokens_read, token_count=count), compute_batch)
        return [[(self.chat.decode_tokens([token]), log_prob) for token, log_prob in row] for row in rows]

    def score_continuations(self, readouts: Sequence[Readout]) -> list[np.ndarray]:
        """Return the log-probability of each continuation of each readout."""
        log_probs = iter(self.compute_log_probs([read for readout in readouts for read in readout.reads]))
        return [readout.sum_log_probs([next(log_probs) for _ in readout.reads]) for readout in readouts]

    def build_generations(
        self, prompts: dict[str, str], *, max_tokens: int, temperature: float = 0.0, seed: int = 0
    ) -> list[Generate]:
        """Build requests to continue rendered prompts. A prompt's key identifies it in errors."""

        def derive_seed(tokens: list[int]) -> int:
            # With one shared seed, every prompt and model would use the same random numbers.
            return int(hash_json([self.pinned_model.identity, tokens, seed if temperature else 0])[:15], 16)

        return [
            Generate(tokens, max_tokens, temperature, derive_seed(tokens), name)
            for name, tokens in zip(prompts, self.chat.encode_texts(list(prompts.values())), strict=True)
        ]

    def generate_completions(
        self, requests: Sequence[Generate], *, stop: Sequence[str] = ()
    ) -> list[ChatResponse]:
        completions = self._call_cached(
            requests, partial(hash_generation, stop=stop), partial(self._generate_tokens, stop=stop)
        )
        return [
            ChatResponse(self.chat.decode_tokens(tokens), "truncated" if finish == "length" else "ok")
            for tokens, finish in completions
        ]

    def build_chat_generations(self, requests: Sequence[ChatRequest]) -> list[Generate]:
        return [
            generation
            for request in requests
            for generation in self.build_generations(
                {request.name: self.chat.render_conversation(request.messages)},
                max_tokens=request.max_tokens,
                temperature=1.0 if request.temperature is None else request.temperature,
                seed=request.seed,
            )
        ]

    def generate_responses(self, requests: Sequence[ChatRequest]) -> list[ChatResponse]:
        return [
            replace(response, text=text, thinking=thinking)
            for response in self.generate_completions(self.build_chat_generations(requests))
            for thinking, text in [split_thinking(response.text)]
        ]

    def prefetch_generations(self, requests: Sequence[Generate]) -> None:
        """Generate into the call cache, for the cells that will make these requests."""
        self._cache.compute_missing_responses(requests, hash_generation, self._generate_tokens)

    def train_adapter(self, examples: Sequence[Example], settings: Training, directory: Path) -> list[float]:
        with self._use_engine("training") as (engine, progress):
            return engine.train(examples, settings, directory, progress=progress)

    def _compute_hidden_states(self, reads: Sequence[Read], layers: Sequence[int], mean: bool) -> np.ndarray:
        with self._use_engine("reading") as (engine, progress):
            readings = engine.read(reads, layers=layers, mean=mean, progress=progress)
        return np.concatenate([np.asarray(reading.hidden) for reading in readings], axis=1)

    def _generate_tokens(self, requests: list[Generate], stop: Sequence[str] = ()) -> list[Any]:
        with self._use_engine("generating") as (engine, progress):
            completions = engine.generate(
                requests,
                end_tokens=self.chat.end_tokens,
                stop=stop,
                decode=self.chat.decode_tokens,
                progress=progress,
            )
        return [[completion.tokens, completion.finish] for completion in completions]

    def _call_cached[Request](
        self,
        requests: Sequence[Request],
        hash_request: Callable[[Request], str],
        compute_batch: Callable[[list[Request]], list[Any]],
    ) -> list[Any]:
        keys = self._cache.compute_missing_responses(requests, hash_request, compute_batch)
        responses, call_count = self._cache.collect_responses(keys)
        self._counts.update({"calls": call_count, "cached_calls": len(responses) - call_count})
        return responses

    @contextmanager
    def _use_engine(self, label: str) -> Iterator[tuple["Engine", Progress]]:
        """Load the weights and the adapter, and time the block under a progress bar."""
        model, block_count = self.pinned_model, self._blocks_to_load(self.block_count)
        engine, was_loaded = self._resource.load_engine(model.weights, dtype=model.dtype, blocks=block_count)
        self._counts["model_loads"] += was_loaded
        engine.use_adapter(self._resolve_adapter_directory())
        start_time = time.perf_counter()
        with show_progress(label) as progress:
            yield engine, progress
        seconds = self._engine_metadata.get("model_seconds", 0) + time.perf_counter() - start_time
        self._engine_metadata = {"engine_path": engine.path, "model_seconds": round(seconds, 3)}

    def _resolve_adapter_directory(self) -> Path | None:
        adapter = self.pinned_model.adapter
        if adapter is None:
            return None
        if isinstance(adapter.location, Path):
            return adapter.location
        files = [
            download_file(
                adapter.location, name, revision=adapter.version, cache_dir=self._resource.cache_dir
            )
            for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS)
        ]
        return files[0].parent


@lru_cache(maxsize=4)
def _load_pretrained(auto_class: str, weights: PinnedSource, cache_dir: str | None) -> Any:
    import transformers

    with convert_load_errors(f"transformers' {auto_class} cannot load {weights.location}."):
        return getattr(transformers, auto_class).from_pretrained(
            str(weights.location), revision=weights.revision, cache_dir=cache_dir, trust_remote_code=False
        )
